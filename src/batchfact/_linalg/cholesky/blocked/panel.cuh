// Factors a panel of 16 columns: its diagonal fragment becomes L with L L' = A (LAPACK's xPOTF2),
// and each row b below becomes b inverse(L)' (xTRSM). The solve is a true substitution: an inverse,
// even one this small, would cost kernel matrices their accuracy.
//
// Each lane holds one row of the panel.
#pragma once

#include "_blas/operand.cuh"

// A factored diagonal fragment, by columns, with the inverses of its diagonal entries.
template <typename T>
struct alignas(16) Triangle {
  T columns[kFragment][kFragment];
};

// Where a warp turns its two fragments into a row for each lane, and back.
template <typename T>
struct alignas(16) RowExchange {
  T rows[kWarpSize][kFragment + 16 / sizeof(T)];  // the padding spreads rows over the banks

  DEVICE T& entry(const Lane& lane, int fragment, int e) {
    return rows[kFragment * fragment + Fragment<T>::row(lane, e)][Fragment<T>::col(lane, e)];
  }

  DEVICE void take_fragments(const Lane& lane, const Fragment<T> (&fragments)[2]) {
#pragma unroll
    for (int i = 0; i < 16; ++i) entry(lane, i / 8, i % 8) = fragments[i / 8].entry(i % 8);
    __syncwarp();
  }

  DEVICE const Run<T>* row_of(const Lane& lane) const {
    return reinterpret_cast<const Run<T>*>(rows[lane.index]);
  }

  DEVICE void to_fragments(const Lane& lane, const T (&row)[kFragment],
                           Fragment<T> (&fragments)[2]) {
#pragma unroll
    for (int k = 0; k < kFragment; ++k) rows[lane.index][k] = row[k];
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 16; ++i) fragments[i / 8].entry(i % 8) = entry(lane, i / 8, i % 8);
  }
};

// Entries below the diagonal fragment are rounded to what an Operand holds before anything uses
// them. So the products that follow are those of the factor that is returned.
template <class Operand>
struct CholeskyPanel {
  using T = typename Operand::Scalar;

  // Brings the lane's own entries, which are stored negated, into its row. Each joins only two
  // columns before it is needed, which keeps that off the chain. Until then its terms are summed
  // from zero: equal terms, taken from a large entry one at a time, would all be rounded one way.
  struct Given {
    static constexpr int kAhead = 2;
    const Run<T>* const negated;
    Run<T> latest = negated[0];

    DEVICE void begin(T (&row)[kFragment]) const {
#pragma unroll
      for (int j = 0; j < kFragment; ++j) row[j] = j < kAhead ? -latest.at[j] : T(0);
    }

    DEVICE void before_column(T (&row)[kFragment], int k) {
      const int j = k + kAhead;
      if (j >= kFragment) return;
      row[j] -= latest.at[j % 4];
      if (j % 4 == 3 && j + 1 < kFragment) latest = negated[j / 4 + 1];
    }
  };

  // Takes `weight` times column k from the later columns.
  DEVICE static void eliminate(T (&row)[kFragment], int k, T weight, const Triangle<T>& triangle) {
#pragma unroll
    for (int j = 0; j < kFragment; ++j) {
      if (j > k) row[j] = fma(-weight, triangle.columns[k][j], row[j]);
    }
  }

  // Eliminates with no roots, and returns the pivot of row `own` of the fragment. A column travels
  // with the next diagonal entry, from which every lane works out the next pivot. That pivot's
  // reciprocal is then found while the next column travels.
  DEVICE static T eliminate_all(T (&row)[kFragment], Given given, int top, int own,
                                Triangle<T>& scratch) {
    given.begin(row);
    T pivot = __shfl_sync(kAllLanes, row[0], top), own_pivot = pivot;
#pragma unroll
    for (int k = 0; k + 1 < kFragment; ++k) {
      T(&column)[kFragment] = scratch.columns[k];
      if (own > k) column[own] = row[k];
      if (own == k + 1) column[k] = row[k + 1];
      const T inverse = reciprocal(pivot);
      __syncwarp();
      given.before_column(row, k);
      pivot = fma(-column[k + 1] * inverse, column[k + 1], column[k]);
      eliminate(row, k, row[k] * inverse, scratch);
      if (own == k + 1) own_pivot = pivot;
    }
    __syncwarp();
    return own_pivot;
  }

  // Factors the diagonal fragment, which is in the lanes from `top` on. The rows above it become
  // zero, and those below are spoiled. Tells each lane of the fragment if its pivot is not positive
  // and finite.
  DEVICE static bool factor(const Lane& lane, T (&row)[kFragment], Given given, int top,
                            Triangle<T>& triangle) {
    const int down = lane.index - top, own = down < kFragment ? down : -1;
    const T pivot = eliminate_all(row, given, top, own, triangle);
    const T inverse = inverse_root(pivot), diagonal = root(pivot, inverse);
#pragma unroll
    for (int k = 0; k < kFragment; ++k) {
      const T entry = row[k] * __shfl_sync(kAllLanes, inverse, top + k);
      if (own >= 0) triangle.columns[k][own] = own == k ? inverse : entry;
      row[k] = down > k ? entry : down == k ? diagonal : T(0);
    }
    return own >= 0 && !(inverse > 0);
  }

  // row <- given inverse(triangle)'
  DEVICE static void solve(T (&row)[kFragment], Given given, const Triangle<T>& triangle) {
    given.begin(row);
#pragma unroll
    for (int k = 0; k < kFragment; ++k) {
      given.before_column(row, k);
      row[k] = Operand::rounded(row[k] * triangle.columns[k][k]);
      eliminate(row, k, row[k], triangle);
    }
  }
};
