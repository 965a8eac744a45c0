// Moves a warp's 16 rows of a tile from the input, and to the factor. In between, the registers
// hold L L' - A, scaled, so that every product is added. Past the matrix, A is zero.
#pragma once

#include "_device/tile.cuh"
#include "_linalg/cholesky/blocked/panel.cuh"

// A lane's entries of the input.
template <typename T>
struct StripSource {
  const T* corner;
  int64 row_stride, col_stride;
  int rows;    // from its first to the end of the matrix
  int across;  // from its first column to the diagonal in its first row
  int depth;   // the same for the whole strip
  bool in_runs;

  DEVICE StripSource(const Lane& lane, const T* matrix, const Layout& layout, int top, int left)
      : row_stride(layout.row_stride), col_stride(layout.col_stride) {
    const int i = top + 2 * lane.g, j = left + 4 * lane.t;
    corner = matrix + i * row_stride + j * col_stride;
    rows = layout.rows - i;
    across = i - j;
    depth = top - left;
    in_runs = col_stride == 1 && (row_stride | layout.rows) % 4 == 0 && int64(matrix) % 16 == 0;
  }

  // For a row that is not aligned, and has all its entries.
  template <int FRAGMENTS>
  DEVICE void read_in_pairs(Fragment<T> (&row)[FRAGMENTS], int r) const {
    struct alignas(2 * sizeof(T)) Pair {
      T at[2];
    };
    const T* const first = corner + r * row_stride;
    const auto read = [&](int f, int c, int count) {
      const T* const from = first + kFragment * f + c;
      const Pair pair = count == 2 ? *reinterpret_cast<const Pair*>(from) : Pair{{*from}};
      own_entry(row[f], r, c) = pair.at[0];
      if (count == 2) own_entry(row[f], r, c + 1) = pair.at[1];
    };
    if (int64(first) % sizeof(Pair) == 0) {
#pragma unroll
      for (int f = 0; f < FRAGMENTS; ++f) read(f, 0, 2), read(f, 2, 2);
    } else {
#pragma unroll
      for (int f = 0; f < FRAGMENTS; ++f) read(f, 0, 1), read(f, 1, 2), read(f, 3, 1);
    }
  }

  // Entries above the diagonal may come too. They reach no other.
  template <int FRAGMENTS>
  DEVICE void read(Fragment<T> (&row)[FRAGMENTS]) const {
    if (in_runs) {
#pragma unroll
      for (int i = 0; i < 2 * FRAGMENTS; ++i) {
        const int f = i / 2, r = i % 2;
        T run[4] = {};
        load_if(rows > 0 && kFragment * f <= across, run, corner + r * row_stride + kFragment * f);
#pragma unroll
        for (int c = 0; c < 4; ++c) own_entry(row[f], r, c) = run[c];
      }
      return;
    }
    if (col_stride == 1 && rows > 1 && depth >= kFragment * FRAGMENTS) {
#pragma unroll
      for (int r = 0; r < 2; ++r) read_in_pairs(row, r);
      return;
    }
    const int64 col_bytes = col_stride * sizeof(T);
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int reach = r < rows ? across + r : -1;
      const T* entry = corner + r * row_stride;
#pragma unroll
      for (int i = 0; i < 4 * FRAGMENTS; ++i) {
        load_if(i / 4 * kFragment + i % 4 <= reach, own_entry(row[i / 4], r, i % 4) = 0, entry);
        entry = advanced(entry, i % 4 == 3 ? (kFragment - 3) * col_bytes : col_bytes);
      }
    }
  }
};

// For a strip of a diagonal tile.
template <typename T, int FRAGMENTS>
DEVICE void add_to_diagonal(const Lane& lane, Fragment<T> (&row)[FRAGMENTS], T amount) {
#pragma unroll
  for (int i = 0; i < 8 * FRAGMENTS; ++i) {
    const int f = i / 8, r = i / 4 % 2, c = i % 4;
    if (c % 2 == r)
      own_entry(row[f], r, c) += f == lane.warp && lane.g == 2 * lane.t + c / 2 ? amount : T(0);
  }
}

// A power of two that brings the row of the factor with this entry of A near kOperandHeight, as in
// LAPACK's xPOEQUB. A bad entry gets some finite scale.
template <typename T>
DEVICE T scale_for(T diagonal) {
  return binade(approximate_inverse_root(binade(magnitude(diagonal)))) * kOperandHeight;
}

// The scales are those from the strip's first row and first column on.
template <typename T, int FRAGMENTS>
DEVICE void scale_and_negate(const Lane& lane, Fragment<T> (&row)[FRAGMENTS], const T* of_rows,
                             const T* of_cols) {
  const T of_row[2] = {-of_rows[2 * lane.g], -of_rows[2 * lane.g + 1]};
#pragma unroll
  for (int f = 0; f < FRAGMENTS; ++f) {
    const Run<T> of_col = reinterpret_cast<const Run<T>*>(of_cols)[4 * f + lane.t];
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      T& entry = own_entry(row[f], e / 4, e % 4);
      entry = entry * of_row[e / 4] * of_col.at[e % 4];
    }
  }
}

// A lane's entries of the factor, from those of the coming fragment on.
template <typename T>
struct StripDestination {
  T* corner;
  int n, rows, cols;  // the latter from its first to the end of the matrix
  bool upper;
  bool is_lean;  // there are no registers to hold the tests of the stores
  T units[2];

  DEVICE StripDestination(const Lane& lane, T* factor, int n, bool upper, int top, int left,
                          const T* scales_of_rows, bool is_lean = false)
      : n(n), upper(upper), is_lean(is_lean) {
    const int i = top + 2 * lane.g, j = left + 4 * lane.t;
    corner = factor + (upper ? int64(i) * n + j : int64(j) * n + i);
    rows = n - i;
    cols = n - j;
#pragma unroll
    for (int r = 0; r < 2; ++r) units[r] = inverse_binade(scales_of_rows[2 * lane.g + r]);
  }

  DEVICE void write_next(Fragment<T> solved) {
    const auto value = [&](int r, int c) { return own_entry(solved, r, c) * units[r]; };
    const int rows = is_lean ? afresh(this->rows) : this->rows;
    const int n = is_lean ? afresh(this->n) : this->n;
    const int reach = rows > 0 ? cols : 0;
    if (!upper && n % 2 == 0) {
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const T pair[2] = {value(0, c), value(1, c)};
        store_if(c < reach, corner + c * n, pair);
      }
    } else if (!upper) {
#pragma unroll
      for (int c = 0; c < 4; ++c) {
        const T pair[2] = {value(0, c), value(1, c)};
        T* const to = corner + c * n;
        const bool is_whole = int64(to) % sizeof(pair) == 0 && rows > 1;
        store_if(c < reach && is_whole, to, pair);
        store_if(c < reach && !is_whole, to, pair[0]);
        store_if(c < reach && !is_whole && rows > 1, to + 1, pair[1]);
      }
    } else if (n % 4 == 0) {
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        const T run[4] = {value(r, 0), value(r, 1), value(r, 2), value(r, 3)};
        store_if(0 < reach, corner + r * n, run);
      }
    } else {
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const int r = e / 4, c = e % 4;
        store_if(r < rows && c < cols, corner + (r * n + c), value(r, c));
      }
    }
    corner += upper ? kFragment : kFragment * n;
    cols -= kFragment;
  }
};
