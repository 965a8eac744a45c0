// C <- (I - V T' V') C for each of a sequence of panels, as LAPACK's larfb: the update of the
// trailing matrix. With T for T', and the last panel first, it forms Q or applies it (orgqr,
// ormqr).
//
// A strip C of 16 * TILES columns stays in the registers of a block or a cluster from the first
// panel to the last; each warp fetches its rows of the next panel as it finishes with those of this
// one. For each panel, on the tensor cores:
//   W = V'C     each warp over its own rows, then summed over the warps
//   Y = -T'W    by two warps a tile
//   C += V Y    each warp over its own rows
// All three are computed transposed, so that C and each result feed the next product as they lie.
//
// A strip too tall for that takes one panel in three launches: kProject, `sum_parts.cuh`,
// kSubtract.
#pragma once

#include "_linalg/qr/blocked/cluster_sum.cuh"
#include "_linalg/qr/blocked/stage.cuh"

// `update.py` has the same.
enum class UpdateSource : int64 { kTarget, kInput, kIdentity };
enum class UpdatePass : int64 { kWhole, kProject, kSubtract };

template <class Operand, int TILES, int GROUPS, bool ALIGNED>
struct QrUpdate {
  using T = typename Operand::Scalar;

  struct Arguments {
    QrProblem<T> problem;
    int64 first_panel, end_panel;
    int64 forms_q;  // the target is Q, not the factors
    int64 target_cols, first_col, strips;
    int64 first_item, parts;  // an item is one strip of one matrix
    UpdateSource source;
    UpdatePass kind;
    Layout layout;
  };

  static constexpr int kWidth = 16 * TILES;
  // The tiles that share each read of V. Two in double would overflow the registers.
  static constexpr int kTogether = Traits<T>::kRegisters == 1 ? TILES : 1;
  static constexpr T kUnit = kUnitHeight<Operand>;
  using Columns = Strip<T, GROUPS, 2 * TILES, ALIGNED>;
  using Staged = StagedGroup<Operand, ALIGNED>;

  // W' as accumulators: for each tile of 16 columns of C and of 8 reflectors, and each lane.
  static constexpr int kRuns = TILES * 4 * kWarpSize;
  struct Small {
    Run<T> runs[kRuns];

    DEVICE Run<T>& at(int tile, int eighth, const Lane& lane) {
      return runs[(tile * 4 + eighth) * kWarpSize + lane.index];
    }
  };

  struct Shared {
    ClusterSum<T, kRuns> cluster;
    Small w;
    StagedTriangle<T> triangle;
    Stored<Operand> y[TILES][2];
  };

  struct OfWarp {
    Staged v[GROUPS];
    Small w;
  };

  const Arguments& args;
  const Lane& lane;
  const int64 matrix;
  Columns& c;
  Shared& shared = static_shared<Shared>();
  OfWarp& own = dynamic_shared<OfWarp>()[lane.warp];

  DEVICE void fetch(const StoredPanel<T>& panel, int slot) const {
    if (panel.reaches(c.group(slot))) own.v[slot].fetch(lane, panel, c.group(slot));
    if (slot == GROUPS - 1 && panel.rows > 0) {
      shared.triangle.fetch(args.problem.triangle(matrix, panel.index),
                            args.problem.triangle_order());
    }
    if (slot == GROUPS - 1) end_batch_of_copies();
  }

  DEVICE Fragment<T> fragment(int slot, int tile, int half) const {
    return fragment_of(c.runs[slot][2 * tile][half], c.runs[slot][2 * tile + 1][half]);
  }

  // A loop that is rolled keeps the code in the instruction cache.
  DEVICE void prepare(const StoredPanel<T>& panel) const {
    wait_for_copies(0);
    __syncwarp();
    if (const int slot = c.slot_of(panel.index); slot >= 0) own.v[slot].make_unit_lower(lane);
#pragma unroll 1
    for (int slot = 0; slot < GROUPS; ++slot) {
      if (panel.reaches(c.group(slot))) own.v[slot].prepare(lane);
    }
  }

