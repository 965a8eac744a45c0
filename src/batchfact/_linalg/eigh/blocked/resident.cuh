// Householder reduction to tridiagonal form (LAPACK's sytd2) of a matrix that stays in the
// registers and shared memory of some blocks. A launch takes it from one order to a smaller one,
// and leaves the rest to a launch with fewer blocks.
//
// A step is one pass over the entries and one exchange. The pass takes the previous reflector,
// A -= v w' + w v', and multiplies by the tail x of the column to be cleared. Every block then gets
// that product y and the head's column a. As A v = a + y / (the head of v), each works out the new
// v, w and x for itself, and the norm of x is not waited for.
//
// The input's diagonal is kept apart, and the entries there hold only what it gains. In a nearly
// diagonal matrix, every step would otherwise round the eigenvalues anew.
//
// The Tile says where the entries lie, and does the pass and the exchange: `resident_triangle.cuh`
// or `resident_columns.cuh`. Rows and columns count within a *frame* of kOrder, whose last ones are
// the matrix's last. Each *phase* of steps has its own code, without the rows above its TOP.
#pragma once

#include "_device/reflector.cuh"
#include "_linalg/eigh/blocked/half_matrix.cuh"
#include "_linalg/eigh/blocked/resident_columns.cuh"
#include "_linalg/eigh/blocked/resident_triangle.cuh"

template <typename T>
struct ResidentArguments {
  LargeProblem<T> problem;
  int64 order;        // of what is left to reduce
  int64 mail_offset;  // in bytes
  int64 is_redo;      // of only the matrices that the reduction in fp16 refused
  Layout layout;      // of the transpose, when the upper triangle is the named one
};

// What is left afterwards has the order NEXT_ORDER.
template <typename T, class Tile, int NEXT_ORDER>
struct ReduceResident {
  using Arguments = ResidentArguments<T>;
  static constexpr int kOrder = Tile::kOrder, kEnd = kOrder - NEXT_ORDER;
  static constexpr int R = Tile::R, C = Tile::C, K = Tile::K;
  static_assert(kEnd % Tile::kPhaseSteps == 0);

  struct Shared {
    alignas(16) T squares[kResidentWarps], dots[kResidentWarps];
    T alpha, head_product;
    // These are here since the registers are full.
    T noise;
    T *reflectors, *taus, *couplings;
    int diagonal[K][kResidentThreads];  // its leading words: there is no room for more
  };

  const Arguments& args;
  const int64 matrix;

  Shared& shared = static_shared<Shared>();
  Tile tile;
  // Entry k of a thread is the vector's `index(k)`. Above the head, x keeps the finished diagonal.
  T v[K], w[K], x[K];

  DEVICE int begin() const { return kOrder - args.order; }
  DEVICE int origin() const { return args.problem.n - kOrder; }  // of the frame, in the matrix
  DEVICE static int index(int k) { return k * kResidentThreads + threadIdx.x; }
  DEVICE static bool is_in_frame(int k) {
    return (k + 1) * kResidentThreads <= kOrder || index(k) < kOrder;
  }

  DEVICE static int leading_word(float x) { return __float_as_int(x); }
  DEVICE static int leading_word(double x) { return __double2hiint(x); }
  DEVICE static T of_word(int word) {
    if constexpr (Traits<T>::kIsSingle) return __int_as_float(word);
    return __hiloint2double(word, 0);
  }
  DEVICE T kept_apart(int k) const { return of_word(shared.diagonal[k][threadIdx.x]); }

  // How far an entry is below the diagonal.
  DEVICE int depth(int r, int c) const {
    return tile.row(0) - tile.column(0) + (r * Tile::kRowStep - Tile::column_offset(c));
  }

  // Between launches: the lower triangle, column-major, which has yet to take v and w.
  DEVICE T* rest() const { return reinterpret_cast<T*>(args.problem.square(matrix)); }
  DEVICE T* vectors() const {
    return address_in(args.problem.table->vectors) + matrix * 3 * args.problem.n + origin();
  }

  DEVICE const T* input() const {
    return address_in(args.problem.table->qr.input) + args.layout.offset(matrix);
  }
  // The first row that is read. A matrix with NaN or Inf becomes zero.
  DEVICE int first_read() const { return args.problem.info(matrix) == kSolved ? begin() : kOrder; }

  DEVICE static T scaled(T entry, const Scaling<T>& scaling, bool shifts) {
    return fma(entry * inverse_binade(scaling.unit), scaling.height * kLift<T>,
               shifts ? -scaling.shift * kLift<T> : T(0));
  }

  DEVICE void load_diagonal() const {
    const int64 stride = args.layout.row_stride + args.layout.col_stride;
#pragma unroll 1
    for (int k = 0; k < K; ++k) {
      T entry = 0;
      if (const int i = origin() + index(k); first_read() <= index(k) && index(k) < kOrder)
        entry = scaled(input()[i * stride], args.problem.scalings(matrix)[i], true);
      shared.diagonal[k][threadIdx.x] = leading_word(entry);
    }
  }

