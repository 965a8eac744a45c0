// Scales a matrix for the reduction, and its eigenvalues back (LAPACK's lansy and lascl).
//
// Measure and Scale copy the named triangle to both triangles of the square; a block takes 32 of
// its rows. The copy is divided by a power of two near its largest entry, and multiplied by another
// that brings its norm just under `kHeight`: no operand of the reduction exceeds four times that. A
// matrix with NaN or Inf becomes zero. Unscale undoes this.
#pragma once

#include "_linalg/eigh/blocked/merges.cuh"

constexpr int kScaleWarps = 8;

template <typename T>
struct ScaleArguments {
  LargeProblem<T> problem;
  int64 mail_words;  // of 8 bytes
  Layout layout;     // of the transpose, when the upper triangle is the named one
};

// The largest magnitude of some entries, and the sum of their squares in units of its binade.
template <typename T>
struct Size {
  T largest = 0, squares = 0;

  DEVICE void raise_to(T bound) {
    const T old_unit = binade(largest);
    largest = fmax(largest, bound);
    const T ratio = old_unit * inverse_binade(binade(largest));
    squares *= ratio * ratio;
  }

  DEVICE void add(const Fragment<T>& fragment) {
    T bound = 0;
#pragma unroll
    for (int e = 0; e < 8; ++e) bound = fmax(bound, magnitude(fragment.entry(e)));
    raise_to(bound);
    const Fragment<T> scaled = fragment.times(inverse_binade(binade(largest)));
#pragma unroll
    for (int e = 0; e < 8; ++e) squares = fma(scaled.entry(e), scaled.entry(e), squares);
  }

  DEVICE void add(Size other) {
    raise_to(other.largest);
    other.raise_to(largest);
    squares += other.squares;
  }

  DEVICE void sum_over_block() {
    const Team<kWarpSize, kScaleWarps, kWarpSize * kScaleWarps> team;
    raise_to(team.max(largest));
    squares = team.sum(squares);
  }
};

template <typename T>
struct InputStrip {
  const ScaleArguments<T>& args;
  const Lane lane;
  const int n = args.problem.n, strips = args.problem.panels();
  // The long strips start first.
  const int index = strips - 1 - blockIdx.x % strips;
  const int64 matrix = blockIdx.x / strips;
  const T* const input = address_in(args.problem.table->qr.input) + args.layout.offset(matrix);

  // Each strip's size waits in the output.
  DEVICE Size<T>* sizes() const {
    return reinterpret_cast<Size<T>*>(args.problem.eigenvalues(matrix));
  }

  DEVICE Fragment<T> read(int row, int col) const {
    Fragment<T> fragment = {};
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int i = row * kFragment + fragment.row(lane, e),
                j = col * kFragment + fragment.col(lane, e);
      const int64 offset =
          larger(i, j) * args.layout.row_stride + smaller(i, j) * args.layout.col_stride;
      load_if(larger(i, j) < n, fragment.entry(e), input + offset);
    }
    return fragment;
  }

  // Calls visit(row, col) for the warp's fragments of the lower triangle.
  template <class Visit>
  DEVICE void for_each(Visit visit) const {
    const int row = 2 * index + lane.warp % 2;
#pragma unroll 2
    for (int col = lane.warp / 2; col <= row; col += kScaleWarps / 2) visit(row, col);
  }
};

template <typename T>
struct Measure {
  using Arguments = ScaleArguments<T>;

  DEVICE static void run(const Arguments& args) {
    const InputStrip<T> strip{args};
    wait_for_previous_kernel();
    Size<T> size;
    strip.for_each([&](int row, int col) { size.add(strip.read(row, col)); });
    size.sum_over_block();
    if (threadIdx.x == 0) strip.sizes()[strip.index] = size;

    // The memory may hold the letters of an earlier call, with the very same tags.
    int64* const mail = reinterpret_cast<int64*>(address_in(args.problem.table->mail));
    const int64 threads = int64(gridDim.x) * blockDim.x;
    for (int64 i = int64(blockIdx.x) * blockDim.x + threadIdx.x; i < args.mail_words;
         i += threads) {
      mail[i] = 0;
    }
  }
};

template <typename T>
struct Scale {
  using Arguments = ScaleArguments<T>;
  static constexpr T kHeight = kOperandHeight / 2;

  DEVICE static void run(const Arguments& args) {
    const LargeProblem<T>& problem = args.problem;
    const InputStrip<T> strip{args};
    wait_for_previous_kernel();

    Size<T> size;
    for (int i = threadIdx.x; i < strip.strips; i += blockDim.x) size.add(strip.sizes()[i]);
    size.sum_over_block();
    const bool finite = size.largest <= Traits<T>::kLargest;
    const T unit = binade(size.largest), norm = root(2 * fmax(finite ? size.squares : T(0), T(1)));
    const T height = kHeight / 2 * inverse_binade(binade(norm));
    if (strip.index == 0 && threadIdx.x == 0) {
      problem.unit(strip.matrix) = finite ? unit : not_a_number<T>();
      problem.height(strip.matrix) = height;
      problem.info(strip.matrix) = finite ? kSolved : kNotFinite;
    }

    const auto scaled = [&](const Fragment<T>& fragment) {
      return finite ? fragment.times(inverse_binade(unit)).times(height) : Fragment<T>{};
    };
    strip.for_each([&](int row, int col) {
      const Fragment<T> lower = strip.read(row, col), upper = strip.read(col, row);
      problem.square(strip.matrix, row)[col].store(strip.lane, scaled(lower));
      problem.square(strip.matrix, col)[row].store(strip.lane, scaled(upper));
    });
  }
};

template <typename T>
struct Unscale {
  using Arguments = LargeProblem<T>;

  DEVICE static void run(const Arguments& problem) {
    const int64 index = int64(blockIdx.x) * blockDim.x + threadIdx.x;
    const int64 matrix = index / problem.n, i = index % problem.n;
    wait_for_previous_kernel();
    if (matrix >= problem.count) return;
    const double value = Merges<T>(problem, matrix).pairs[i].value * problem.unit(matrix);
    problem.eigenvalues(matrix)[i] = problem.info(matrix) == kSolved ? T(value) : not_a_number<T>();
  }
};