  DEVICE void project(const StoredPanel<T>& panel) const {
#pragma unroll
    for (int first = 0; first < TILES; first += kTogether) {
      Fragment<T> w[kTogether][2] = {};
#pragma unroll
      for (int slot = 0; slot < GROUPS; ++slot) {
        if (!panel.reaches(c.group(slot))) continue;
        Operand left[kTogether][2];
#pragma unroll
        for (int i = 0; i < 2 * kTogether; ++i) {
          left[i / 2][i % 2] = Operand::of(fragment(slot, first + i / 2, i % 2));
        }
#pragma unroll
        for (int half = 0; half < 2; ++half) {
          const Operand v[2] = {own.v[slot].operand(lane, half, 0),
                                own.v[slot].operand(lane, half, 1)};
#pragma unroll
          for (int i = 0; i < kTogether; ++i)
            add_fragment_products(w[i][half], left[i], v, 1 / kUnit);
        }
      }
#pragma unroll
      for (int i = 0; i < 4 * kTogether; ++i) {
        const T(&sums)[4] = w[i / 4][i / 2 % 2].at[i % 2];
        own.w.at(first + i / 4, i % 4, lane) = {{sums[0], sums[1], sums[2], sums[3]}};
      }
    }
  }

  // Leaves in the block's `w` the sum of all the strip's warps', over the first `runs`.
  DEVICE void add_up_warps(int runs, int round) const {
    const auto of_block = [&](int i) {
      return sum_of<T>(lane.warps,
                       [i](int warp) { return dynamic_shared<OfWarp>()[warp].w.runs[i]; });
    };
    __syncthreads();
    if (pass() == UpdatePass::kWhole && args.parts > 1) {
      shared.cluster.add(args.parts, round, runs, of_block, shared.w.runs);
    } else {
      Small* const scratch = reinterpret_cast<Small*>(address_in(args.problem.table->scratch));
#pragma unroll 1
      for (int i = threadIdx.x; i < runs; i += blockDim.x) {
        if (pass() == UpdatePass::kSubtract) {
          shared.w.runs[i] = scratch[blockIdx.x - blockIdx.x % unsigned(args.parts)].runs[i];
        } else if (pass() == UpdatePass::kProject) {
          scratch[blockIdx.x].runs[i] = of_block(i);
        } else {
          shared.w.runs[i] = of_block(i);
        }
      }
    }
    __syncthreads();
  }

  // No block of a strip that is too tall sees whole columns, so those cannot be scaled.
  DEVICE UpdatePass pass() const { return Operand::kNeedsScaling ? UpdatePass::kWhole : args.kind; }

