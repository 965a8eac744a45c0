// Adds to a tile the product of two rows of finished tiles (the BLAS's xGEMM). Each warp has 16
// whole rows of the tile in its registers. Operands pass through a ring of stages in shared memory,
// which the warps take turns to fill. No barrier keeps them in step, so that some multiply while
// others add.
//
// On Hopper, four warps of a large tile multiply as one warpgroup, which reads B where it lies.
#pragma once

#include "_blas/operand.cuh"

// The tensor cores sum a run of columns from zero. Equal runs that were added to a large total
// would all be rounded the same way, so they go to `recent`, which is kept small. A LEAN
// block has no registers for that, and is given only short rows.
template <class Operand, int FRAGMENTS, bool LEAN>
struct RowSums {
  static constexpr bool kHasRecent = Operand::kIsAccurate && !LEAN;
  using T = typename Operand::Scalar;
  using Row = Fragment<T>[FRAGMENTS];
  // In double, adding a run holds up the tensor cores. They sum a short group in `recent` instead.
  static constexpr bool kSumsInPlace = kHasRecent && !Traits<T>::kIsSingle;
  static constexpr int kGroup = kSumsInPlace ? 2 : 8;

  Row totals, recent = {};

  DEVICE Row& open() { return kHasRecent ? recent : totals; }

  // The first runs take most of a kernel matrix away, so their groups are shorter.
  DEVICE void after_run(int runs) {
    if (runs % kGroup != 0 && (runs & (runs - 1)) != 0) return;
#pragma unroll
    for (int i = 0; i < 8 * FRAGMENTS; ++i) {
      T &total = totals[i / 8].entry(i % 8), &rest = recent[i / 8].entry(i % 8);
      const T sum = total + rest;
      rest -= sum - total;  // what the rounding left out
      total = sum;
    }
  }

  DEVICE Row& closed() {
#pragma unroll
    for (int i = 0; i < 8 * FRAGMENTS; ++i) {
      if (kHasRecent) totals[i / 8].entry(i % 8) += recent[i / 8].entry(i % 8);
    }
    return totals;
  }
};

template <class Operand, int TILE, int STAGES, bool LEAN>
struct RowProduct {
  static constexpr int kFragments = TILE / kFragment, kWarps = kFragments;
  static constexpr int kDepth = 64 / sizeof(Operand);  // the columns of fragments in a stage
  static constexpr int kRunsInTile = kFragments / kDepth;
  static constexpr bool kAsWarpgroups = kHasWarpgroups && TILE == 128 && Operand::kNeedsScaling;

  using Sums = RowSums<Operand, kFragments, LEAN>;
  using Columns = Stored<Operand>[kDepth][kFragments];

  struct Stage {
    Columns left, right;
  };
  struct Ring {
    Stage stages[STAGES];
  };
  struct Gates {
    Gate filled[STAGES], emptied[STAGES];
  };

  // A row of tiles, by columns of `rows` fragments. Only the left one can be short, and what lies
  // past it in a stage reaches no entry of the matrix.
  struct Rows {
    const Stored<Operand>*left, *right;
    int rows;
  };

  struct Turn {
    int stage = 0;
    unsigned round = 0;  // of the ring, since the kernel began

    DEVICE Turn moved(int by) const {
      const int rounds = by > 0 ? stage + by >= STAGES : -(stage + by < 0);
      return {stage + by - rounds * STAGES, round + rounds};
    }
  };

  const Lane& lane;
  Ring& ring;
  Gates& gates = held(static_shared<Gates>());
  Turn turn;  // of the next run

  // A barrier must follow.
  DEVICE void open_gates() {
    if (threadIdx.x >= STAGES) return;
    gates.filled[threadIdx.x].open(1);
    gates.emptied[threadIdx.x].open(kWarps);
  }

  // Takes the runs from `begin` to `end`, which are those of whole tiles. The ring must be free.
  DEVICE void add(Sums& sums, const Rows& rows, int begin, int end) {
    order_bulk_copies();
    for (int ahead = lane.warp; ahead < smaller(STAGES, end - begin); ahead += kWarps)
      fetch(rows, begin + ahead, (turn.stage + ahead) % STAGES);
    const Task task{rows, begin, end};
#pragma unroll 1
    for (int run = begin; run < end;) {
      if constexpr (kAsWarpgroups && Sums::kHasRecent) {
        add_tile_by_warpgroup(sums.open(), task, run);
        run += kRunsInTile;
      } else {
        Left left;
        const Columns& right = await(rows, turn, left);
        if constexpr (kAsWarpgroups) {
          add_by_warpgroup(sums.open(), left, right, [&] { refill(task, run); });
        } else {
          refill(task, run);
          add_by_warp(sums.open(), left, right);
          finish_loads_before_bulk_copies();  // a warpgroup has waited for the products of its own
        }
        end_turn();
        ++run;
      }
      if constexpr (Sums::kHasRecent) sums.after_run(run);
    }
  }

