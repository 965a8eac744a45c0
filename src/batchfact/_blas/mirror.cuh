// Scales the lower triangles of row-major matrices, and copies them over the upper ones. A block
// takes one tile and the one across the diagonal.
#pragma once

#include "_device/lane.cuh"

template <typename T, int WARPS>
struct Mirror {
  struct Arguments {
    T* matrices;
    int64 n;
    double factor;
  };

  DEVICE static void run(const Arguments& args) {
    const Lane lane;
    const int n = args.n;
    const unsigned tiles = ceil_div(n, kWarpSize);
    const int left = blockIdx.x % tiles * kWarpSize, top = blockIdx.x / tiles % tiles * kWarpSize;
    if (left > top) return;
    T* const matrix = args.matrices + blockIdx.x / (tiles * tiles) * args.n * n;
    T* const lower = matrix + (top + lane.warp) * args.n + left + lane.index;
    T* const upper = matrix + (left + lane.warp) * args.n + top + lane.index;
    auto& staged = static_shared<T[kWarpSize][kWarpSize + 1]>();

    T entries[kWarpSize / WARPS] = {};
    const auto in_lower = [&](int i, int j) { return top + i < n && left + j <= top + i; };
#pragma unroll
    for (int i = 0; i < kWarpSize; i += WARPS) {
      load_if(in_lower(lane.warp + i, lane.index), entries[i / WARPS], lower + i * args.n);
    }
#pragma unroll
    for (int i = 0; i < kWarpSize; i += WARPS) {
      const T entry = staged[lane.warp + i][lane.index] = entries[i / WARPS] * T(args.factor);
      store_if(in_lower(lane.warp + i, lane.index), lower + i * args.n, entry);
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < kWarpSize; j += WARPS) {
      store_if(in_lower(lane.index, lane.warp + j), upper + j * args.n,
               staged[lane.index][lane.warp + j]);
    }
  }
};