  DEVICE void multiply_by_t() const {
    const int tile = lane.warp / 2;
    Operand left[2], right[2];
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      Fragment<T> w;
#pragma unroll
      for (int e = 0; e < 8; ++e) w.entry(e) = shared.w.at(tile, 2 * k + e / 4, lane).at[e % 4];
      left[k] = Operand::of(w);
      right[k] =
          Operand::of(shared.triangle.fragment(lane, lane.warp % 2, k, args.forms_q).times(kUnit));
    }
    Fragment<T> y = {};
    add_fragment_products(y, left, right, -1 / kUnit);
    shared.y[tile][lane.warp % 2].store(lane, Operand::of(y));
  }

  DEVICE void subtract(const StoredPanel<T>& panel, const StoredPanel<T>& next) const {
#pragma unroll
    for (int first = 0; first < TILES; first += kTogether) {
      Operand y[kTogether][2];
#pragma unroll
      for (int i = 0; i < 2 * kTogether; ++i) {
        y[i / 2][i % 2] = shared.y[first + i / 2][i % 2].load(lane, Side::kLeft);
      }
#pragma unroll
      for (int slot = 0; slot < GROUPS; ++slot) {
        if (panel.reaches(c.group(slot))) subtract_from(slot, first, y);
        __syncwarp();
        if (first + kTogether == TILES) fetch(next, slot);
      }
    }
  }

  DEVICE void subtract_from(int slot, int first, const Operand (&y)[kTogether][2]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Operand v[2] = {own.v[slot].transposed(lane, 0, half),
                            own.v[slot].transposed(lane, 1, half)};
#pragma unroll
      for (int tile = first; tile < first + kTogether; ++tile) {
        Fragment<T> sum = fragment(slot, tile, half);
        add_fragment_products(sum, y[tile - first], v, 1 / kUnit);
        c.runs[slot][2 * tile][half] = run_of(sum, 0);
        c.runs[slot][2 * tile + 1][half] = run_of(sum, 1);
      }
    }
  }

  DEVICE void apply(int turn, const StoredPanel<T>& panel, const StoredPanel<T>& next) const {
    prepare(panel);
    if (pass() != UpdatePass::kSubtract) project(panel);
    add_up_warps(kRuns, turn + (Operand::kNeedsScaling && !args.forms_q));
    if (pass() == UpdatePass::kProject) return;
    if (lane.warp < 2 * TILES) multiply_by_t();
    __syncthreads();
    subtract(panel, next);
  }

  // For each of the lane's columns, the power of two that brings its 1-norm near `kUnit`.
  // Reflections keep the 2-norm, which is no larger, so no operand can then overflow.
  DEVICE void find_units(T (&units)[2 * TILES]) const {
    if (!args.forms_q) {
      const Team<4, 1, kWarpSize> quad;
#pragma unroll
      for (int col = 0; col < 2 * TILES; ++col) {
        T sum = 0;
#pragma unroll
        for (int i = 0; i < 8 * GROUPS; ++i) sum += fabs(c.runs[i / 8][col][i / 4 % 2].at[i % 4]);
        own.w.at(0, 0, lane).at[col] = quad.column_sum(sum);
      }
      add_up_warps(kWarpSize, 0);
    }
#pragma unroll
    for (int col = 0; col < 2 * TILES; ++col) {
      const T norm = args.forms_q ? T(1) : shared.w.at(0, 0, lane).at[col];
      units[col] = binade(fmin(norm, Traits<T>::kLargest) * (2 / kUnit));
    }
  }

  template <class Factor>
  DEVICE void scale(Factor factor) const {
#pragma unroll
    for (int i = 0; i < 16 * GROUPS * TILES; ++i) {
      const int col = i / 8 % (2 * TILES);
      c.runs[i / (16 * TILES)][col][i / 4 % 2].at[i % 4] *= factor(col);
    }
  }

  DEVICE static void run(const Arguments& args) {
    const QrProblem<T>& problem = args.problem;
    const Lane lane;
    const unsigned parts = args.parts, strips = args.strips;
    const unsigned item = args.first_item + blockIdx.x / parts;
    const int64 matrix = item / strips;
    // Later strips of Q take more panels, so they start first.
    const int left = args.first_col + (strips - 1 - item % strips) * kWidth;
    Columns c(lane, problem.m, args.target_cols, args.first_panel, left, blockIdx.x % parts, parts);
    const QrUpdate update{args, lane, matrix, c};

    // Q takes its panels last one first, and those right of a strip of the identity leave it as it
    // is.
    const int reach = args.source == UpdateSource::kIdentity ? left / kPanel + 1 : args.end_panel;
    const int first = args.first_panel, turns = smaller(args.end_panel, reach) - first;
    const T* const factors = problem.factors(matrix);
    const auto panel_of = [&](int turn) {
      StoredPanel<T> panel(problem, factors, first + (args.forms_q ? turns - 1 - turn : turn));
      if (turn >= turns) panel.rows = 0;
      return panel;
    };
    T* const targets = address_in(args.forms_q ? problem.table->q : problem.table->factors);
    T* const target = targets + matrix * problem.m * args.target_cols;
    const T* const input = address_in(problem.table->input);

    if (update.pass() == UpdatePass::kWhole && parts > 1 && turns > 0) update.shared.cluster.open();
    wait_for_previous_kernel();
    if (args.source == UpdateSource::kTarget) {
      c.load(target);
    } else if (args.source == UpdateSource::kInput) {
      c.load_strided(input + args.layout.offset(matrix), args.layout);
    } else {
      c.set_to_identity();
    }
#pragma unroll
    for (int slot = 0; slot < GROUPS; ++slot) update.fetch(panel_of(0), slot);

    T units[2 * TILES];
    if constexpr (Operand::kNeedsScaling) {
      update.find_units(units);
      update.scale([&](int col) { return inverse_binade(units[col]); });
    }
#pragma unroll 1
    for (int turn = 0; turn < turns; ++turn) {
      update.apply(turn, panel_of(turn), panel_of(turn + 1));
    }
    let_next_kernel_start();
    if constexpr (Operand::kNeedsScaling) update.scale([&](int col) { return units[col]; });
    if (update.pass() != UpdatePass::kProject) c.store(target);
  }
};
