// A warp's own rows of a panel's reflectors, on their way from global memory to the tensor cores.
#pragma once

#include "_blas/operand.cuh"
#include "_qr/strip.cuh"

template <typename T>
struct StoredPanel {
  const T* columns;
  int rows, count, index;

  DEVICE StoredPanel(const QrProblem<T>& problem, const T* factors, int index)
      : columns(factors + index * problem.m * kPanel),
        rows(problem.m),
        count(problem.reflectors_in(index)),
        index(index) {}

  DEVICE bool reaches(int group) const { return group >= index && group * kGroupRows < rows; }
};

// One group of 32 rows of the 32 reflectors, in shared memory. Each lane fetches the runs that it
// needs, and then replaces them with operands, from which the warp also gets the transposes.
template <class Operand, bool ALIGNED>
struct StagedGroup {
  using T = typename Operand::Scalar;

  union {
    Run<T> runs[4][2][kWarpSize];  // as in a strip
    Stored<Operand> blocks[2][2];  // by half of the reflectors, and half of the rows
  };

  // What lies outside the panel becomes zero.
  DEVICE void fetch(const Lane& lane, const StoredPanel<T>& panel, int group) {
    constexpr int kEntries = ALIGNED ? 16 / sizeof(T) : 1;  // that are copied at once
    const int row = group * kGroupRows + 4 * lane.t;
    const T* from = panel.columns + int64(lane.g) * panel.rows + row;
#pragma unroll(ALIGNED ? 4 : 1)
    for (int c = 0; c < 4; ++c, from += int64(8) * panel.rows) {
      const int left = lane.g + 8 * c < panel.count ? panel.rows - row : 0;
#pragma unroll
      for (int i = 0; i < 8; i += kEntries) {
        const int down = i / 4 * 16 + i % 4;
        copy_async<kEntries * sizeof(T)>(&runs[c][i / 4][lane.index].at[i % 4], from + down,
                                         down < left);
      }
    }
  }

  DEVICE static void prefetch(const Lane& lane, const StoredPanel<T>& panel, int group) {
#pragma unroll
    for (int down = 0; down < kGroupRows; down += 128 / sizeof(T)) {
      const int row = group * kGroupRows + down;
      prefetch_if(group >= panel.index && row < panel.rows && lane.index < panel.count,
                  panel.columns + int64(lane.index) * panel.rows + row);
    }
  }

  // The panel's `top` group holds R over the reflectors.
  DEVICE void make_operands(const Lane& lane, bool top, Operand (&v)[2][2]) {
    Run<T> own[4][2];
#pragma unroll
    for (int i = 0; i < 8; ++i) own[i / 2][i % 2] = runs[i / 2][i % 2][lane.index];
    if (top) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        if (i / 4 == i % 2) make_unit_lower(own[i / 2][i % 2], 4 * lane.t, lane.g + i / 2 % 2 * 8);
        if (i / 4 > i % 2) own[i / 2][i % 2] = {};
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Block<T> block = block_of(own[i / 2 * 2][i % 2], own[i / 2 * 2 + 1][i % 2]);
      v[i / 2][i % 2] = Operand::of(block.times(kUnitHeight<Operand>));
      blocks[i / 2][i % 2].store(lane, v[i / 2][i % 2]);
    }
  }
};
