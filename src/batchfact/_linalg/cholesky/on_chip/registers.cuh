// The Cholesky factor L of a matrix of order up to N, with L L' = A (LAPACK's xPOTF2).
//
// The lower triangle stays in the registers of one team. At each step the threads that own the
// pivot column scale it and pass it on, and every thread takes its part of that column's outer
// product from the trailing matrix.
//
// A pivot that is not positive and finite makes its diagonal entry NaN. Nothing tests for that on
// the way: `info` is read off the diagonal at the end.
#pragma once

#include "_device/tile.cuh"

template <typename T, int N, class Team>
struct CholeskyInRegisters {
  static constexpr int P = Team::kRows, Q = Team::kCols, R = N / P, C = N / Q;
  static_assert(P % Q == 0 && N % P == 0);

  struct Arguments {
    const T* matrices;
    T* factors;
    int* info;
    Layout layout;  // of the transpose, when the upper triangle is the named one
    int64 upper;
  };

  using Tile = T[R][C];
  using Column = TeamVector<T, Team, R>;
  // Steps alternate between two columns, so one sync a step is enough.
  struct Exchange {
    Column columns[2];
  };

  // The first tile row in which tile column c reaches the lower triangle.
  DEVICE static int diagonal_row(int c) { return c * Q / P; }

  DEVICE static void finish_column(const Team& team, Tile& a, int c, int owner, Column& column) {
    const int top = diagonal_row(c), pivot_row = (c * Q + owner) % P;
    const T pivot = team.from_row(a[top][c], pivot_row);
    // The hardware's estimate takes a subnormal for zero, so such a pivot is lifted first.
    const T lift = pivot < Traits<T>::kSmallest ? 1 / Traits<T>::kEpsilon : T(1);
    const T lifted = pivot < Traits<T>::kSmallest ? pivot * lift * lift : pivot;
    const T inverse = inverse_root(lifted) * lift;
    if (team.col != owner) return;
#pragma unroll
    for (int r = 0; r < R; ++r) {
      if (r >= top) column.at_row(team, r) = a[r][c] *= inverse;
    }
    if (team.row == pivot_row) a[top][c] = root(pivot, inverse);
  }

  // Entries above the diagonal of the diagonal tiles collect rubbish that nothing reads.
  DEVICE static void update_trailing(const Team& team, Tile& a, int first, int owner,
                                     Column& column) {
    T left[R];
#pragma unroll
    for (int r = 0; r < R; ++r) {
      if (r >= diagonal_row(first)) left[r] = column.at_row(team, r);
    }
#pragma unroll
    for (int c = 0; c < C; ++c) {
      if (c < first) continue;
      const T right = column.at_col(team, c);
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (r >= diagonal_row(c) && (c > first || team.col > owner)) {
          a[r][c] = fma(-left[r], right, a[r][c]);
        }
      }
    }
  }

  DEVICE static void factor(const Team& team, Tile& a, int n) {
    Exchange own;
    Exchange& exchange = team.share(own);
#pragma unroll
    for (int c = 0; c < C; ++c) {
      const int steps = smaller(Q, n - c * Q);
#pragma unroll 1
      for (int owner = 0; owner < steps; ++owner) {
        Column& column = exchange.columns[(c * Q + owner) % 2];
        if (team.warp_has_col(owner)) finish_column(team, a, c, owner, column);
        team.sync();
        update_trailing(team, a, c, owner, column);
      }
    }
  }

  DEVICE static int first_failure(const Team& team, const Tile& a, int n) {
    int columns_left = 0;
#pragma unroll
    for (int c = C - 1; c >= 0; --c) {
      const int top = diagonal_row(c), j = team.col_of(c);
      if (team.row_of(top) == j && j < n && !(a[top][c] > 0)) columns_left = n - j;
    }
    columns_left = int(team.max(float(columns_left)));
    return columns_left ? n - columns_left + 1 : 0;
  }

  DEVICE static void store(const Team& team, const Arguments& args, const Tile& a, int n,
                           int info) {
    const int64 count = args.layout.count;
    store_tile<R, C, R * C>(
        team, Output<T>{args.factors, count, n, n, args.upper != 0}, [&](int r, int c) {
          return r >= diagonal_row(c) && team.row_of(r) >= team.col_of(c) ? a[r][c] : T(0);
        });
    if (team.rank == 0 && team.matrix() < count) args.info[team.matrix()] = info;
  }

  DEVICE static void run(const Arguments& args) {
    const Team team;
    const int n = Team::kSolo ? N : args.layout.rows;
    Tile a;
    load_tile<Part::kLower, R * C>(team, a, args.matrices, args.layout, n, n);
    factor(team, a, n);
    store(team, args, a, n, first_failure(team, a, n));
  }
};
