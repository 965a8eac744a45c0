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
// In float, `probe.cuh` and `panel.cuh` can ask for `plain_products.cuh` in their place. A
// panel that `steep.cuh` has marked goes to `single_reflectors.cuh`. At `fast` neither
// happens, and a strip whose columns are small enough takes *rough* products, of one fp16 term.
//
// A strip too tall to stay on chip takes one panel in three launches: kProject, `sum_parts.cuh`,
// kSubtract.
#pragma once

#include "_linalg/qr/blocked/column_units.cuh"
#include "_linalg/qr/blocked/single_reflectors.cuh"

template <class Operand, int TILES, int GROUPS, bool ALIGNED>
struct QrUpdate {
  using T = typename Operand::Scalar;
  using Arguments = UpdateArguments<T>;
  // Rough operands, of one fp16 term, give way to these where they do not suit.
  using Accurate = typename Operand::Accurate;

  static constexpr int kWidth = 16 * TILES;
  // The tiles that share each read of V. Two in double would overflow the registers.
  static constexpr int kTogether = Traits<T>::kRegisters == 1 ? TILES : 1;
  static constexpr T kUnit = kUnitHeight<Operand>;
  using Columns = Strip<T, GROUPS, 2 * TILES, ALIGNED>;
  using Staged = StagedGroup<Operand, ALIGNED>;

  using Plain = PlainProducts<Operand, TILES, GROUPS, ALIGNED>;
  using Singly = SingleReflectors<QrUpdate, Operand, TILES, GROUPS>;
  using Units = ColumnUnits<QrUpdate, Operand, TILES, GROUPS>;
  using W = Projections<T, TILES>;

  using Shared = UpdateShared<Accurate, TILES>;

  struct OfWarp {
    Staged v[GROUPS];
    W w;
  };

  const Arguments& args;
  const Lane& lane;
  const int64 matrix;
  const int first_col;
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

  DEVICE void await(const StoredPanel<T>& panel) const {
    wait_for_copies(0);
    __syncwarp();
    if (const int slot = c.slot_of(panel.index); slot >= 0) own.v[slot].make_unit_lower(lane);
  }