  DEVICE void load_matrix(bool from_input) {
    const LargeProblem<T>& problem = args.problem;
    const int64 down = from_input ? args.layout.row_stride : 1;
    const int64 across = from_input ? args.layout.col_stride : problem.n;
    const int64 i = origin() + tile.row(0), j = origin() + tile.column(0);
    const T* const corner = from_input ? input() : rest();
    const T *lower = corner + i * down + j * across, *upper = corner + j * down + i * across;
    const int first = first_read();
    const int least_down = first - tile.row(0), least_across = first - tile.column(0);
#pragma unroll
    for (int c = 0; c < C; ++c) {
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (r < Tile::first_row(c)) continue;
        const int rows = r * Tile::kRowStep, cols = Tile::column_offset(c);
        const bool exists = cols >= least_across && (Tile::is_below(r, c) || rows >= least_down);
        const T* const from = Tile::is_below(r, c) || depth(r, c) >= 0
                                  ? lower + (rows * down + cols * across)
                                  : upper + (cols * down + rows * across);
        if (Tile::is_shared(c)) {
          copy_async<sizeof(T)>(&tile.entry(r, c), from, exists);
        } else {
          load_if(exists, tile.entry(r, c) = 0, from);
        }
      }
    }
    end_batch_of_copies();
    wait_for_copies(0);
    if (from_input) scale(first);
  }

  // An entry that is not zero has the scaling of its column.
  DEVICE void scale(int first) {
    const Scaling<T>* const scalings = args.problem.scalings(matrix) + origin() + tile.column(0);
    const int least = first - tile.column(0);
#pragma unroll
    for (int c = 0; c < C; ++c) {
      const int j = Tile::column_offset(c);
      Scaling<T> scaling = {1, 1, 0};
      load_if(j >= least, scaling.unit, &scalings[j].unit);
      load_if(j >= least, scaling.height, &scalings[j].height);
      load_if(j >= least, scaling.shift, &scalings[j].shift);
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (r < Tile::first_row(c)) continue;
        const bool shifts = !Tile::is_below(r, c) && depth(r, c) == 0;
        T& entry = tile.entry(r, c);
        const T whole = scaled(entry, scaling, shifts);
        entry = shifts ? whole - of_word(leading_word(whole)) : whole;
      }
    }
  }

  DEVICE void load() {
    const LargeProblem<T>& problem = args.problem;
    const int n = problem.n;
    const bool from_input = args.order == n;
    if (threadIdx.x == 0) {
      shared.noise = problem.is_graded(matrix) ? T(0) : kNoise<T> * kNoise<T>;
      shared.reflectors = problem.reflectors(matrix, origin()) + origin();
      shared.taus = address_in(problem.table->qr.taus) + matrix * n + origin();
      shared.couplings = problem.coupling(matrix) + origin();
      tile.use_mail(address_in(problem.table->mail) + args.mail_offset, matrix);
    }
    load_diagonal();
    load_matrix(from_input);
#pragma unroll
    for (int k = 0; k < K; ++k) {
      const int i = index(k);
      const bool is_left = !from_input && begin() <= i && i < kOrder;
      load_if(is_left, v[k] = 0, vectors() + i);
      load_if(is_left, w[k] = 0, vectors() + n + i);
      load_if(is_left, x[k] = 0, vectors() + 2 * n + i);
    }
  }

  DEVICE void store() {
    const int n = args.problem.n;
    T* const diagonal = args.problem.diagonal(matrix) + origin();
#pragma unroll
    for (int k = 0; k < K; ++k) {
      const int i = index(k);
      const bool is_left = Tile::part() == 0 && kEnd <= i && i < kOrder;
      store_if(is_left, vectors() + i, v[k]);
      store_if(is_left, vectors() + n + i, w[k]);
      store_if(is_left, vectors() + 2 * n + i, x[k]);
      store_if(Tile::part() == 0 && begin() <= i && i < kEnd, diagonal + i,
               (x[k] + kept_apart(k)) / kLift<T>);
    }
    T* const corner = rest() + int64(origin() + tile.column(0)) * n + origin() + tile.row(0);
#pragma unroll
    for (int c = Tile::first_column(kEnd); c < C; ++c) {
      T* const to = corner + Tile::column_offset(c) * n;
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (r < larger(Tile::first_row(c), kEnd / Tile::kRowStep)) continue;
        const bool is_lower = Tile::is_below(r, c) || depth(r, c) >= 0;
        store_if(is_lower, to + r * Tile::kRowStep, tile.entry(r, c));
      }
    }
  }

  // Calls visit(k) for the thread's entries of a vector that a phase has.
  template <int TOP, class Visit>
  DEVICE static void for_entries(Visit visit) {
#pragma unroll
    for (int k = TOP / kResidentThreads; k < K; ++k) visit(k);
  }

  // The compiler would otherwise move the loads that x needs into a branch, where they start late.
  DEVICE static float at_once(float x) { return __int_as_float(afresh(__float_as_int(x))); }
  DEVICE static double at_once(double x) {
    return __hiloint2double(afresh(__double2hiint(x)), __double2loint(x));
  }

  DEVICE static T over_warp(T term) { return Team<kWarpSize, 1, kWarpSize>().column_sum(term); }
  DEVICE static void share(T sum, T (&of_warps)[kResidentWarps]) {
    if (threadIdx.x % kWarpSize == 0) of_warps[unsigned(afresh(threadIdx.x)) / kWarpSize] = sum;
  }

  DEVICE ReflectorScalars<T> make_reflector() const {
    const T alpha = shared.alpha, tail_squares = pairwise_sum<kResidentWarps>(shared.squares);
    const T squares = fma(alpha, alpha, tail_squares);
    const bool has_tail = has_tail_to_clear(tail_squares, squares) & !(squares < shared.noise);
    return {alpha, squares, has_tail};
  }

  // The reflector takes the column of its head, as in a QR factorization whose first is trivial.
  template <int TOP>
  DEVICE void record(int head, const ReflectorScalars<T>& scalars) const {
    if (Tile::part() != unsigned(head) % Tile::kParts) return;
    T* const reflector = shared.reflectors + (head * int(args.problem.n) + index(0));
    for_entries<TOP>([&](int k) {
      store_if(head < index(k) && is_in_frame(k), reflector + k * kResidentThreads, v[k]);
    });
    store_if(threadIdx.x == 0, shared.taus + head, scalars.tau);
    store_if((threadIdx.x == 0) & (origin() + head > 0), shared.couplings + head - 1,
             scalars.beta / kLift<T>);
  }

  template <int TOP>
  DEVICE void step(int head) {
    RowFactors<T> own[K];
    T squares = 0, dot = 0;
    for_entries<TOP>([&](int k) {
      own[k] = {v[k], index(k) > head ? x[k] : T(0), w[k]};
      squares = fma(own[k].x, own[k].x, squares);
      if (index(k) == head) shared.alpha = x[k];
      if (is_in_frame(k)) tile.share(k, own[k]);
    });
    __syncthreads();
    squares = over_warp(squares);
    tile.template pass<TOP>(head, own);
    share(squares, shared.squares);
    __syncthreads();

    tile.template send<TOP>(head, head - begin());
    // The reflector is recorded while the step waits: for other blocks, or else for its shuffles.
    constexpr bool kIsAlone = Tile::kParts == 1;
    Letter<T> letters[K];
    if (kIsAlone) tile.template receive<TOP>(head - begin(), letters);
    const ReflectorScalars<T> scalars = make_reflector();
    for_entries<TOP>([&](int k) {
      v[k] = index(k) >= head ? index(k) == head ? 1 : x[k] * scalars.tail_scale : 0;
    });
    if (!kIsAlone) record<TOP>(head, scalars);
    if (!kIsAlone) tile.template receive<TOP>(head - begin(), letters);

    for_entries<TOP>([&](int k) {
      const auto [product, a] = letters[k];
      const bool is_live = head <= index(k) && is_in_frame(k);
      const T gained = fma(product, scalars.tail_scale, a);
      const T whole = at_once(scalars.tau * fma(kept_apart(k), v[k], gained));
      w[k] = is_live ? whole : T(0);
      x[k] = is_live ? a : x[k];
      dot = fma(v[k], w[k], dot);
      if (index(k) == head) shared.head_product = w[k];
    });
    dot = over_warp(dot);
    if (kIsAlone) record<TOP>(head, scalars);
    share(dot, shared.dots);
    __syncthreads();
    const T shift = T(-0.5) * scalars.tau * pairwise_sum<kResidentWarps>(shared.dots);
    const T head_w = shared.head_product + shift;
    for_entries<TOP>([&](int k) {
      w[k] = fma(shift, v[k], w[k]);
      x[k] = fma(-head_w, v[k], x[k] - w[k]);
    });
  }

  template <int TOP = 0>
  DEVICE void take_steps() {
    constexpr int kNext = TOP + Tile::kPhaseSteps;
#pragma unroll 1
    for (int head = larger(begin(), TOP); head < kNext; ++head) step<TOP>(head);
    if constexpr (kNext < kEnd) take_steps<kNext>();
  }

  DEVICE void reduce() {
    load();
    take_steps();
    store();
  }

  DEVICE static bool is_wanted(const Arguments& args, int64 matrix) {
    if (args.problem.skips(matrix)) return false;
    if constexpr (Traits<T>::kIsSingle) {
      if (args.is_redo) return HalfAttempt::of(args.problem, matrix).is_refused;
    }
    return true;
  }

  DEVICE static void run(const Arguments& args) {
    Tile::open();
    wait_for_previous_kernel();
#pragma unroll 1
    for (unsigned matrix = blockIdx.x / Tile::kParts; matrix < args.problem.count;
         matrix += gridDim.x / Tile::kParts) {
      if (is_wanted(args, matrix)) ReduceResident{args, matrix}.reduce();
      if (!Tile::kUsesMail) return;
      __syncthreads();
    }
  }
};
