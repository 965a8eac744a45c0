// Writes a call's addresses into the table through which a program's kernels find their tensors.
#pragma once

#include "_device/scalar.cuh"

template <int COUNT>
struct FillTable {
  struct Arguments {
    int64* table;
    int64 addresses[COUNT];
  };

  DEVICE static void run(const Arguments& args) {
    args.table[threadIdx.x] = args.addresses[threadIdx.x];
  }
};
