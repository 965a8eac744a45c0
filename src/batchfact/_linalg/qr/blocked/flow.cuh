// Left-looking Householder QR in float, in one launch that reads and writes each entry once.
//
// A block or a cluster takes a ticket for one strip of 32 columns, and keeps it in registers. The
// strip takes each earlier panel of its matrix as soon as that is finished, and is then factored as
// a panel itself. Tickets go through the batch strip by strip. So with few matrices, later strips
// catch up behind the chain of panels, and with many, no strip waits.
#pragma once

#include "_linalg/qr/blocked/flow_detour.cuh"
#include "_linalg/qr/blocked/flow_input.cuh"

template <int WARPS, bool CLUSTERED, bool ALIGNED>
struct QrFlow {
  using Arguments = FlowArguments;
  using Task = FlowTask<WARPS, CLUSTERED, ALIGNED>;
  using Detour = FlowDetour<Task>;

  // `probe.cuh` relies on columns that are scaled anew this often.
  static constexpr int kPanelsOfTier = 8;

  DEVICE static int take_ticket(const Arguments& args) {
    auto& shared = *dynamic_shared<typename Task::Shared>();
    shared.gates.open();
    const auto next = [&] { return atomicAdd(Task::counters(args.problem, -1), 1); };
    if constexpr (CLUSTERED) {
      FlowMail& mail = shared.mail;
      if (threadIdx.x == 0) {
        mail.for_sums[0].open(), mail.for_sums[1].open(), mail.for_top_rows.open();
        mail.for_ticket.open(), mail.for_ticket.expect(sizeof(mail.ticket));
      }
      cluster_meet();
      wait_for_previous_kernel();
      if (threadIdx.x == 0 && blockIdx.x % unsigned(args.parts) == 0) {
        const float ticket = __int_as_float(next());
#pragma unroll 1
        for (int peer = 0; peer < args.parts; ++peer)
          mail.for_ticket.send(peer, mail.ticket, ticket, 0.0f);
      }
      mail.for_ticket.wait(0);
      return __shfl_sync(kAllLanes, __float_as_int(mail.ticket[0]), 0);
    } else {
      wait_for_previous_kernel();
      if (threadIdx.x == 0) shared.ticket = next();
      __syncthreads();
      return __shfl_sync(kAllLanes, shared.ticket, 0);
    }
  }

  DEVICE static void work(const Task& task) {
    const Arguments& args = task.args;
    const QrProblem<float>& problem = task.problem;
    const int end = smaller(task.strip, args.panels);
    const FlowInput<Task> input{task};
    input.fetch();
    const float rough_scale = args.is_fast ? problem.rough_scale(task.matrix) : 0;
    // Later strips learn the probe's verdict with the first panel.
    bool is_plain = task.strip == 0 && problem.first_plain(task.matrix) == 0;
    FlowFeed<Task> feed{task};
    feed.allow(task.wait_for_more(-1), end);
    FlowStrip<Task> c{task};
    input.read(c.c);
    int panel = 0;
#pragma unroll 1
    for (; !is_plain; ++panel) {
      // At `fast`, only the strip's own panel cares.
      if (panel == 0 ||
          (panel % kPanelsOfTier == 0 && (!args.is_fast || panel + kPanelsOfTier > end))) {
        const float squares = c.rescale(panel, panel == 0 ? rough_scale : 0);
        if (panel == 0 && args.is_fast) feed.first_rough = first_rough(problem, squares);
      }
      if (panel == end) break;
      if (panel == feed.ready) {
        const auto progress = task.wait_for_more(panel);
        if ((is_plain = progress.first_plain <= panel)) break;
        feed.allow(progress, end);
      }
      feed.top_up(panel);
      if (feed.await_triangle(panel).is_zero) {
        feed.drop(panel);
      } else {
        feed.is_rough(panel) ? c.template take<1>(panel, feed) : c.template take<2>(panel, feed);
      }
      feed.top_up(panel + 1);
      if (panel % Task::kWarps == task.lane.warp) c.store(panel, panel);
    }
    const bool has_panel = task.strip < args.panels;
    const bool is_tall =
        FlowTop::is_worth_trying(problem.m - task.strip * kPanel, args.most_growth);
    bool is_noise = false;
    if (has_panel && is_tall && !is_plain) {
      const FlowPanel<Task> own{c};
      if (own.factor()) return;
      is_noise = args.drops_noise && own.is_noise(feed.is_rough(panel - 1));
    }
    c.store(panel, task.groups - 1);
    if (panel < end) Detour::take_panels(args, task.matrix, task.strip, panel);
    if (has_panel) Detour::factor(args, task.matrix, task.strip, is_noise);
  }

  // The test of `probe.cuh` allows for errors in all the rows, but a panel leaves none above
  // itself.
  DEVICE static int first_rough(const QrProblem<float>& problem, float squares) {
    const int m = problem.m, rows = squares <= 1 ? m : int(m * quick_reciprocal(squares));
    return __shfl_sync(kAllLanes, ceil_div(m - rows, kPanel), 0);
  }

  DEVICE static void run(const Arguments& args) {
    const unsigned ticket = take_ticket(args), batch = args.batch;
    const int matrix = ticket % batch, strip = ticket / batch;
    if (!args.problem.skips(matrix)) work(Task{args, matrix, strip});
  }
};
