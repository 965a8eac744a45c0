// Householder QR with column pivoting (LAPACK's xGEQP3), as Drmac and Veselic put before Jacobi.
// The rows of R are then graded and nearly orthogonal, so Jacobi on R' takes a few sweeps where it
// would take dozens on a matrix with falling singular values. If its rotations are applied to Q,
// they make U of it. Jacobi gets R with its columns back in the order of A's.
#pragma once

#include "_device/reflector.cuh"
#include "_linalg/svd/on_chip/factors.cuh"

template <typename T, int M, int N, bool VECTORS, class Team>
struct PivotedQr {
  using Factors = SvdFactors<T, N, M, N, VECTORS, Team::kSolo>;
  static constexpr int C = N / Team::kRows, R = ceil_div(M, Team::kCols);
  using Tile = T[C][R];

  Seats<T, N, Team>& seats;
  const Team& team;
  Factors& shared;  // lends its memory, which holds no factors yet
  int step_of[C];   // in which each column was the pivot, or N

  DEVICE PivotedQr(Seats<T, N, Team>& seats, Factors& shared)
      : seats(seats), team(seats.team), shared(shared) {}

  // The pivot column of step k, as it was then. With no vectors, only two are kept.
  DEVICE T* pivot_column(int k) { return shared.rotated[VECTORS ? k : k % 2]; }
  DEVICE T& tau(int k) { return shared.work[k]; }
  DEVICE T& tail_scale(int k) { return shared.work[N + k]; }
  DEVICE T* spare() { return shared.work + 2 * N; }  // N entries
  // Once it is factored: the triangle, and which of its columns is column j of A.
  DEVICE T& r(int i, int j) { return shared.scaled[i][j]; }
  DEVICE int place_of(int j) const { return int(shared.values[j]); }

  // The first of the columns left that is longest from row k down.
  DEVICE int choose_pivot(const Tile& a, int k) {
    T squares[C] = {};
#pragma unroll
    for (int r = 0; r < R; ++r) {
#pragma unroll
      for (int c = 0; c < C; ++c) {
        if (team.col_of(r) >= k) squares[c] = fma(a[c][r], a[c][r], squares[c]);
      }
    }
    seats.sum(squares);
    T most = -1;
    int column = N;
#pragma unroll
    for (int c = 0; c < C; ++c) {
      if (step_of[c] == N && squares[c] > most) most = squares[c], column = team.row_of(c);
    }
    return int(-team.column_max(-float(most == team.column_max(most) ? column : N)));
  }

  DEVICE void publish(const Tile& a, int pivot, int k) {
#pragma unroll
    for (int c = 0; c < C; ++c) {
      if (team.row_of(c) != pivot) continue;
      step_of[c] = k;
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (team.col_of(r) < M) pivot_column(k)[team.col_of(r)] = a[c][r];
      }
    }
    team.sync();
  }

  DEVICE void read_tail(T (&tail)[R], int k) {
#pragma unroll
    for (int r = 0; r < R; ++r) {
      const int i = team.col_of(r);
      tail[r] = i > k && i < M ? pivot_column(k)[i] : T(0);
    }
  }

  // `v` enters as the tail of the pivot column.
  template <int COLUMNS>
  DEVICE void reflect(T (&a)[COLUMNS][R], T (&v)[R], int k, T tau, T tail_scale) {
#pragma unroll
    for (int r = 0; r < R; ++r) v[r] = team.col_of(r) == k ? T(1) : v[r] * tail_scale;
    T dots[COLUMNS];
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) dots[c] = own_dot(v, a[c]);
    seats.sum(dots);
#pragma unroll
    for (int c = 0; c < COLUMNS; ++c) {
#pragma unroll
      for (int r = 0; r < R; ++r) a[c][r] = fma(-tau * dots[c], v[r], a[c][r]);
    }
  }

  template <int COLUMNS>
  DEVICE void reflect_again(T (&a)[COLUMNS][R], int k) {
    T v[R];
    read_tail(v, k);
    reflect(a, v, k, tau(k), tail_scale(k));
  }

  DEVICE void measure(const Tile& a, T (&squares)[C]) {
#pragma unroll
    for (int c = 0; c < C; ++c) squares[c] = own_dot(a[c], a[c]);
    seats.sum(squares);
  }

  // Reflections keep a column's length. But an entry that dominates it may take a tiny change in
  // each, and round the same way every time. Giving the column its length back undoes that.
  DEVICE void restore_lengths(Tile& a, const T (&squares_before)[C]) {
    T squares[C];
    measure(a, squares);
#pragma unroll
    for (int c = 0; c < C; ++c) {
      const T lost = (squares_before[c] - squares[c]) * approximate_reciprocal(2 * squares[c]);
      const T growth = squares[c] > JacobiRotation<T>::kLeastSquares ? lost : T(0);
#pragma unroll
      for (int r = 0; r < R; ++r) a[c][r] = fma(growth, a[c][r], a[c][r]);
    }
  }

  DEVICE void factor(Tile& a, int n) {
    T squares_before[C];
    measure(a, squares_before);
#pragma unroll
    for (int c = 0; c < C; ++c) step_of[c] = N;
#pragma unroll 1
    for (int k = 0; k < n; ++k) {
      publish(a, choose_pivot(a, k), k);
      T v[R];
      read_tail(v, k);
      T tail_squares[1] = {own_dot(v, v)};
      seats.sum(tail_squares);
      const T head = pivot_column(k)[k], squares = fma(head, head, tail_squares[0]);
      const bool has_tail = tail_squares[0] > 0 && squares > JacobiRotation<T>::kLeastSquares;
      const ReflectorScalars<T> scalars(head, squares, has_tail);
      if (team.rank == 0) tau(k) = scalars.tau, tail_scale(k) = scalars.tail_scale;
      reflect(a, v, k, scalars.tau, scalars.tail_scale);
    }
    restore_lengths(a, squares_before);
#pragma unroll
    for (int c = 0; c < C; ++c) {
      const int place = step_of[c] < N ? step_of[c] : team.row_of(c);  // padding stays at the end
      if (team.col == 0) shared.values[team.row_of(c)] = place;
#pragma unroll
      for (int r = 0; r < ceil_div(N, Team::kCols); ++r) {
        const int i = team.col_of(r);
        if (i < N) shared.scaled[i][place] = a[c][r];
      }
    }
    team.sync();
  }

  DEVICE void form_q(Tile& q, int n) {
    seats.set_identity(q, n);
#pragma unroll 1
    for (int k = n - 1; k >= 0; --k) reflect_again(q, k);
    T ones[C];
#pragma unroll
    for (int c = 0; c < C; ++c) ones[c] = 1;
    restore_lengths(q, ones);
  }

  template <int RW>
  DEVICE void read_transposed_r(T (&w)[C][RW]) {
#pragma unroll
    for (int row = 0; row < RW; ++row) {
      const int place = team.col_of(row) < N ? place_of(team.col_of(row)) : -1;
#pragma unroll
      for (int c = 0; c < C; ++c)
        w[c][row] = team.row_of(c) <= place ? r(team.row_of(c), place) : T(0);
    }
    team.sync();
  }
};
