// What the parts of `flow.cuh` share: the arguments, the packed panels, and a block's task.
#pragma once

#include "_linalg/qr/blocked/flow_top.cuh"

// The groups of rows that a warp holds, and the most blocks that share a strip.
constexpr int kFlowGroups = 4, kFlowParts = 4;

struct FlowArguments {
  QrProblem<float> problem;
  int64 batch;
  int64 panels;  // that it factors, each whole. Later strips only take these
  int64 parts, is_fast, most_growth, drops_noise;
  int64 packed_at;  // in the table's `spans`, in entries. The counters come first
  Layout layout;
};

// The fragments (0, 0), (1, 0) and (1, 1) of T'.
struct PackedTriangle {
  Stored<HalfOperand<2>> fragments[3];
  int is_zero;     // no column has a tail. The rest of the panel is then not packed
  int unused[31];  // to whole lines
};

// Every block of a cluster sends its sums to all. Rounds alternate between two places.
struct FlowMail {
  FlowSums of_part[2][kFlowParts];
  PackedGroup top_rows;
  alignas(8) float ticket[2];
  Mailbox for_sums[2], for_top_rows, for_ticket;

  // A pair of doubles is the most that one instruction sends.
  DEVICE static void send(Mailbox& mailbox, int peer, Run<float>& place, const Run<float>& run) {
    const auto pair = [&](int e) {
      return __hiloint2double(__float_as_int(run.at[e + 1]), __float_as_int(run.at[e]));
    };
    mailbox.send(peer, reinterpret_cast<double (&)[2]>(place), pair(0), pair(2));
  }
};

template <int WARPS>
struct FlowGates {
  // One for each stage, and for rough panels one for each half of all the stages.
  static constexpr int kOfWarp = kFlowGroups + 2;
  Gate of_warp[WARPS][kOfWarp], for_triangles[2];

  // A barrier must follow.
  DEVICE void open() {
    const int i = threadIdx.x;
    if (i < WARPS * kOfWarp) of_warp[i / kOfWarp][i % kOfWarp].open(1);
    if (i < 2) for_triangles[i].open(1);
    order_bulk_copies();
  }
};

template <int WARPS>
struct FlowShared {
  // A warp's groups of the input, then of each panel, and then of its own panel.
  PackedGroup stages[WARPS][kFlowGroups];
  PackedTriangle triangles[2];
  union {
    FlowSums of_warp[WARPS];
    FlowTop::Shared top;
  };
  FlowSums total;
  Stored<HalfOperand<2>> y[2][2];               // by tile of the strip, and half of the reflectors
  Run<float> for_detours[WARPS > 4 ? 192 : 1];  // which lie over all the above
  FlowGates<WARPS> gates;
  int ticket, finished, first_plain;
  FlowMail mail;  // last, so that a block by itself need not have it
};

// One strip of one matrix. Its rows are dealt to the warps as in `strip.cuh`, from row zero.
template <int WARPS, bool CLUSTERED, bool ALIGNED>
struct FlowTask {
  static constexpr int kWarps = WARPS;
  static constexpr bool kIsClustered = CLUSTERED, kIsAligned = ALIGNED;
  // In a counter, beside the number of finished panels: one of those must be applied plainly.
  static constexpr int kHasPlain = 1 << 20;
  using Shared = FlowShared<WARPS>;

  const FlowArguments& args;
  const int matrix, strip;
  const QrProblem<float>& problem = args.problem;
  const Lane lane;
  const int parts = CLUSTERED ? args.parts : 1, part = blockIdx.x % unsigned(parts);
  const int groups = ceil_div(problem.m, kGroupRows), first_group = part * WARPS + lane.warp;
  Shared& shared = *dynamic_shared<Shared>();
  // The lane's first entry in the factors, and the matrix's columns from there on.
  float* const corner =
      problem.factors(matrix) + (strip * kPanel + lane.g) * problem.m + 4 * lane.t;
  const int columns_left = problem.n - (strip * kPanel + lane.g);

  DEVICE int group(int slot) const { return first_group + slot * parts * WARPS; }
  DEVICE PackedGroup& stage(int slot) const { return shared.stages[lane.warp][slot]; }
  DEVICE bool has_rows(int slot, int panel) const {
    return panel <= group(slot) && group(slot) < groups;
  }

  // Calls visit(a constant slot) for the warp's groups that a panel reaches, from the bottom up.
  template <class Visit>
  DEVICE void for_each_slot(int panel, Visit visit) const {
#pragma unroll
    for (int slot = kFlowGroups - 1; slot >= 0; --slot) {
      if (group(slot) < panel) break;
      if (group(slot) < groups) visit(slot);
    }
  }

  // Stores get(which of the lane's columns, half of the rows) as a group of the factors.
  template <class Get>
  DEVICE void store(int group, Get get) const {
    const int m = problem.m, top = group * kGroupRows, rows = m - top - 4 * lane.t;
    float* to = corner + top;
#pragma unroll
    for (int col = 0; col < 4; ++col, to += 8 * m) {
      const int left = 8 * col < columns_left ? rows : 0;
      store_run<ALIGNED>(to, left, get(col, 0));
      store_run<ALIGNED>(to + 16, left - 16, get(col, 1));
    }
  }

  // The first counter deals the tickets. Each matrix then has one for each part.
  DEVICE static int* counters(const QrProblem<float>& problem, int matrix) {
    return reinterpret_cast<int*>(address_in(problem.table->spans)) + (matrix + 1) * kFlowParts;
  }

  // A packed panel is its T, in the place of a group, and then its groups.
  DEVICE int start_of(int panel) const { return panel * (groups + 1) - panel * (panel - 1) / 2; }
  DEVICE int packed_panels() const { return smaller(args.panels, ceil_div(problem.n, kPanel) - 1); }
  DEVICE PackedGroup* packed() const {
    float* const all = address_in(problem.table->spans) + args.packed_at;
    return reinterpret_cast<PackedGroup*>(all) + int64(matrix) * start_of(packed_panels());
  }

  struct Progress {
    int finished, first_plain;  // panels
  };

  // By the whole block: waits for more than so many panels. A barrier must lie between two calls.
  DEVICE Progress wait_for_more(int known) const {
    if (lane.warp == 0) {
      const int* const counter = counters(problem, matrix) + lane.index % unsigned(parts);
      int seen;
      while (((seen = load_acquire(counter)) & (kHasPlain - 1)) <= known)
        wait_for_change(counter, seen);
      const bool has_plain = __any_sync(kAllLanes, seen >= kHasPlain);
      int finished = seen & (kHasPlain - 1);
#pragma unroll
      for (int step = 1; step < (CLUSTERED ? kFlowParts : 1); step *= 2) {
        finished = smaller(finished, __shfl_xor_sync(kAllLanes, finished, step));
      }
      if (lane.index == 0) {
        shared.finished = finished;
        shared.first_plain = has_plain ? problem.first_plain(matrix) : finished;
      }
    }
    __syncthreads();
    return {shared.finished, shared.first_plain};
  }

  // By the whole block, once it has stored its share of its own panel.
  DEVICE void announce(bool has_plain) const {
    const int count = strip + 1 + (__syncthreads_or(has_plain) ? kHasPlain : 0);
    if (threadIdx.x == 0) raise_release(counters(problem, matrix) + part, count);
  }

  // After this, all the strip's threads can read what any of them wrote.
  DEVICE void sync() const { CLUSTERED ? cluster_sync() : __syncthreads(); }
};
