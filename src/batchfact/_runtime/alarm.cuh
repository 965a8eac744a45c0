// Sets a word, which may lie in the host's memory, if any matrix's `info` is not zero.
#pragma once

#include "_device/scalar.cuh"

// An odd address is not that of an array, but one past that of the word.
DEVICE void report_info(int* info, int64 matrix, int code) {
  if (int64(info) % 2 == 0) {
    info[matrix] = code;
  } else if (code != 0) {
    *reinterpret_cast<int*>(int64(info) - 1) = 1;
  }
}

struct Alarm {
  struct Arguments {
    const int* entries;
    int* word;
    int64 count;
  };

  DEVICE static void run(const Arguments& args) {
    const int64 at = int64(blockIdx.x) * blockDim.x + threadIdx.x;
    if (at < args.count) report_info(args.word, at, args.entries[at]);
  }
};
