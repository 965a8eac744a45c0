// P A = L U of a matrix of order N, and from it solutions, the inverse or the determinant (LAPACK's
// xGETRF and xGETRS), all in the registers of one thread.
//
// Registers have no run-time index, so a row is exchanged with each row below it, under the
// condition that this is the pivot's.
#pragma once

#include "_linalg/lu/on_chip/problem.cuh"
#include "_linalg/lu/on_chip/slots.cuh"
#include "_linalg/lu/row_scale.cuh"

// The kernel that INVERTS does nothing else, which shortens both compiles.
template <typename T, int N, bool INVERTS, class Team>
struct LuInThread {
  using Real = RealOf<T>;
  using Arguments = LuProblem<T>;
  using MatrixSlots = Slots<T, N * N>;

  const Arguments& args;
  const MatrixSlots slots;
  Real* const scales;
  const int64 matrix = slots.first + slots.lane;
  T a[N][N];
  int pivots[N];
  Divisor<T> divisors[N];
  bool is_raised = false;  // it has tiny rows, which were scaled

  template <typename Entry>
  DEVICE static void exchange_if(bool wanted, Entry& x, Entry& y) {
    const Entry old = x;
    x = wanted ? y : x;
    y = wanted ? old : y;
  }

  // Says whether the slots will be column-major.
  DEVICE bool fetch() const {
    const Layout& layout = args.of_matrices;
    const T* const matrices = memory_of(args.matrices);
    if (layout.dense && slots.moves_words(matrices)) {
      slots.fetch(matrices);
      return layout.row_stride == 1;
    }
    const T* row = matrices + layout.offset(matrix);
#pragma unroll 1
    for (int i = 0; i < N; ++i, row += layout.row_stride) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
        copy_async<sizeof(T)>(slots.own() + i * N + j, row + j * layout.col_stride, true);
      }
    }
    return false;
  }

  DEVICE void load(bool is_column_major) {
    end_batch_of_copies();
    wait_for_copies(0);
    __syncwarp();
    const bool conjugates = is_conjugated(args.matrices);
    if (is_column_major) {
      slots.read([&](int e, T entry) { a[e % N][e / N] = conjugate(entry, conjugates); });
    } else {
      slots.read([&](int e, T entry) { a[e / N][e % N] = conjugate(entry, conjugates); });
    }
  }

  // So rare that the scales are not worth their registers: they wait in shared memory.
  DEVICE void raise_tiny_rows() {
    Real sizes[N] = {};
#pragma unroll
    for (int e = 0; e < N * N; ++e) {
      sizes[e / N] = fmax(sizes[e / N], sum_of_parts(a[e / N][e % N]));
    }
    Real least = sizes[0], largest = sizes[0];
#pragma unroll
    for (int i = 1; i < N; ++i) least = fmin(least, sizes[i]), largest = fmax(largest, sizes[i]);
    const Real floor = row_floor(largest);
    is_raised = least < floor;
    if (!is_raised) return;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      const Real scale = scales[i] = row_scale(sizes[i], floor);
#pragma unroll
      for (int j = 0; j < N; ++j) a[i][j] *= scale;
    }
  }

  DEVICE void factor() {
#pragma unroll
    for (int k = 0; k < N; ++k) {
      Real size = sum_of_parts(a[k][k]);
      pivots[k] = k;
#pragma unroll
      for (int i = 0; i < N; ++i) {
        const Real other = sum_of_parts(a[i][k]);
        if (i > k && other > size) size = other, pivots[k] = i;
      }
#pragma unroll
      for (int e = 0; e < N * N; ++e) {
        if (e / N > k) exchange_if(pivots[k] == e / N, a[k][e % N], a[e / N][e % N]);
      }
      const Multipliers<T> multipliers(size);
#pragma unroll
      for (int e = 0; e < N * N; ++e) {
        const int i = e / N, j = e % N;
        if (i > k && j == k) a[i][k] = multipliers.of(a[i][k], a[k][k]);
        if (i > k && j > k) a[i][j] = fma(-a[i][k], a[k][j], a[i][j]);
      }
    }
  }

  DEVICE void report() const {
    if (!INVERTS && args.factors) {
      slots.write([&](int e) { return a[e % N][e / N]; });
      slots.store(args.factors);
      const Slots<int, N> of_pivots{(int*)slots.entries, slots.first, slots.present};
      of_pivots.write([&](int k) { return pivots[k] + 1; });
      of_pivots.store(args.pivots);
    }
    if (slots.lane >= slots.present) return;
    if (args.info) {
      int info = 0;
#pragma unroll
      for (int k = N - 1; k >= 0; --k) info = a[k][k] == 0 ? k + 1 : info;
      report_info(args.info, matrix, info);
    }
    if (!INVERTS && args.det) {
      // So few mantissas cannot underflow.
      Determinant<T> product, determinant;
#pragma unroll
      for (int k = 0; k < N; ++k) {
        int exponent;
        // Read inside the condition, the entry would get pivots[k] for its index, at run time.
        const T mantissa = frexp(a[k][k], &exponent);
        product.mantissa *= pivots[k] != k ? -mantissa : mantissa;
        product.exponent += exponent;
      }
#pragma unroll 1
      for (int i = 0; is_raised && i < N; ++i) product.exponent -= exponent_of_scale(scales[i]);
      determinant.multiply(product);
      args.store(matrix, determinant);
    }
  }

  template <bool FORWARD, typename Entry>
  DEVICE void exchange_rows(Entry (&x)[N]) const {
#pragma unroll
    for (int e = 0; e < N * N; ++e) {
      const int k = FORWARD ? e / N : N - 1 - e / N, i = e % N;
      if (i != k) exchange_if(pivots[k] == i, x[k], x[i]);
    }
  }

  // The first `skipped` steps would meet only zeros.
  template <bool LOWER>
  DEVICE void substitute(bool is_unit, T (&x)[N], int skipped = 0) const {
#pragma unroll
    for (int step = 0; step < N; ++step) {
      const int k = LOWER ? step : N - 1 - step;
      if (step < skipped) continue;
      if (!is_unit) x[k] = divisors[k].divide(x[k]);
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (LOWER ? i > k : i < k) x[i] = fma(-a[i][k], x[k], x[i]);
      }
    }
  }

  // The inverse of L U, with its columns put where the rows of A came from.
  DEVICE void invert() const {
    int order[N];
#pragma unroll
    for (int i = 0; i < N; ++i) order[i] = i;
#pragma unroll
    for (int e = 0; e < N * N; ++e) {
      if (e % N > e / N) exchange_if(pivots[e / N] == e % N, order[e / N], order[e % N]);
    }
#pragma unroll
    for (int j = 0; j < N; ++j) {
      T x[N] = {};
      x[j] = 1;
      substitute<true>(true, x, j);
      substitute<false>(false, x);
      put_column(order[j], x);
    }
#pragma unroll 1
    for (int e = 0; is_raised && e < N * N; ++e) slots.own()[e] *= scales[e / N];
    slots.store(args.solutions);
  }

  DEVICE void put_column(int j, const T (&x)[N]) const {
    constexpr int kCount = smaller(N & -N, MatrixSlots::kPerAccess);
    using Pack = Adjacent<T, kCount>;
#pragma unroll
    for (int i = 0; i < N; i += kCount) {
      Pack pack;
#pragma unroll
      for (int k = 0; k < kCount; ++k) pack.at[k] = x[i + k];
      reinterpret_cast<Pack&>(slots.own()[j * N + i]) = pack;
    }
  }

  DEVICE void load_side(const T* side, T (&x)[N]) const {
#pragma unroll
    for (int i = 0; i < N; ++i) {
      x[i] = conjugate(__ldg(side + i * args.of_sides.row_stride), is_conjugated(args.sides));
    }
  }

  // `x` holds the first side. The solutions leave through the slots, N at a time.
  DEVICE void solve(const T* side, T (&x)[N]) const {
    const int sides = args.of_sides.cols;
#pragma unroll 1
    for (int j = 0, held = 0;;) {
      if (is_raised) {
#pragma unroll
        for (int i = 0; i < N; ++i) x[i] *= scales[i];
      }
      if (args.adjoint) {
        substitute<true>(false, x);
        substitute<false>(true, x);
        exchange_rows<false>(x);
      } else {
        exchange_rows<true>(x);
        substitute<true>(true, x);
        substitute<false>(false, x);
      }
      put_column(held++, x);
      if (++j < sides) load_side(side += args.of_sides.col_stride, x);
      if (held < N && j < sides) continue;
      slots.store(args.solutions + (j - held) * N, held * N, sides * N);
      if (j == sides) return;
      held = 0;
    }
  }

  DEVICE void run() {
    const bool is_column_major = fetch();
    const T* side = nullptr;
    T x[N];
    if (!INVERTS && args.sides)
      load_side(side = memory_of(args.sides) + args.of_sides.offset(matrix), x);
    const bool is_factored = !INVERTS && args.factored;
    if (is_factored) {
      const int* const given = args.pivots_of(matrix);
#pragma unroll
      for (int k = 0; k < N; ++k) pivots[k] = args.given_pivot(given, k);
    }
    load(is_column_major);
    if (!is_factored && !args.factors) raise_tiny_rows();
    if (!is_factored) factor(), report();
    if (!args.solutions) return;
#pragma unroll
    for (int k = 0; k < N; ++k) divisors[k] = Divisor<T>::of(a[k][k]);
    INVERTS ? invert() : solve(side, x);
  }

  DEVICE static void run(const Arguments& args) {
    struct alignas(16) Room {
      T entries[Team::kPerBlock * MatrixSlots::kPitch];
      Real scales[Team::kPerBlock][N];
    };
    const int warps_first = threadIdx.x / kWarpSize * kWarpSize;
    const int64 first = int64(blockIdx.x) * Team::kPerBlock + warps_first;
    const int64 rest = args.of_matrices.count - first;
    if (rest <= 0) return;
    Room& room = static_shared<Room>();
    const MatrixSlots slots{room.entries + warps_first * MatrixSlots::kPitch, first,
                            rest < kWarpSize ? int(rest) : kWarpSize};
    LuInThread{args, slots, room.scales[threadIdx.x]}.run();
  }
};
