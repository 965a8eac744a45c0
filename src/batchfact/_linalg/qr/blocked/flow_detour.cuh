// What a task of `flow.cuh` does where fp16 or float falls short. It has stored its strip, and goes
// on from memory with the code of `update.cuh` and `panel.cuh`.
#pragma once

#include "_linalg/qr/blocked/flow_panel.cuh"
#include "_linalg/qr/blocked/panel.cuh"
#include "_linalg/qr/blocked/update.cuh"

template <class Task>
struct FlowDetour {
  static constexpr bool kIsAligned = Task::kIsAligned;
  using Update = QrUpdate<HalfOperand<2>, 2, kFlowGroups, kIsAligned>;
  using Gram = GramPanel<float, kIsAligned, Task::kWarps == 4>;
  using Householder = QrPanel<float, kFlowGroups, Task::kWarps, kIsAligned, false>;

  // These lie over the task's shared memory, and leave its last fields alone.
  struct Updating {
    typename Update::OfWarp of_warp[Task::kWarps];
    typename Update::Shared shared;
  };
  struct Factoring {
    union {
      typename Gram::Gram of_warp[Task::kWarps];
      typename TopRows<float>::Shared top;
      typename Householder::Shared of_householder;
    };
    typename Gram::Shared of_gram;
    TriangleSource<float> source;
    StagedTriangle<float> t;
  };
  static_assert(larger(sizeof(Updating), sizeof(Factoring)) <=
                sizeof(typename Task::Shared) - sizeof(FlowMail) - sizeof(FlowGates<Task::kWarps>) -
                    sizeof(Run<int>));

  __attribute__((noinline)) static void take_panels(const FlowArguments& args, int matrix,
                                                    int strip, int first) {
    const Task task{args, matrix, strip};
    const QrProblem<float>& problem = args.problem;
    UpdateArguments<float> of_update = {problem};
    of_update.parts = task.parts;
    typename Update::Columns c(task.lane, problem.m, problem.n, 0, strip * kPanel, task.part,
                               task.parts);
    const Update update{of_update,      task.lane, matrix,
                        strip * kPanel, c,         dynamic_shared<Updating>()->shared};
    float* const factors = problem.factors(matrix);
    __syncthreads();
    if (Task::kIsClustered) update.shared.cluster.open();
    c.load(factors);
    const int end = smaller(strip, args.panels);
    int rounds = 0, ready = 0;
#pragma unroll 1
    for (int index = first; index < end; ++index) {
      StoredPanel<float> panel(problem, factors, index), next(problem, factors, index + 1);
      if (index >= ready) {
        ready = smaller(task.wait_for_more(index).finished, end);
#pragma unroll
        for (int slot = 0; slot < kFlowGroups; ++slot) update.fetch(panel, slot);
      }
      if (next.index >= ready) next.rows = 0;
      update.apply_plainly(rounds, problem.is_steep(matrix, index), panel, next);
    }
    c.store(factors);
  }

  DEVICE static void clear_tails(const Task& task) {
    const int m = task.problem.m, first = task.strip * kPanel;
#pragma unroll 1
    for (int j = first + task.lane.warp; j < first + kPanel; j += Task::kWarps) {
      float* const column = task.problem.factors(task.matrix) + j * m;
#pragma unroll 1
      for (int i = j + 1 + task.part * kWarpSize + task.lane.index; i < m;
           i += task.parts * kWarpSize) {
        column[i] = 0;
      }
    }
  }

  __attribute__((noinline)) static void factor(const FlowArguments& args, int matrix, int panel,
                                               bool is_noise) {
    const Task task{args, matrix, panel};
    const QrProblem<float>& problem = args.problem;
    Factoring& shared = *dynamic_shared<Factoring>();
    const PanelArguments<float> of_panel = {problem, 0, panel, task.parts};
    task.sync();
    const Gram gram{of_panel, task.lane, matrix, task.part, shared.of_gram, shared.source, false};
    if (is_noise) {
      clear_tails(task);
      gram.keep();
    } else if (!gram.factor()) {
      Householder::factor(of_panel, matrix, false, shared.of_householder, shared.source);
    }
    const FlowPacker<Task> packer{task};
    if (!packer.is_wanted) return;
    task.sync();
    const bool is_plain = problem.first_plain(matrix) <= panel;
    const bool is_zero = !__any_sync(kAllLanes, problem.taus(matrix, panel)[task.lane.index] != 0);
    if (is_zero) {
      if (task.part == 0 && threadIdx.x == 0) packer.triangle().is_zero = true;
    } else if (!is_plain) {
      shared.t.fetch(problem.triangle(matrix, panel), kPanel);
      end_batch_of_copies();
#pragma unroll 1
      for (int slot = 0; slot < kFlowGroups; ++slot) {
        if (!task.has_rows(slot, panel)) continue;
        Strip<float, 1, 4, kIsAligned> v(task.lane, problem.m, problem.n, task.group(slot),
                                         panel * kPanel);
        v.load(problem.factors(matrix));
        if (v.group(0) == panel) v.set_above_tails(1);
        const auto of = [&](int tile, int half) {
          return fragment_of(v.runs[0][2 * tile][half], v.runs[0][2 * tile + 1][half]);
        };
        packer.pack(v.group(0), {{of(0, 0), of(0, 1)}, {of(1, 0), of(1, 1)}});
      }
      wait_for_copies(0);
      __syncthreads();
      packer.pack(shared.t);
    }
    task.announce(is_plain);
  }
};
