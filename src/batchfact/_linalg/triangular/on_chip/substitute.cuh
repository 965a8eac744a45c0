// Solves L X = B by forward substitution, for a lower triangle of order up to N (the BLAS's xTRSM).
// Upper triangles and solves from the right are the same with other strides.
//
// A team keeps the triangle in shared memory and 4 * Team::kCols right-hand sides in registers. A
// column of the team lies within one warp, so each solved row reaches the others by a shuffle, and
// the loop needs no sync.
#pragma once

#include "_device/tile.cuh"

template <typename T, int N, class Team>
struct Substitute {
  static constexpr int P = Team::kRows, R = N / P, C = 4, kWidth = C * Team::kCols;

  struct Arguments {
    const T *triangles, *sides;
    T* solutions;  // may be the sides
    Layout of_triangles, of_sides, of_solutions;
    int64 unit_diagonal;
  };

  // With the inverses of the diagonal entries. The odd pitch suits either order of filling it.
  struct Triangle {
    T columns[N][N + 1];
  };

  DEVICE static void fetch(const Team& team, Triangle& triangle, const T* from,
                           const Layout& layout) {
    const int n = layout.rows;
    const bool down = layout.row_stride * layout.row_stride < layout.col_stride * layout.col_stride;
#pragma unroll 4
    for (unsigned entry = team.rank; entry < N * N; entry += Team::kSize) {
      const int i = down ? entry % N : entry / N, j = down ? entry / N : entry % N;
      if (j > i || j >= n) continue;
      const T* const source = from + i * layout.row_stride + j * layout.col_stride;
      copy_async<sizeof(T)>(&triangle.columns[j][i], source, i < n);
    }
    end_batch_of_copies();
  }

  DEVICE static void invert_diagonal(const Team& team, Triangle& triangle, int n, bool is_unit) {
    wait_for_copies(0);
    team.sync();
    for (int k = team.rank; k < n; k += Team::kSize) {
      triangle.columns[k][k] = is_unit ? T(1) : 1 / triangle.columns[k][k];
    }
    team.sync();
  }

  DEVICE static void substitute(const Team& team, const Triangle& triangle, T (&b)[R][C], int n) {
#pragma unroll
    for (int top = 0; top < R; ++top) {
      const int steps = smaller(P, n - top * P);
#pragma unroll 1
      for (int owner = 0; owner < steps; ++owner) {
        const T* const column = triangle.columns[top * P + owner];
        T x[C];
#pragma unroll
        for (int c = 0; c < C; ++c) {
          x[c] = team.from_row(b[top][c], owner) * column[top * P + owner];
          if (team.row == owner) b[top][c] = x[c];
        }
#pragma unroll
        for (int r = 0; r < R; ++r) {
          if (r < top || (r == top && team.row <= owner)) continue;
#pragma unroll
          for (int c = 0; c < C; ++c) b[r][c] = fma(-column[team.row_of(r)], x[c], b[r][c]);
        }
      }
    }
  }

  // Calls visit(register, entry) for the team's entries of a strided matrix, from column `left` on.
  template <typename Entry, class Visit>
  DEVICE static void for_each(const Team& team, T (&b)[R][C], Entry* matrix, const Layout& layout,
                              int64 left, Visit visit) {
#pragma unroll
    for (int c = 0; c < C; ++c) {
      const int64 j = left + team.col_of(c);
      const int rows = j < layout.cols ? layout.rows : 0;
      Entry* entry = matrix + team.row * layout.row_stride + j * layout.col_stride;
#pragma unroll
      for (int r = 0; r < R; ++r, entry += P * layout.row_stride) {
        if (team.row_of(r) < rows) visit(b[r][c], *entry);
      }
    }
  }

  DEVICE static void run(const Arguments& args) {
    const Team team;
    const Layout& sides = args.of_sides;
    const int64 chunks = (sides.cols + kWidth - 1) / kWidth, matrix = team.matrix() / chunks;
    // Spare teams get no columns.
    const int64 left = matrix < sides.count ? team.matrix() % chunks * kWidth : sides.cols;
    Triangle& triangle = dynamic_shared<Triangle>()[team.slot];

    fetch(team, triangle, args.triangles + args.of_triangles.offset(matrix), args.of_triangles);
    T b[R][C] = {};
    for_each(team, b, args.sides + sides.offset(matrix), sides, left,
             [](T& x, const T& entry) { x = entry; });
    invert_diagonal(team, triangle, sides.rows, args.unit_diagonal);
    substitute(team, triangle, b, sides.rows);
    for_each(team, b, args.solutions + args.of_solutions.offset(matrix), args.of_solutions, left,
             [](T& x, T& entry) { entry = x; });
  }
};
