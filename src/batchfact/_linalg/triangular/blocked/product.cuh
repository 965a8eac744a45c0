// A symmetric X from the lower triangle of V D W', for square V and W with any strides. X has no
// gaps. If it is WEIGHTED, D is a diagonal of weights. Otherwise D is one factor, and V is an upper
// triangle with zeros below its diagonal: with W = V, that is LAPACK's xLAUUM.
//
// A block sums a tile of X's lower triangle, and stores it in both. It takes the columns from the
// last: small terms would be lost after the diagonal's large ones.
#pragma once

#include "_device/tile.cuh"
#include "_linalg/triangular/blocked/sums.cuh"

template <typename T, int SIDES_A_WARP, bool WEIGHTED, bool BY_ROWS, bool AS_WARPGROUP>
struct TimesTranspose {
  static constexpr int kWidth = kWarps * SIDES_A_WARP;
  using Sums = TileSums<T, SIDES_A_WARP, AS_WARPGROUP>;

  struct Arguments {
    const T *lefts, *rights, *weights;
    T* products;
    Layout of_lefts, of_rights;
    double factor;
  };

  struct Stage {
    Slab<T, kTile, BY_ROWS> rows;
    Slab<T, kWidth, BY_ROWS> sides;
    T weights[Slab<T, kTile, BY_ROWS>::kDepth];
  };
  static constexpr int kDepth = Slab<T, kTile, BY_ROWS>::kDepth;

  // A warp's part of the stage's sides.
  struct OwnSides {
    const Stage& stage;

    DEVICE Run<T> operand(const Lane& lane, int top, int left) const {
      Run<T> entries = stage.sides.operand(lane, lane.warp * SIDES_A_WARP + top, left);
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        if (WEIGHTED) entries.at[e] *= stage.weights[left + lane.t + e / 2 * 4];
      }
      return entries;
    }
  };

  template <class To>
  DEVICE static void fetch(To& slab, const T* matrix, const Layout& layout, int top, int column) {
    slab.template fetch<kThreads>(threadIdx.x,
                                  lines_from<BY_ROWS>(matrix, layout, layout.rows, top, column));
  }

  DEVICE static void store(const Lane& lane, Sums& sums, T factor, T* X, int n, int top, int left) {
    T *const lower = X + top + int64(left) * n, *const upper = X + left + int64(top) * n;
    Sums::for_pairs(lane, 0, Sums::kGroups, [&](int j, int row, int half, int group, int e) {
#pragma unroll
      for (int next = 0; next < 2; ++next) {
        const int i = row + next;
        const bool is_lower = left + j <= top + i && top + i < n;
        const T entry = factor * sums.sum(half, group, e + next);
        store_if(is_lower, lower + (i + j * n), entry);
        store_if(is_lower, upper + (j + i * n), entry);
      }
    });
  }

  DEVICE static void run(const Arguments& args) {
    const Lane lane;
    const int n = args.of_lefts.rows;
    const unsigned across = ceil_div(n, kWidth), down = ceil_div(n, kTile);
    const int left = blockIdx.x % across * kWidth, top = blockIdx.x / across % down * kTile;
    if (left > top) return;
    const int64 matrix = blockIdx.x / (across * down);
    const T* const V = args.lefts + args.of_lefts.offset(matrix);
    const T* const W = args.rights + args.of_rights.offset(matrix);
    Stage* const stages = dynamic_shared<Stage>();

    Sums sums = {};
    const int first = WEIGHTED ? 0 : top;
    const int turns = ceil_div(n - first, kDepth), own_left = left + lane.warp * SIDES_A_WARP;
#pragma unroll 1
    for (int turn = 1 - kStages; turn < turns; ++turn) {
      wait_for_copies(kStages - 2);
      __syncthreads();
      if (const int next = turn + kStages - 1; next < turns) {
        Stage& stage = stages[unsigned(next) % kStages];
        const int column = first + (turns - 1 - next) * kDepth;
        fetch(stage.rows, V, args.of_lefts, top, column);
        fetch(stage.sides, W, args.of_rights, left, column);
        if (const int k = column + threadIdx.x; WEIGHTED && threadIdx.x < kDepth) {
          copy_async<sizeof(T)>(&stage.weights[threadIdx.x], args.weights + matrix * n + k, k < n);
        }
      }
      end_batch_of_copies();
      const Stage& stage = stages[unsigned(turn) % kStages];
      if (turn < 0) continue;
      if ((turns - turn) % (kTile / kDepth) == 0) sums.end_tile();
      sums.add(lane, OwnSides{stage}, stage.rows, stages + kStages);
    }
    store(lane, sums, args.factor, args.products + matrix * n * n, n, top, own_left);
  }
};
