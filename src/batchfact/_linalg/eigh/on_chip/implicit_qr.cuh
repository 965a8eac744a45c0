// Diagonalizes a tridiagonal matrix by the implicit QR method with Wilkinson's shift (LAPACK's
// steqr). It is slower than divide and conquer, but keeps the small eigenpairs of a graded matrix.
//
// The first thread of the team chases each sweep's bulge, and leaves the rotations in shared
// memory. Other threads then apply them, each to one row of the eigenvectors.
#pragma once

#include "_linalg/eigh/on_chip/reduction.cuh"

template <typename T, int N>
struct ImplicitQr {
  // As LAPACK allows. Fewer than two are usual.
  static constexpr int kMostSweepsARow = 30;

  // Among small rows the bulge is a coupling's square over the shift. If it underflowed, the shift
  // would not reach the rows beyond. So it is held this much larger, which suits `kLeastCoupling`.
  static constexpr T kLift = Traits<T>::kIsSingle ? 0x1p108 : 0x1p1004;

  struct alignas(2 * sizeof(T)) Rotation {
    T cosine, sine;
  };

  // Rotation i turns rows first + i step and first + (i + 1) step.
  struct Sweep {
    int first, step, count;
    Rotation rotations[N];
  };

  // Whether the rows of some unreduced submatrix span more than `range`, and each has its large
  // rows at one end. A large row beyond small ones would move up by one row a sweep, and be rounded
  // each time: that costs more of the norm's accuracy than LAPACK's bound allows.
  template <class Team>
  DEVICE static bool suits(const Team& team, const Tridiagonal<T, N>& matrix, int n, Rows unreduced,
                           T range) {
    // Errors in rows below the first share do not count, and the gap leaves room for chance.
    constexpr T kLarge = 0x1p-3, kSmall = 0x1p-10;
    T largest = 0;
#pragma unroll 1
    for (int i = unreduced.begin; i < unreduced.end; ++i) {
      largest = fmax(largest, matrix.row_size(i, n));
    }
    Rows large = {n, 0}, small = {n, 0};
#pragma unroll 1
    for (int i = unreduced.begin; i < unreduced.end; ++i) {
      const T size = matrix.row_size(i, n);
      if (size >= kLarge * largest) large = {smaller(large.begin, i), i + 1};
      if (size < kSmall * largest) small = {smaller(small.begin, i), i + 1};
    }
    const bool is_disordered = large.within(small).count() > 0;
    const bool is_far_down = team.rank < n && matrix.row_size(team.rank, n) * range < largest;
    const bool any_disordered = team.max(float(is_disordered)) != 0;
    return team.max(float(is_far_down)) != 0 && !any_disordered;
  }

  // The rotation that turns (x, y) into (length, 0).
  DEVICE static Rotation rotation_of(T x, T y, T& length) {
    const T unit = binade(fmax(fabs(x), fabs(y))), scale = inverse_binade(unit);
    x *= scale;
    y *= scale;
    const T squares = fma(x, x, y * y), inverse = inverse_root(squares);
    length = squares > 0 ? root(squares, inverse) * unit : T(0);
    return squares > 0 ? Rotation{x * inverse, y * inverse} : Rotation{1, 0};
  }

  // The eigenvalue of a 2 x 2 corner that is nearer to its last entry.
  DEVICE static T wilkinson_shift(T before_last, T coupling, T last) {
    const T half_gap = T(0.5) * (before_last - last);
    T radius;
    rotation_of(half_gap, coupling, radius);
    return fma(-coupling, coupling * reciprocal(half_gap + copysign(radius, half_gap)), last);
  }

  // Takes the last unreduced submatrix of two or more rows, from its larger end to its smaller. The
  // direction is kept until the submatrix changes, or its ends could take turns and never converge.
  DEVICE static void choose_sweep(const Tridiagonal<T, N>& matrix, int n, Rows& rows,
                                  Sweep& sweep) {
    int last = rows.end - 1;
    while (last > 0 && matrix.coupling[last - 1] == 0) --last;
    int top = last;
    while (top > 0 && matrix.coupling[top - 1] != 0) --top;
    if (top == rows.begin && last + 1 == rows.end) return;
    rows = {top, last + 1};
    const bool falls = matrix.row_size(top, n) >= matrix.row_size(last, n);
    sweep.first = falls ? top : last;
    sweep.step = falls ? 1 : -1;
    sweep.count = last - top;
  }

  DEVICE static void chase_bulge(Tridiagonal<T, N>& matrix, Sweep& sweep) {
    const int step = sweep.step, count = sweep.count, last = count * step;
    T* const diagonal = matrix.diagonal + sweep.first;
    T* const coupling = matrix.coupling + sweep.first - (step < 0);  // entry k is after row k
    const T shift = wilkinson_shift(diagonal[last - step], coupling[last - step], diagonal[last]);
    T lead = diagonal[0] - shift;
    T own = diagonal[0], after = coupling[0];
    Rotation turn = {1, 1};  // the first coupling is both the bulge and what is kept
#pragma unroll 1
    for (int i = 0, k = 0; i < count; ++i, k += step) {
      const T next = diagonal[k + step], bulge = turn.sine * (after * kLift),
              kept = turn.cosine * after;
      if (i + 1 < count) after = coupling[k + step];
      T length;
      sweep.rotations[i] = turn = rotation_of(lead * kLift, bulge, length);
      if (i > 0) coupling[k - step] = length * (1 / kLift);
      const T rate = fma(next - own, turn.sine, 2 * turn.cosine * kept);
      diagonal[k] = fma(turn.sine, rate, own);
      own = fma(-turn.sine, rate, next);
      lead = fma(turn.cosine, rate, -kept);
    }
    diagonal[last] = own;
    coupling[last - step] = lead;
  }

  DEVICE static void rotate_row(const Sweep& sweep, T* row, int stride) {
    T* entry = row + sweep.first * stride;
    const int step = sweep.step * stride, count = sweep.count;
    T carried = *entry;
#pragma unroll 4
    for (int i = 0; i < count; ++i, entry += step) {
      const auto [cosine, sine] = sweep.rotations[i];
      const T next = entry[step];
      *entry = fma(sine, next, cosine * carried);
      carried = fma(-sine, carried, cosine * next);
    }
    *entry = carried;
  }

  // Leaves the eigenvalues on the diagonal, and returns whether they converged. A thread's `row` of
  // the eigenvectors may be null. Teams that share a warp all call this, with n = 1 to do nothing.
  template <class Team>
  DEVICE static bool diagonalize(const Team& team, Tridiagonal<T, N>& matrix, int n, Sweep& sweep,
                                 T* row, int stride) {
    Rows rows = {-1, n};
    bool is_diagonal = false;
#pragma unroll 1
    for (int sweeps = 0; sweeps < kMostSweepsARow * N && team.any_in_step(!is_diagonal); ++sweeps) {
      if (team.rank == 0) {
        choose_sweep(matrix, n, rows, sweep);
        if (sweep.count > 0) chase_bulge(matrix, sweep);
      }
      team.sync();
      is_diagonal = sweep.count == 0;
      if (row != nullptr && !is_diagonal) rotate_row(sweep, row, stride);
      matrix.split(team, n);
    }
    return is_diagonal;
  }
};
