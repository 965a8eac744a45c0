// Factors the panel of a task of `flow.cuh` from its registers, as `gram_panel.cuh` does from
// memory but in float, with products of two fp16 terms:
//   A'A          which leaves A packed in shared memory
//   R, U and T   by `flow_top.cuh`, in every block alike
//   V = A / U    stored as the result, and packed for the later strips
// A panel whose columns are not nearly orthogonal is refused, and nothing is stored.
#pragma once

#include "_linalg/qr/blocked/carry.cuh"
#include "_linalg/qr/blocked/flow_strip.cuh"
#include "_linalg/qr/blocked/steep.cuh"

// Stores a task's own panel as the later strips read it.
template <class Task>
struct FlowPacker {
  using Operand = HalfOperand<2>;
  static constexpr float kUnit = kUnitHeight<Operand>;

  const Task& task;
  const Lane& lane = task.lane;
  PackedGroup* const packed = task.packed() + task.start_of(task.strip);
  const bool is_wanted = task.strip < task.packed_panels();

  // Of a triangle's transpose, in the order of `PackedTriangle`.
  DEVICE Fragment<float> fragment(const StagedTriangle<float>& triangle, int i) const {
    return triangle.fragment(lane, i > 0, i > 1, false).times(kUnit);
  }

  DEVICE PackedTriangle& triangle() const { return reinterpret_cast<PackedTriangle&>(*packed); }

  DEVICE void pack(const StagedTriangle<float>& t) const {
    if (!is_wanted || task.part > 0 || lane.warp >= 3) return;
    triangle().fragments[lane.warp].store(lane, Operand::of(fragment(t, lane.warp)));
    if (threadIdx.x == 0) triangle().is_zero = false;
  }

  // Of V transposed, by tile of 16 columns and half of the rows.
  DEVICE void pack(int group, const Fragment<float> (&v)[2][2]) const {
    if (!is_wanted) return;
    PackedGroup& to = packed[1 + group - task.strip];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      to.store(lane, i / 2, i % 2, Operand::of(v[i / 2][i % 2].times(kUnit)));
  }
};

template <class Task>
struct FlowPanel {
  using Operand = HalfOperand<2>;
  using Group = Fragment<float>[2][2];

  // A fragment of the inverse of U', and what meets the lifted term of A.
  struct Inverse {
    Operand whole;
    PackedGroup::Term lowered;
  };

  FlowStrip<Task>& a;
  const Task& task = a.task;
  const Lane& lane = task.lane;
  typename Task::Shared& shared = task.shared;
  const int panel = task.strip;

  DEVICE const FlowSums& find_gram() const {
    Fragment<float> gram[2][2] = {};
    // By way of the stages, so that the long loop can stay rolled.
    using Parked = Run<float>[8][kWarpSize];
    __syncwarp();
    task.for_each_slot(panel, [&](int slot) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const float (&own)[4] = a.c[slot][i / 4][i / 2 % 2].at[i % 2];
        reinterpret_cast<Parked&>(task.stage(slot))[i][lane.index] = {
            {own[0], own[1], own[2], own[3]}};
      }
    });
#pragma unroll 1
    for (int slot = kFlowGroups - 1; slot >= 0; --slot) {
      if (!task.has_rows(slot, panel)) continue;
      Group entries;
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const Run<float> own = reinterpret_cast<Parked&>(task.stage(slot))[i][lane.index];
#pragma unroll
        for (int e = 0; e < 4; ++e) entries[i / 4][i / 2 % 2].at[i % 2][e] = own.at[e];
      }
      __syncwarp();
      Operand split[2][2];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        split[i / 2][i % 2] = Operand::of(entries[i / 2][i % 2]);
        task.stage(slot).store_lifted(lane, i / 2, i % 2, entries[i / 2][i % 2]);
      }