 private:
  using Row = typename Sums::Row;
  using Left = Operand[kDepth];

  struct Task {
    const Rows& rows;
    int begin, end;
  };

  // Loads the warp's own operands, and returns the others.
  DEVICE const Columns& await(const Rows& rows, Turn awaited, Left& left) const {
    const Stage& stage = ring.stages[awaited.stage];
    gates.filled[awaited.stage].wait(awaited.round);
#pragma unroll
    for (int k = 0; k < kDepth; ++k) left[k] = stage.left[k][lane.warp].load(lane, Side::kLeft);
    return rows.left == rows.right ? stage.left : stage.right;
  }

  DEVICE void end_turn() {
    gates.emptied[turn.stage].arrive();
    turn = turn.moved(1);
  }

  // One of the warps fills a stage that all have left, or soon will.
  DEVICE void refill(const Task& task, int run) {
    constexpr int kLag = STAGES > 4 ? 2 : 1;
    if (lane.warp != run % unsigned(kWarps)) return;
    if (run - kLag < task.begin || run - kLag + STAGES >= task.end) return;
    const Turn past = turn.moved(-kLag);
    gates.emptied[past.stage].wait(past.round);
    fetch(task.rows, run - kLag + STAGES, past.stage);
  }

  DEVICE void fetch(const Rows& rows, int run, int which) {
    Stage& stage = ring.stages[which];
    Gate& gate = gates.filled[which];
    const Stored<Operand>* const left = rows.left + run * kDepth * rows.rows;
    if (rows.rows == kFragments) {
      gate.bring(stage.left, left, sizeof(Columns));
    } else {
#pragma unroll 1
      for (int k = 0; k < kDepth; ++k)
        gate.bring(stage.left[k], left + k * rows.rows, rows.rows * sizeof(*left));
    }
    if (rows.left != rows.right)
      gate.bring(stage.right, rows.right + run * kDepth * kFragments, sizeof(Columns));
    gate.arrive();
  }

  DEVICE void add_by_warp(Row& sums, const Left& left, const Columns& columns) {
#pragma unroll
    for (int c = 0; c < kFragments; ++c) {
      Operand right[kDepth];
#pragma unroll
      for (int k = 0; k < kDepth; ++k) right[k] = columns[k][c].load(lane, Side::kRight);
      if constexpr (Sums::kSumsInPlace) {
#pragma unroll
        for (int half = 0; half < 2; ++half) Operand::add_half(sums[c].at[half], left, right, half);
      } else {
        add_fragment_products(sums[c], left, right);
      }
    }
  }

  // One half of each fragment's columns.
  using Half = float[kFragments][4];

  template <int PENDING>
  DEVICE static void end_half(Row& sums, Half& run, int half) {
    wait_for_products<PENDING>(run);
#pragma unroll
    for (int i = 0; i < 4 * kFragments; ++i) {
      float& sum = sums[i / 4].at[half][i % 4];
      sum = Operand::kIsAccurate ? sum + run[i / 4][i % 4] : run[i / 4][i % 4];
    }
  }

  // One half is always on its way while the other is added.
  DEVICE void add_tile_by_warpgroup(Row& sums, const Task& task, int first) {
    Half halves[2];
    Left lefts[2];
    const Columns& right = await(task.rows, turn, lefts[0]);
#pragma unroll
    for (int half = 0; half < 2; ++half) start_half_products(halves[half], lefts[0], right, half);
#pragma unroll
    for (int next = 1; next < kRunsInTile; ++next) {
      Left& left = lefts[next % 2];
      const Columns& right = await(task.rows, turn.moved(1), left);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        end_half<1>(sums, halves[half], half);
        start_half_products(halves[half], left, right, half);
      }
      refill(task, first + next - 1);
      end_turn();
    }
    refill(task, first + kRunsInTile - 1);
    end_half<1>(sums, halves[0], 0);
    end_half<0>(sums, halves[1], 1);
    end_turn();
  }

  // With two terms there are registers for one half at a time. With one, the tensor cores keep the
  // sums themselves, and the copies only rename registers.
  template <class Meanwhile>
  DEVICE static void add_by_warpgroup(Row& sums, const Left& left, const Columns& right,
                                      Meanwhile meanwhile) {
    if constexpr (Operand::kIsAccurate) {
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        Half run;
        start_half_products(run, left, right, half);
        end_half<0>(sums, run, half);
        if (half == 0) meanwhile();
      }
    } else {
      Half halves[2];
#pragma unroll
      for (int i = 0; i < 8 * kFragments; ++i)
        halves[i / 4 % 2][i / 8][i % 4] = sums[i / 8].entry(i % 8);
#pragma unroll
      for (int half = 0; half < 2; ++half) start_half_products(halves[half], left, right, half);
      meanwhile();
#pragma unroll
      for (int half = 0; half < 2; ++half) end_half<0>(sums, halves[half], half);
    }
  }
};