  // A loop that is rolled keeps the code in the instruction cache.
  DEVICE void prepare(const StoredPanel<T>& panel) const {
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
        own.w.at(first + i / 4, i % 4, lane.index) = {{sums[0], sums[1], sums[2], sums[3]}};
      }
    }
  }

  // Leaves in the block's `w` the sum of all the strip's warps', over the first `runs`.
  DEVICE void add_up_warps(UpdatePass pass, int runs, int round) const {
    const auto of_block = [&](int i) {
      return sum_of<T>(lane.warps,
                       [i](int warp) { return dynamic_shared<OfWarp>()[warp].w.runs[i]; });
    };
    __syncthreads();
    if (pass == UpdatePass::kWhole && args.parts > 1) {
      shared.cluster.add(args.parts, round, runs, of_block, shared.w.runs);
    } else {
      W* const scratch = reinterpret_cast<W*>(address_in(args.problem.table->scratch));
#pragma unroll 1
      for (int i = threadIdx.x; i < runs; i += blockDim.x) {
        if (pass == UpdatePass::kSubtract) {
          shared.w.runs[i] = scratch[blockIdx.x - blockIdx.x % unsigned(args.parts)].runs[i];
        } else if (pass == UpdatePass::kProject) {
          scratch[blockIdx.x].runs[i] = of_block(i);
        } else {
          shared.w.runs[i] = of_block(i);
        }
      }
    }
    __syncthreads();
  }

  DEVICE Stored<Operand>& y_of(int tile, int half) const {
    return reinterpret_cast<Stored<Operand>&>(shared.y[tile][half]);
  }

  DEVICE void multiply_by_t() const {
    const int tile = lane.warp / 2;
    Accurate left[2], right[2];
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      Fragment<T> w;
#pragma unroll
      for (int e = 0; e < 8; ++e)
        w.entry(e) = shared.w.at(tile, 2 * k + e / 4, lane.index).at[e % 4];
      left[k] = Accurate::of(w);
      right[k] =
          Accurate::of(shared.triangle.fragment(lane, lane.warp % 2, k, args.forms_q).times(kUnit));
    }
    Fragment<T> y = {};
    add_fragment_products(y, left, right, -1 / kUnit);
    y_of(tile, lane.warp % 2).store(lane, Operand::of(y));
  }

  DEVICE void subtract(const StoredPanel<T>& panel, const StoredPanel<T>& next) const {
#pragma unroll
    for (int first = 0; first < TILES; first += kTogether) {
      Operand y[kTogether][2];
#pragma unroll
      for (int i = 0; i < 2 * kTogether; ++i) {
        y[i / 2][i % 2] = y_of(first + i / 2, i % 2).load(lane, Side::kLeft);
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

  DEVICE void apply(int round, const StoredPanel<T>& panel, const StoredPanel<T>& next) const {
    // No block of a strip that is too tall sees whole columns, so those are never scaled.
    const UpdatePass pass = Operand::kNeedsScaling ? UpdatePass::kWhole : args.kind;
    await(panel);
    prepare(panel);
    if (pass != UpdatePass::kSubtract) project(panel);
    add_up_warps(pass, W::kRuns, round);
    if (pass == UpdatePass::kProject) return;
    if (lane.warp < 2 * TILES) multiply_by_t();
    __syncthreads();
    subtract(panel, next);
  }

  // `rounds` counts the sums over the cluster. A T of zeros, as a triangular matrix has, needs
  // none.
  DEVICE void multiply_plainly(int& rounds, const StoredPanel<T>& panel) const {
    Plain plain{lane, c, own.v, panel};
    bool changes = __any_sync(kAllLanes, shared.triangle.columns[lane.index][lane.index] != 0);
    if (changes) {
      plain.find_nonzero_slots();
      if (args.kind != UpdatePass::kSubtract) plain.project(own.w);
      add_up_warps(args.kind, W::kRuns, rounds++);
      changes = args.kind != UpdatePass::kProject && plain.has_nonzero(shared.w);
    }
    if (changes) plain.multiply_by_t(shared.triangle, args.forms_q, shared.w, shared.plain_y);
    __syncthreads();
#pragma unroll
    for (int slot = 0; slot < GROUPS; ++slot) {
      if (changes) plain.subtract_from(slot, shared.plain_y);
    }
  }

  // Without the tensor cores. In double, only a steep panel comes here.
  DEVICE void apply_plainly(int& rounds, bool is_steep, const StoredPanel<T>& panel,
                            const StoredPanel<T>& next) const {
    await(panel);
    __syncthreads();
    if (is_steep) {
      Singly{*this}.apply(rounds, panel);
    } else if constexpr (Traits<T>::kIsSingle) {
      multiply_plainly(rounds, panel);
    }
    __syncwarp();
#pragma unroll 1
    for (int slot = 0; slot < GROUPS; ++slot) fetch(next, slot);
  }

  DEVICE bool is_steep(int turn) const {
    return args.kind == UpdatePass::kWhole && args.problem.is_steep(matrix, panel_of(turn).index);
  }

  DEVICE int turns() const {
    // Panels to the right of a strip of the identity leave it as it is.
    const int reach =
        args.source == UpdateSource::kIdentity ? first_col / kPanel + 1 : args.end_panel;
    return smaller(args.end_panel, reach) - args.first_panel;
  }

  // Q takes its panels last one first. Past the last turn, a panel has no rows.
  DEVICE StoredPanel<T> panel_of(int turn) const {
    const int index = args.first_panel + (args.forms_q ? turns() - 1 - turn : turn);
    StoredPanel<T> panel(args.problem, args.problem.factors(matrix), index);
    if (turn >= turns()) panel.rows = 0;
    return panel;
  }

  DEVICE T* target() const {
    const auto* const table = args.problem.table;
    T* const targets = address_in(args.forms_q ? table->q : table->factors);
    return targets + matrix * args.problem.m * args.target_cols;
  }

  DEVICE void load() const {
    if (args.source == UpdateSource::kTarget) {
      c.load(target());
    } else if (args.source == UpdateSource::kInput) {
      const T* const input = address_in(args.problem.table->input);
      c.load_strided(input + args.layout.offset(matrix), args.layout);
    } else {
      c.set_to_identity();
    }
  }

  DEVICE void fetch_first() const {
#pragma unroll(GROUPS > 2 ? 1 : GROUPS)
    for (int slot = 0; slot < GROUPS; ++slot) fetch(panel_of(0), slot);
  }

  DEVICE void store() const {
    if (args.kind != UpdatePass::kProject) c.store(target());
  }

  DEVICE void take_panels() const {
    T units[2 * TILES];
    if constexpr (Operand::kNeedsScaling) {
      const bool suits = Units{*this}.find(units);
      Units{*this}.scale([&](int col) { return inverse_binade(units[col]); });
      if constexpr (!Operand::kIsAccurate) {
        if (!suits)
          return QrUpdate<Accurate, TILES, GROUPS, ALIGNED>{args, lane, matrix, first_col, c}
              .finish(units);
      }
    }
    finish(units);
  }

  DEVICE void finish(const T (&units)[2 * TILES]) const {
    int rounds = Operand::kNeedsScaling && !args.forms_q;
#pragma unroll 1
    for (int turn = 0; turn < turns(); ++turn) {
      if (!Operand::kNeedsScaling && is_steep(turn)) {
        apply_plainly(rounds, true, panel_of(turn), panel_of(turn + 1));
      } else {
        apply(rounds++, panel_of(turn), panel_of(turn + 1));
      }
    }
    let_next_kernel_start();
    if constexpr (Operand::kNeedsScaling) Units{*this}.scale([&](int col) { return units[col]; });
  }

  // Calls visit(the update of this block's strip).
  template <class Visit>
  DEVICE static void with_own_strip(const Arguments& args, Visit visit) {
    const Lane lane;
    const unsigned parts = args.parts, strips = args.strips;
    const unsigned item = args.first_item + blockIdx.x / parts;
    // Later strips of Q take more panels, so they start first.
    const int left = args.first_col + (strips - 1 - item % strips) * kWidth;
    Columns c(lane, args.problem.m, args.target_cols, args.first_panel, left, blockIdx.x % parts,
              parts);
    visit(QrUpdate{args, lane, item / strips, left, c});
  }

  // Goes on from the target, with the first panel on its way. Inlined, this would make the kernel a
  // sixth slower on the tensor cores too.
  __attribute__((noinline)) static void run_plainly(const Arguments& args) {
    with_own_strip(args, [](const QrUpdate& update) {
      __syncthreads();  // columns past the last are read from what other lanes stored
      update.c.load(update.target());
      int rounds = 0;
#pragma unroll 1
      for (int turn = 0; turn < update.turns(); ++turn) {
        update.apply_plainly(rounds, update.is_steep(turn), update.panel_of(turn),
                             update.panel_of(turn + 1));
      }
      let_next_kernel_start();
      update.store();
    });
  }

  DEVICE static void run(const Arguments& args) {
    constexpr bool kMayBePlain = Operand::kNeedsScaling && Operand::kIsAccurate;
    with_own_strip(args, [&](const QrUpdate& update) {
      if (args.problem.skips(update.matrix)) return;
      const bool is_in_cluster = args.kind == UpdatePass::kWhole && args.parts > 1;
      if (is_in_cluster && update.turns() > 0) update.shared.cluster.open();
      wait_for_previous_kernel();
      // The strip is loaded on the chance, so that most matrices never wait for their verdict.
      const int first_plain = args.is_plain ? -1 : args.problem.first_plain(update.matrix);
      const bool is_in_place = args.source == UpdateSource::kTarget;
      if (!(kMayBePlain && args.is_plain && is_in_place)) update.load();
      update.fetch_first();
      const bool is_plain = kMayBePlain && afresh(first_plain) < args.end_panel;
      if (!is_plain) update.take_panels();
      if (!is_plain || !is_in_place) update.store();
      if constexpr (kMayBePlain) {
        if (is_plain && update.turns() > 0) run_plainly(args);
      }
    });
  }
};
