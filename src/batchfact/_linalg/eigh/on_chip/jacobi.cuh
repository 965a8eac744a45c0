// A = V diag(w) V' for a tiny Hermitian matrix of order N, by the cyclic Jacobi method: plane
// rotations clear the off-diagonal entries in turn. LAPACK has no two-sided counterpart.
//
// One thread holds the matrix in its registers. It sweeps until its own matrix is diagonal, so a
// result never depends on its neighbours.
#pragma once

#include "_linalg/eigh/on_chip/problem.cuh"

template <typename T, int N, bool VECTORS, class Team>
struct EighJacobi {
  static_assert(Team::kSolo);
  using Arguments = EighArguments<T>;
  using Real = RealOf<T>;
  using Matrix = T[N][N];

  // Convergence is quadratic, and ten sweeps are already rare.
  static constexpr int kMaxSweeps = 40;
  static constexpr int kRounds = round_up(N, 2) - 1, kLargestUnrolled = 6;
  // The largest entry is brought near this. No square overflows then, and only those of entries
  // below kFloor underflow, which in float is 35 decades down.
  static constexpr Real kHeight = Traits<T>::kIsSingle ? 0x1p56 : 0x1p504;
  static constexpr Real kFloor = Traits<T>::kIsSingle ? 0x1p-62 : 0x1p-510;
  static constexpr Real kTolerance = Traits<T>::kEpsilon / 2;

  DEVICE static Real diagonal(const Matrix& a, int i) { return real_part(a[i][i]); }

  // A rotation as three shears, which is one operation fewer than with its cosine.
  struct Rotation {
    T sine, half_tangent;  // the tangent of half the angle

    DEVICE void turn(T& x, T& y) const {
      x = fma(-half_tangent, y, x);
      y = fma(conjugate(sine), x, y);
      x = fma(-half_tangent, y, x);
    }
  };

  // Entries (i, p) and (i, q), of a matrix that has only its lower triangle.
  DEVICE static void turn_row(Matrix& a, int i, int p, int q, Rotation rotation) {
    T &x = i > p ? a[i][p] : a[p][i], &y = i > q ? a[i][q] : a[q][i];
    x = conjugate(x, i < p), y = conjugate(y, i < q);
    rotation.turn(x, y);
    x = conjugate(x, i < p), y = conjugate(y, i < q);
  }

  // Each entry is held against the two diagonal entries that it joins (Demmel and Veselic), so a
  // small part of the matrix converges as if it stood alone. Beside a zero, the floor ends it.
  DEVICE static bool is_significant(const Matrix& a, int i, int j) {
    const Real of_row = fabs(diagonal(a, i)) * (kTolerance * kTolerance);
    return real_dot(a[i][j], a[i][j]) > fma(of_row, fabs(diagonal(a, j)), kFloor * kFloor);
  }