#pragma unroll
      for (int i = 0; i < 3; ++i) {
        add_fragment_products(gram[i > 0][i > 1], split[i > 0], split[i > 1]);
      }
    }
    a.show(gram);
    if (Task::kIsClustered) send_top_rows();
    return a.add_up(FlowSums::kRuns);
  }

  DEVICE const PackedGroup& own_top_rows() const {
    return shared
        .stages[panel % unsigned(Task::kWarps)][panel / unsigned(Task::kWarps * task.parts)];
  }

  DEVICE void send_top_rows() const {
    FlowMail& mail = shared.mail;
    if (threadIdx.x == 0) mail.for_top_rows.expect(sizeof(PackedGroup));
    if (panel / Task::kWarps % task.parts != task.part) return;
    __syncthreads();
    const Run<float> own = reinterpret_cast<const Run<float>*>(&own_top_rows())[threadIdx.x];
#pragma unroll 1
    for (int peer = 0; peer < task.parts; ++peer) {
      mail.send(mail.for_top_rows, peer, reinterpret_cast<Run<float>*>(&mail.top_rows)[threadIdx.x],
                own);
    }
  }

  DEVICE const PackedGroup& top_rows() const {
    if (!Task::kIsClustered) return own_top_rows();
    shared.mail.for_top_rows.wait(0);
    return shared.mail.top_rows;
  }

  DEVICE void divide(Group& v, const PackedGroup& own, const Inverse (&inverse)[3]) const {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Operand right[2] = {own.load<2>(lane, 0, half, Side::kRightTransposed),
                                own.load<2>(lane, 1, half, Side::kRightTransposed)};
#pragma unroll
      for (int i = 0; i < 6; ++i) {
        const Inverse& left = inverse[i / 2];
        const unsigned* const b = right[i / 2 > 1].words + i % 2;
        float sums[4] = {}, (&found)[4] = v[i / 2 > 0][half].at[i % 2];
        Operand::add_term(sums, left.lowered.words, b + 4);
        Operand::add_term(sums, left.whole.words + 4, b);
        Operand::add_term(sums, left.whole.words, b);
#pragma unroll
        for (int e = 0; e < 4; ++e) found[e] = fma(sums[e], 1 / a.kUnit, found[e]);
      }
    }
  }

  // Four warps store eight columns each of R over V, and of T, and they pack V.
  DEVICE void store_top_rows(const FlowTop& top) const {
    const QrProblem<float>& problem = task.problem;
    const int eighth = lane.warp % 4, j = 8 * eighth + lane.g;
    const float unit = eighth < 2   ? eighth ? a.units[1] : a.units[0]
                       : eighth < 3 ? a.units[2]
                                    : a.units[3];
    const FlowPacker<Task> packer{task};
    float* const t = problem.triangle(task.matrix, panel) + j * kPanel + 4 * lane.t;
    float* const to = task.corner + 8 * eighth * int(problem.m) + panel * kPanel;
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int step = 4 * half + lane.t;
      const Run<float> v = top.run_of_v(step, j);
      store_run<Task::kIsAligned>(to + 16 * half, 4, top.with_r(v, step, j, unit));
      store_run<true>(t + 16 * half, 4,
                      reinterpret_cast<const Run<float>&>(top.shared.t.columns[j][4 * step]));
      const Operand operand = Operand::of(fragment_of(v, {}).times(a.kUnit));
#pragma unroll
      for (int i = 0; i < 8; i += 2) {
        auto& words = packer.packed[1].terms[i / 4][eighth / 2][half].words;
        if (packer.is_wanted) words[i % 4 + eighth % 2][lane.index] = operand.words[i];
      }
    }
    if (lane.t == 0) problem.taus(task.matrix, panel)[j] = top.shared.t.columns[j][j];
  }

  // Given the group under the top rows. Returns whether it has made the panel plain.
  DEVICE bool is_carried(const Group& v, const FlowTop& top) const {
    float squares = 0;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float entry = run_of(v[1][i / 4], 1).at[i % 4];
      squares = fma(entry, entry, squares);
    }
    squares = Team<4, 1, kWarpSize>().column_sum(squares);
    const float tau = top.shared.t.columns[kPanel - 1][kPanel - 1];
    const bool found =
        lane.index == kWarpSize - 1 && carries(task.problem.m - panel * kPanel, squares, tau);
    if (found) task.problem.make_plain_from(task.matrix, panel);
    return found;
  }

  // Whether a refused panel is only what the updates lost to fp16's underflow: of its entries, or
  // in a rough one of Y. That is all that stays of columns which repeat earlier ones.
  DEVICE bool is_noise(bool was_rough) const {
    constexpr float kLeast = 0x1p-24f;
    const float most = kLeast * kLeast * (was_rough ? a.kUnit * a.kUnit : task.problem.m);
    return !__any_sync(kAllLanes, !(shared.total.entry(lane.index, lane.index) <= most));
  }

  // Returns whether it has factored the panel.
  DEVICE bool factor() const {
    const FlowTop top{lane, shared.top, find_gram()};
    const QrProblem<float>& problem = task.problem;
    if (!top.factor(top_rows(), task.args.most_growth)) return false;
    const FlowPacker<Task> packer{task};
    Inverse inverse[3];
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      const Fragment<float> entries = packer.fragment(top.shared.inverse, i);
      inverse[i] = {Operand::of(entries),
                    PackedGroup::Term::of(entries.times(1 / PackedGroup::kLift))};
    }
    bool is_plain = false;
#pragma unroll 1
    for (int slot = 0; slot < kFlowGroups; ++slot) {
      if (!task.has_rows(slot, panel + 1)) continue;
      Group v = {};
      divide(v, task.stage(slot), inverse);
      packer.pack(task.group(slot), v);
      task.store(task.group(slot),
                 [&](int col, int half) { return run_of(v[col / 2][half], col % 2); });
      if (task.group(slot) == panel + 1 && !task.args.is_fast) is_plain = is_carried(v, top);
    }
    if (task.part == 0) {
      packer.pack(top.shared.t);
      if (lane.warp >= Task::kWarps - 4) store_top_rows(top);
      const auto of_first = [&](int j) { return top.v_at(lane.index, j); };
      if (lane.warp == 3) is_plain |= look_for_steep_rows(problem, task.matrix, panel, of_first);
    }
    task.announce(is_plain);
    return true;
  }
};
