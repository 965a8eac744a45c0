// Where a thread stands in its warp, in the terms of the tensor cores: lane 4 g + t.
#pragma once

#include "_device/team.cuh"

struct Lane {
  const int index = threadIdx.x % kWarpSize, g = threadIdx.x / 4 % 8, t = threadIdx.x % 4;
  // The shuffle tells the compiler that a whole warp agrees on this.
  const int warp = __shfl_sync(kAllLanes, int(threadIdx.x / kWarpSize), 0);
  const int warps = blockDim.x / kWarpSize;
};

// Four adjacent entries, which move in one access.
template <typename T>
struct alignas(16) Run {
  T at[4];
};

// term(0) + term(1) + ..., four at a time so that their loads overlap.
template <typename T, class Term>
DEVICE Run<T> sum_of(int terms, Term term) {
  Run<T> sum = {};
#pragma unroll 1
  for (int first = 0; first < terms; first += 4) {
    Run<T> four[4] = {};
#pragma unroll
    for (int k = 0; k < 4; ++k) {
      if (first + k < terms) four[k] = term(first + k);
    }
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      sum.at[e] += (four[0].at[e] + four[1].at[e]) + (four[2].at[e] + four[3].at[e]);
    }
  }
  return sum;
}
