// Notes which multiprocessor runs each block.
#pragma once

struct Where {
  struct Arguments {
    int* const* table;
  };

  static void run(const Arguments& args) {
    asm("mov.u32 %0, %%smid;" : "=r"(args.table[0][blockIdx.x]));
    __nanosleep(10000);
  }
};
