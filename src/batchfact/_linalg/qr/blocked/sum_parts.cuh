// W = V'C for a strip too tall to stay on chip: adds up the shares that the blocks of `update.cuh`
// left in the scratch, into the place of the first.
#pragma once

#include "_linalg/qr/blocked/problem.cuh"

template <typename T>
struct SumParts {
  struct Arguments {
    QrProblem<T> problem;
    int64 entries, parts;
  };

  DEVICE static void run(const Arguments& args) {
    wait_for_previous_kernel();
    const int64 index = int64(blockIdx.x) * blockDim.x + threadIdx.x;
    T* const first = reinterpret_cast<T*>(address_in(args.problem.table->scratch)) +
                     index / args.entries * args.entries * args.parts + index % args.entries;
    double sum = 0;  // from the last part, since the first has the reflectors' large heads
#pragma unroll 16
    for (int part = args.parts - 1; part >= 0; --part) sum += first[part * args.entries];
    *first = sum;
  }
};
