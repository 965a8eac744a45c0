// The T of a panel's I - V T V', from its taus and the Gram matrix V'V, as LAPACK's larft.
#pragma once

#include "_linalg/qr/blocked/problem.cuh"

template <typename T>
struct TriangleSource {
  alignas(16) T gram[kPanel][kPanel + 4];  // [k][j] is v_j'v_k, for j < k
  T tau[kPanel];
};

// Rows of T are independent, so each lane of one warp makes one.
template <typename T, typename Stored>
DEVICE void write_triangle(const TriangleSource<T>& source, int count, Stored* triangle,
                           int order) {
  const int i = threadIdx.x % kWarpSize;
  T row[kPanel];
#pragma unroll
  for (int k = 0; k < kPanel; ++k) {
    T sum = 0;
#pragma unroll
    for (int j = 0; j < kPanel; ++j) {
      if (j < k) sum = fma(row[j], source.gram[k][j], sum);
    }
    row[k] = k >= count || i > k ? T(0) : i == k ? source.tau[k] : -source.tau[k] * sum;
    if (i < order && k < order) triangle[k * order + i] = row[k];
  }
}
