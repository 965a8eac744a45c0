// The Cholesky factor L of a matrix of order up to N, with L L' = A (LAPACK's xPOTRF).
//
// The lower triangle stays in the registers of one team, and is factored by panels of 16 columns.
// At each step the threads that own the pivot column scale it and pass it on, and every thread
// takes its part of that column's outer product from the rest of the panel. The trailing matrix
// takes a panel's products as one sum: many equal terms, taken from a large entry one at a time,
// would all be rounded the same way.
//
// A pivot that is not positive and finite makes its diagonal entry NaN. Nothing tests for that on
// the way: `info` is read off the diagonal at the end.
#pragma once

#include "_device/tile.cuh"

template <typename T, int N, class Team>
struct CholeskyInRegisters {
  static constexpr int P = Team::kRows, Q = Team::kCols, R = N / P, C = N / Q;
  static_assert(P % Q == 0 && N % P == 0);
  // Either way an entry is rounded at most 23 times at its full size.
  static constexpr int kPanelWidth = N <= 24 ? 24 : 16;
  // The tile columns whose sums fit in the registers beside the matrix.
  static constexpr int kSummedAtOnce = Traits<T>::kRegisters == 1 ? C : 8 / Traits<T>::kRegisters;

  struct Arguments {
    const T* matrices;
    T* factors;
    int* info;
    Layout layout;  // of the transpose, when the upper triangle is the named one
    int64 upper;
  };

  using Real = RealOf<T>;
  using Tile = T[R][C];
  using Column = TeamVector<T, Team, R>;
  // Steps take turns with at least two columns, so one sync a step is enough.
  static constexpr int kKept = N > kPanelWidth ? kPanelWidth : 2;
  struct Exchange {
    Column columns[kKept];
  };

  // The first tile row in which tile column c reaches the lower triangle.
  DEVICE static int diagonal_row(int c) { return c * Q / P; }

  DEVICE static void finish_column(const Team& team, Tile& a, int c, int owner, Column& column) {
    const int top = diagonal_row(c), pivot_row = (c * Q + owner) % P;
    const Real pivot = team.from_row(real_part(a[top][c]), pivot_row);
    // The hardware takes a subnormal for zero. Choosing after both estimates keeps the chain short.
    constexpr Real kLift = 1 / Traits<T>::kEpsilon;
    const Real plain = approximate_inverse_root(pivot);
    const Real lifted = approximate_inverse_root(pivot * (kLift * kLift)) * kLift;
    const Real inverse = refined_inverse_root(pivot, pivot < Traits<T>::kSmallest ? lifted : plain);
    if (team.col != owner) return;
#pragma unroll
    for (int r = 0; r < R; ++r) {
      if (r >= top) column.at_row(team, r) = a[r][c] *= inverse;
    }
    if (team.row == pivot_row) a[top][c] = root(pivot, inverse);
  }

  // Takes the column's outer product from the tile columns `first` to `end` of `from`, but for the
  // first of them only if `has_first`. Entries above the diagonal collect rubbish that nothing
  // reads.
  DEVICE static void subtract_product(const Team& team, Tile& from, Column& column, int first,
                                      int end, bool has_first = true) {
    T left[R];
#pragma unroll
    for (int r = 0; r < R; ++r) {
      if (r >= diagonal_row(first)) left[r] = column.at_row(team, r);
    }
#pragma unroll
    for (int c = 0; c < C; ++c) {
      if (c < first || c >= end) continue;
      const T right = conjugate(column.at_col(team, c));
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (r >= diagonal_row(c) && (c > first || has_first)) {
          from[r][c] = fma(-left[r], right, from[r][c]);
        }
      }
    }
  }

  // The panel's products are summed from the last, as later columns tend to be the smaller ones.
  DEVICE static void update_trailing(const Team& team, Tile& a, Exchange& panel, int first,
                                     int end) {
    Tile sums = {};
#pragma unroll 4
    for (int k = kKept - 1; k >= 0; --k) subtract_product(team, sums, panel.columns[k], first, end);
#pragma unroll
    for (int c = 0; c < C; ++c) {
#pragma unroll
      for (int r = 0; r < R; ++r) {
        if (first <= c && c < end && r >= diagonal_row(c)) a[r][c] += sums[r][c];
      }
    }
  }

  DEVICE static void factor(const Team& team, Tile& a, int n) {
    Exchange own;
    Exchange& exchange = team.share(own);
#pragma unroll
    for (int c = 0; c < C; ++c) {
      const int steps = smaller(Q, n - c * Q), trailing = round_up(c + 1, kPanelWidth / Q);
#pragma unroll 1
      for (int owner = 0; owner < steps; ++owner) {
        Column& column = exchange.columns[c * Q % kKept + owner % kKept];
        if (team.warp_has_col(owner)) finish_column(team, a, c, owner, column);
        team.sync();
        subtract_product(team, a, column, c, trailing, team.col > owner);
      }
      if (c + 1 == trailing && trailing < C && trailing * Q < n) {
#pragma unroll
        for (int first = 0; first < C; first += kSummedAtOnce) {
          const int begin = trailing + first;
          if (begin < C) update_trailing(team, a, exchange, begin, begin + kSummedAtOnce);
        }
        team.sync();
      }
    }
  }

  DEVICE static int first_failure(const Team& team, const Tile& a, int n) {
    int columns_left = 0;
#pragma unroll
    for (int c = C - 1; c >= 0; --c) {
      const int top = diagonal_row(c), j = team.col_of(c);
      if (team.row_of(top) == j && j < n && !(real_part(a[top][c]) > 0)) columns_left = n - j;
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
