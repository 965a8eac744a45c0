// A panel's reflectors and T, on their way from global memory to the tensor cores.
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
// would have in a strip, for the first product. The second needs the transpose.
template <class Operand, bool ALIGNED>
struct StagedGroup {
  using T = typename Operand::Scalar;
  static constexpr int kPerAccess = 16 / sizeof(T);

  union {
    alignas(16) T entries[4][8 / kPerAccess][kWarpSize][kPerAccess];
    // What replaces them when they must be split: by half of the reflectors, and half of the rows.
    Stored<Operand> blocks[2][2];
  };

  // Entry i of the eight that lane 4 g + t has of reflector g + 8 c. The swizzle spreads the reads
  // of both products over the banks.
  DEVICE T& at(int c, int i, int g, int t) {
    return entries[c][i / kPerAccess][(4 * g + t) ^ (g & 6)][i % kPerAccess];
  }

  // What lies outside the panel becomes zero.
  DEVICE void fetch(const Lane& lane, const StoredPanel<T>& panel, int group) {
    constexpr int kAtOnce = ALIGNED ? kPerAccess : 1;
    const int row = afresh(group) * kGroupRows + 4 * lane.t;
    const T* from = panel.columns + int64(lane.g) * panel.rows + row;
#pragma unroll(ALIGNED ? 4 : 1)
    for (int c = 0; c < 4; ++c, from += int64(8) * panel.rows) {
      const int left = lane.g + 8 * c < panel.count ? panel.rows - row : 0;
#pragma unroll
      for (int i = 0; i < 8; i += kAtOnce) {
        const int down = i / 4 * 16 + i % 4;
        copy_async<kAtOnce * sizeof(T)>(&at(c, i, lane.g, lane.t), from + down, down < left);
      }
    }
  }

  // The panel's `top` group holds R over the reflectors.
  DEVICE void make_operands(const Lane& lane, bool top, Operand (&v)[2][2]) {
    Run<T> own[4][2];
#pragma unroll
    for (int i = 0; i < 32; ++i) own[i / 8][i / 4 % 2].at[i % 4] = at(i / 8, i % 8, lane.g, lane.t);
    if (top) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        Run<T>& run = own[i / 2][i % 2];
        if (i / 4 == i % 2) make_unit_lower(run, 4 * lane.t, lane.g + i / 2 % 2 * 8);
        if (i / 4 > i % 2) run = {};
#pragma unroll
        for (int e = 0; e < 4 && !Operand::kNeedsScaling; ++e)
          at(i / 2, i % 2 * 4 + e, lane.g, lane.t) = run.at[e];
      }
    }
    __syncwarp();
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const Block<T> block = block_of(own[i / 2 * 2][i % 2], own[i / 2 * 2 + 1][i % 2]);
      v[i / 2][i % 2] = Operand::of(block.times(kUnitHeight<Operand>));
      if (Operand::kNeedsScaling) blocks[i / 2][i % 2].store(lane, v[i / 2][i % 2]);
    }
  }

  // The transpose of what `make_operands` gave, once the warp has passed a barrier.
  DEVICE Operand transposed(const Lane& lane, int of_reflectors, int of_rows) {
    if constexpr (Operand::kNeedsScaling) {
      return blocks[of_reflectors][of_rows].load(lane, Side::kRightTransposed);
    } else {
      Block<T> block;
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const int c = 2 * of_reflectors + e / 4, pair = 4 * of_rows + e / 2 % 2 * 2;
        block.entry(e) = (&at(c, pair, 2 * lane.t + e % 2, lane.g / 2))[lane.g % 2];
      }
      return Operand::of(block);
    }
  }
};

// A panel's T in shared memory, padded with zeros.
template <typename T>
struct StagedTriangle {
  alignas(16) T columns[kPanel][kPanel + 4];

  // By the whole block.
  DEVICE void fetch(const T* triangle, int order) {
    if (order == kPanel) {
      fetch_by<16 / sizeof(T)>(triangle, kPanel);
    } else {
      fetch_by<1>(triangle, order);
    }
  }

  template <int ENTRIES>
  DEVICE void fetch_by(const T* triangle, int order) {
#pragma unroll 1
    for (unsigned e = ENTRIES * afresh(threadIdx.x); e < kPanel * kPanel;
         e += ENTRIES * blockDim.x) {
      const int i = e % kPanel, j = e / kPanel;
      copy_async<ENTRIES * sizeof(T)>(&columns[j][i], triangle + (j * order + i),
                                      i < order && j < order);
    }
  }

  // Of T', or of T itself.
  DEVICE Block<T> block(const Lane& lane, int row, int col, bool itself) const {
    Block<T> found;
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int i = kBlock * row + found.row(lane, e), j = kBlock * col + found.col(lane, e);
      found.entry(e) = columns[i][j];
      if (itself) found.entry(e) = columns[j][i];
    }
    return found;
  }
};
