// Copies the V and the T of a panel's I - V T V' to shared memory, and reads them as operands.
#pragma once

#include "_blas/operand.cuh"
#include "_linalg/qr/blocked/strip.cuh"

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

// One group of 32 rows of the 32 reflectors, in shared memory. Each lane reads the runs that it
// would have in a strip, for the first product. The second needs the transpose.
template <class Operand, bool ALIGNED>
struct StagedGroup {
  using T = typename Operand::Scalar;
  static constexpr int kPerAccess = 16 / sizeof(T);

  union {
    // By eighth of the reflectors, and half of the rows.
    alignas(16) T entries[4][2][8 * kFragment];
    // What replaces them when they must be split: by half of the reflectors, and half of the rows.
    Stored<Operand> fragments[2][2];
  };

  // Row i of a half, in reflector g + 8 c. Where both products read these very entries, a swizzle
  // spreads that over the banks.
  DEVICE T& in_half(int c, int half, int g, int i) {
    const int swizzle = Operand::kNeedsScaling ? 0 : Traits<T>::kRegisters > 1 ? g : g & 6;
    return entries[c][half][(g * kFragment + i) ^ swizzle * kPerAccess];
  }

  // Entry i of the eight that lane 4 g + t has of that reflector.
  DEVICE T& at(int c, int i, int g, int t) { return in_half(c, i / 4, g, 4 * t + i % 4); }

  // What lies outside the panel becomes zero. The lanes of a quad copy adjacent entries to adjacent
  // places: a sector of memory that is split between two copies is read twice.
  DEVICE void fetch(const Lane& lane, const StoredPanel<T>& panel, int group) {
    constexpr int kAtOnce = ALIGNED ? kPerAccess : 1, kInARow = ALIGNED ? kPerAccess : 4;
    const int first = kInARow * lane.t, row = afresh(group) * kGroupRows + first;
    const T* from = panel.columns + int64(lane.g) * panel.rows + row;
#pragma unroll(ALIGNED ? 4 : 1)
    for (int c = 0; c < 4; ++c, from += int64(8) * panel.rows) {
      const int left = lane.g + 8 * c < panel.count ? panel.rows - row : 0;
#pragma unroll
      for (int i = 0; i < 8; i += kAtOnce) {
        const int down = i / kInARow * 4 * kInARow + i % kInARow;
        T& to = in_half(c, down / kFragment, lane.g, first + down % kFragment);
        copy_async<kAtOnce * sizeof(T)>(&to, from + down, down < left);
      }
    }
  }

  // For the panel's top group, which holds R over the reflectors.
  DEVICE void make_unit_lower(const Lane& lane) {
#pragma unroll 1
    for (int c = 0; c < 4; ++c) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const int below = i / 4 * 16 + 4 * lane.t + i % 4 - (lane.g + 8 * c);
        if (below <= 0) at(c, i, lane.g, lane.t) = below == 0;
      }
    }
  }

  DEVICE Fragment<T> fetched(const Lane& lane, int of_reflectors, int of_rows) {
    Run<T> runs[2];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      runs[i / 4].at[i % 4] = at(2 * of_reflectors + i / 4, 4 * of_rows + i % 4, lane.g, lane.t);
    }
    return fragment_of(runs[0], runs[1]);
  }

  // Comes between the fetch and the products.
  DEVICE void prepare(const Lane& lane) {
    if constexpr (Operand::kNeedsScaling) {
      Fragment<T> own[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) own[i] = fetched(lane, i / 2, i % 2);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        fragments[i / 2][i % 2].store(lane, Operand::of(own[i].times(kUnitHeight<Operand>)));
      }
    }
    __syncwarp();
  }

  // A fragment of V'.
  DEVICE Operand operand(const Lane& lane, int of_reflectors, int of_rows) {
    if constexpr (Operand::kNeedsScaling) {
      return fragments[of_reflectors][of_rows].load(lane, Side::kRight);
    } else {
      return Operand::of(fetched(lane, of_reflectors, of_rows));
    }
  }

  DEVICE Operand transposed(const Lane& lane, int of_reflectors, int of_rows) {
    if constexpr (Operand::kNeedsScaling) {
      return fragments[of_reflectors][of_rows].load(lane, Side::kRightTransposed);
    } else {
      Fragment<T> fragment;
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const int c = 2 * of_reflectors + e / 4, pair = 4 * of_rows + e / 2 % 2 * 2;
        fragment.entry(e) = (&at(c, pair, 2 * lane.t + e % 2, lane.g / 2))[lane.g % 2];
      }
      return Operand::of(fragment);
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
  DEVICE Fragment<T> fragment(const Lane& lane, int row, int col, bool itself) const {
    Fragment<T> found;
#pragma unroll
    for (int e = 0; e < 8; ++e) {
      const int i = kFragment * row + found.row(lane, e), j = kFragment * col + found.col(lane, e);
      found.entry(e) = columns[i][j];
      if (itself) found.entry(e) = columns[j][i];
    }
    return found;
  }
};

// W = V'C for a strip of 16 * TILES columns, transposed and as accumulators lie.
template <typename T, int TILES>
struct Projections {
  static constexpr int kRuns = TILES * 4 * kWarpSize;
  Run<T> runs[kRuns];

  // Lane 4 g + t has reflectors 2 t and 2 t + 1 of an eighth, in columns g and g + 8 of a tile.
  DEVICE Run<T>& at(int tile, int eighth, int lane) {
    return runs[(tile * 4 + eighth) * kWarpSize + lane];
  }
};
