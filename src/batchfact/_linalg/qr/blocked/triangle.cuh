// The T of a panel's I - V T V', from its taus and the Gram matrix V'V, as LAPACK's larft.
#pragma once

#include "_linalg/qr/blocked/problem.cuh"

template <typename T>
struct TriangleSource {
  alignas(16) T gram[kPanel][kPanel + 4];  // [k][j] is v_j'v_k, for j < k
  T tau[kPanel];
};

// Rows of T are independent, so each lane of one warp makes one. The sums move down as columns are
// finished, which keeps the loop rolled and quick to compile.
template <typename T, typename Stored>
DEVICE void write_triangle(const TriangleSource<T>& source, int count, Stored* triangle,
                           int order) {
  constexpr int kAtOnce = 4;
  const int i = threadIdx.x % kWarpSize;
  T sums[kPanel] = {};
#pragma unroll 1
  for (int first = 0; first < kPanel; first += kAtOnce) {
    T entries[kAtOnce];  // of this turn's columns; sums[j] belongs to column first + j
    const auto sum_of_column = [&](int later, int terms) {
      T sum = sums[later];
#pragma unroll
      for (int j = 0; j < kAtOnce; ++j) {
        if (j < terms) sum = fma(entries[j], source.gram[first + later][first + j], sum);
      }
      return sum;
    };
#pragma unroll
    for (int j = 0; j < kAtOnce; ++j) {
      const int k = first + j;
      const T tau = source.tau[k], above = -tau * sum_of_column(j, j);
      entries[j] = k >= count || i > k ? T(0) : i == k ? tau : above;
      if (i < order && k < order) triangle[k * order + i] = entries[j];
    }
    // The later columns take these terms. Those of one turn share a test, and so a branch.
#pragma unroll
    for (int later = kAtOnce; later < kPanel; ++later) {
      if (first + later / kAtOnce * kAtOnce < kPanel)
        sums[later - kAtOnce] = sum_of_column(later, kAtOnce);
    }
  }
}