  // The smaller of the two rotations that clear entry (q, p). A negligible entry is only dropped:
  // between equal diagonal entries it would turn by 45 degrees, and keep stirring the other rows.
  DEVICE static void rotate(Matrix& a, Matrix& v, int p, int q) {
    const T off = a[q][p];
    const Real half_gap = Real(0.5) * (diagonal(a, q) - diagonal(a, p));
    const Real squares = fma(half_gap, half_gap, real_dot(off, off));
    const Real signed_inverse = copysign(inverse_root(squares), half_gap);
    const T ratio = off * quick_reciprocal(fma(squares, signed_inverse, half_gap));
    const T tangent = is_significant(a, q, p) ? ratio : T(0);
    const Real cosine = inverse_root(real_dot(tangent, tangent, Real(1)));
    const T sine = tangent * cosine;
    const Rotation rotation = {sine, sine * quick_reciprocal(1 + cosine)};

    a[p][p] = real_dot(-tangent, off, diagonal(a, p));
    a[q][q] = real_dot(tangent, off, diagonal(a, q));
    a[q][p] = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) {
      if (i != p && i != q) turn_row(a, i, p, q, rotation);
      if (VECTORS) rotation.turn(v[i][p], v[i][q]);
    }
  }

  // Moves each of the first kRounds indices down by one, in a circle.
  DEVICE static void move_on(Matrix& a, Matrix& v) {
    const auto next = [](int i) { return i < kRounds ? (i + 1) % kRounds : i; };
    Matrix old_a, old_v;
    memcpy(old_a, a, sizeof(a));
    memcpy(old_v, v, sizeof(v));
#pragma unroll
    for (int entry = 0; entry < N * N; ++entry) {
      const int i = entry / N, j = entry % N, p = next(i), q = next(j);
      if (j <= i) a[i][j] = conjugate(old_a[larger(p, q)][smaller(p, q)], p < q);
      v[i][j] = old_v[i][q];
    }
  }

  template <class Visit>
  DEVICE static void for_each_pair(Visit visit) {
#pragma unroll
    for (int table = 0; table <= kRounds / 2; ++table) {
      if (kRounds - table < N) visit(table, kRounds - table);
    }
  }

  // Pairs meet in the rounds of a tournament: the rotations of a round are independent, so their
  // latencies overlap. The indices move and the tables stay, so that all rounds can share their
  // code: a long sweep would wait for its instructions.
  DEVICE static void sweep(Matrix& a, Matrix& v) {
#pragma unroll(N > kLargestUnrolled ? 1 : kRounds)
    for (int round = 0; round < kRounds; ++round) {
      // The last sweep has little to do. In a rolled loop, the branch would cost more than that.
      bool has_work = N > kLargestUnrolled;
      for_each_pair([&](int p, int q) { has_work |= is_significant(a, q, p); });
      if (has_work) for_each_pair([&](int p, int q) { rotate(a, v, p, q); });
      move_on(a, v);
    }
  }

  DEVICE static bool is_diagonal(const Matrix& a) {
    bool is_left = false;
#pragma unroll
    for (int i = 1; i < N; ++i) {
#pragma unroll
      for (int j = 0; j < N; ++j) {
        if (j < i) is_left |= is_significant(a, i, j);
      }
    }
    return !is_left;
  }

  // Each eigenvalue's place in rising order.
  DEVICE static void find_ranks(const Matrix& a, int (&ranks)[N]) {
#pragma unroll
    for (int j = 0; j < N; ++j) {
      ranks[j] = j;
#pragma unroll
      for (int i = 0; i < j; ++i) {
        const bool passes = diagonal(a, j) < diagonal(a, i);
        ranks[i] += passes, ranks[j] -= passes;
      }
    }
  }

  // Stores value(i, j) in column ranks[j]. Sorting the registers would take far longer.
  template <int ROWS, typename Entry, class Value>
  DEVICE static void store_in_order(const Team& team, Entry* batch, int64 count,
                                    const int (&ranks)[N], Value value) {
    const Stage<Entry, Team, N * N> stage;
    __syncwarp();
#pragma unroll
    for (int j = 0; j < N; ++j) {
#pragma unroll
      for (int i = 0; i < ROWS; ++i) stage.own(ROWS * N)[ranks[j] * ROWS + i] = value(i, j);
    }
    __syncwarp();
    stage.for_each(team, batch, count, ROWS * N, [](Entry& staged, Entry& to) { to = staged; });
  }

  DEVICE static Real inverse_length(const Matrix& v, int j) {
    Real squares = 0;
#pragma unroll
    for (int i = 0; i < N; ++i) squares = real_dot(v[i][j], v[i][j], squares);
    return inverse_root(squares);
  }

  DEVICE static void run(const Arguments& args) {
    const Team team;
    if (args.warp_skips(team.matrix())) return;
    const int64 count = args.layout.count;
    Matrix a, v;
    load_tile<Part::kLower, N * N>(team, a, args.matrices, args.layout, N, N);
    const Real unit = normalize(team, a);
#pragma unroll
    for (int entry = 0; entry < N * N; ++entry) {
      a[entry / N][entry % N] *= kHeight;
      v[entry / N][entry % N] = entry / N == entry % N;
    }

    bool converged;
#pragma unroll 1
    for (int sweeps = 0; !(converged = is_diagonal(a)) && sweeps < kMaxSweeps; ++sweeps)
      sweep(a, v);
    const EighStatus status = eigh_status(unit, converged);
    const Real validity = status == kSolved ? Real(1) : not_a_number<Real>();
    int ranks[N];
    find_ranks(a, ranks);

    store_in_order<1>(team, args.eigenvalues, count, ranks,
                      [&](int, int j) { return diagonal(a, j) * (validity / kHeight) * unit; });
    if constexpr (VECTORS) {
      // Rounding has let the vectors' lengths drift a little.
      Real scale[N];
#pragma unroll
      for (int j = 0; j < N; ++j) scale[j] = inverse_length(v, j) * validity;
      store_in_order<N>(team, args.eigenvectors, count, ranks,
                        [&](int i, int j) { return v[i][j] * scale[j]; });
    }
    if (team.matrix() < count) args.info[team.matrix()] = status;
  }
};
