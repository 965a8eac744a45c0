// Householder QR of a panel of any height, as LAPACK's geqr2. It takes one step a column.
//
// Step k applies reflector k to a part of the rows, and leaves in the scratch that part's share of
// the next column's products with all later ones. Step -1 does only the second half, and step -2
// finds each column's largest entry: products are summed in double, in units of those.
//
// Blocks take tickets for the parts, step by step, and wait until all have finished the step
// before.
#pragma once

#include "_device/reflector.cuh"
#include "_linalg/qr/blocked/strip.cuh"

template <typename T, int WARPS>
struct StreamedPanel {
  struct Arguments {
    QrProblem<T> problem;
    int64 panel, parts;
    int64 verdicts, counters;  // where `reconstruct.cuh` has left them in the scratch
  };

  // A remainder with squares this small, against its column's largest entry, is dropped.
  static constexpr double kNegligible = 0x1p-900;

  using Row = double[kPanel];

  // One matrix's scratch. Steps alternate between two sets of heads and of products.
  struct Scratch {
    Row* rows;
    int parts;

    DEVICE Row& heads(int k) const { return rows[k & 1]; }
    DEVICE Row* largest() const { return rows + 2; }
    DEVICE Row* products(int k) const { return rows + 2 + (1 + (k & 1)) * parts; }
  };

  struct Shared {
    Row of_warp[WARPS], scale;
    double tail_scale;
    T weight[kPanel], beta;
    int ticket;
  };

  // Every warp's value for each column, joined.
  template <class Combine>
  DEVICE static double over_warps(const Lane& lane, double value, Combine join) {
    Shared& shared = static_shared<Shared>();
    __syncthreads();
    shared.of_warp[lane.warp][lane.index] = value;
    __syncthreads();
    double total = 0;
#pragma unroll
    for (int warp = 0; warp < WARPS; ++warp) total = join(total, shared.of_warp[warp][lane.index]);
    return total;
  }

  template <class Combine>
  DEVICE static double over_parts(const Lane& lane, const Row* of_part, int parts, Combine join) {
    double total = 0;
#pragma unroll 8
    for (int part = lane.warp; part < parts; part += WARPS) {
      total = join(total, of_part[part][lane.index]);
    }
    return over_warps(lane, total, join);
  }

  // Each round halves the columns that a lane keeps, until lane j has column j.
  template <class Combine>
  DEVICE static void publish(const Lane& lane, Row& of_thread, Row& of_part, Combine join) {
#pragma unroll
    for (int round = 0; round < 5; ++round) {
      const int kept = 16 >> round;
#pragma unroll
      for (int j = 0; j < 16; ++j) {
        if (j >= kept) continue;
        const double low = of_thread[j], high = of_thread[j + kept];
        const bool upper = lane.index & kept;
        of_thread[j] =
            join(upper ? high : low, __shfl_xor_sync(kAllLanes, upper ? low : high, kept));
      }
    }
    const double total = over_warps(lane, of_thread[0], join);
    if (lane.warp == 0) of_part[lane.index] = total;
  }

  // Lane j of one warp has column j's unit, product and head. Returns tau.
  DEVICE static T make_reflector(const Lane& lane, int k, double unit, double dot, double head) {
    Shared& shared = static_shared<Shared>();
    const double tail_squares = __shfl_sync(kAllLanes, dot, k);
    const double alpha = __shfl_sync(kAllLanes, head, k);
    const double squares = fma(alpha, alpha, tail_squares);
    const bool has_tail = tail_squares != 0 && !(squares < kNegligible);
    const auto [beta, tau, lead, tail_scale] = ReflectorScalars<double>(alpha, squares, has_tail);
    shared.weight[lane.index] = tau * fma(dot, tail_scale, head) * unit;
    if (lane.index == k) {
      shared.tail_scale = tail_scale;
      shared.beta = beta * unit;
    }
    return tau;
  }

  DEVICE static T* corner_of(const Arguments& args, int64 matrix) {
    return args.problem.factors(matrix) + args.panel * kPanel * (args.problem.m + 1);
  }

  DEVICE static void measure(const Arguments& args, int64 matrix, Scratch scratch, int part) {
    const int64 m = args.problem.m;
    const int count = args.problem.reflectors_in(args.panel), rows = m - args.panel * kPanel;
    const T* const corner = corner_of(args, matrix);
    Row largest = {};
    for (int i = part * blockDim.x + threadIdx.x; i < rows; i += scratch.parts * blockDim.x) {
#pragma unroll
      for (int j = 0; j < kPanel; ++j) {
        if (j < count) largest[j] = fmax(largest[j], double(fabs(corner[j * m + i])));
      }
    }
    publish(Lane(), largest, scratch.largest()[part],
            [](double x, double y) { return fmax(x, y); });
  }

  DEVICE static void step(const Arguments& args, int64 matrix, Scratch scratch, int part, int k) {
    const QrProblem<T>& problem = args.problem;
    const Lane lane;
    const int parts = scratch.parts;
    const int64 m = problem.m;
    const int count = problem.reflectors_in(args.panel), rows = m - args.panel * kPanel;
    const auto add = [](double x, double y) { return x + y; };
    const auto max = [](double x, double y) { return fmax(x, y); };
    T* const corner = corner_of(args, matrix);
    const int first_row = part * blockDim.x + threadIdx.x, row_step = parts * blockDim.x;
    Shared& shared = static_shared<Shared>();

    const double unit = binade(over_parts(lane, scratch.largest(), parts, max));
    const double dot = k < 0 ? 0 : over_parts(lane, scratch.products(k), parts, add);
    if (lane.warp == 0) {
      shared.scale[lane.index] = inverse_binade(unit);
      if (k >= 0) {
        const bool offered = k <= lane.index && lane.index < count;
        const T tau =
            make_reflector(lane, k, unit, dot, offered ? scratch.heads(k)[lane.index] : 0);
        if (part == 0 && lane.index == 0) problem.taus(matrix, args.panel)[k] = tau;
      }
    }
    __syncthreads();

    // Volatile, or the compiler would hold all of these in registers across the loop.
    const volatile Shared& latest = shared;
    Row sums = {};
#pragma unroll 1
    for (int i = first_row; i < rows; i += row_step) {
      if (i < k) continue;
      T row[kPanel], v = 0;
#pragma unroll
      for (int j = 0; j < kPanel; ++j) row[j] = k < j && j < count ? corner[j * m + i] : T(0);
      if (k >= 0) {
        v = i == k ? 1 : corner[k * m + i] * shared.scale[k] * shared.tail_scale;
        corner[k * m + i] = i == k ? shared.beta : v;
      }
      double next = 0;
#pragma unroll
      for (int j = 0; j < kPanel; ++j) {
        if (j <= k || j >= count) continue;
        if (k >= 0) corner[j * m + i] = row[j] = fma(-v, latest.weight[j], row[j]);
        const double scaled = row[j] * latest.scale[j];
        if (j == k + 1 && i > j) next = scaled;
        if (i == k + 1) scratch.heads(k + 1)[j] = scaled;
        sums[j] = fma(next, scaled, sums[j]);
      }
    }
    publish(lane, sums, scratch.products(k + 1)[part], add);
  }

  // The counters are of the tickets, and then of each part's finished steps.
  DEVICE static void take_steps(const Arguments& args, int64 matrix, Scratch scratch,
                                int* counters) {
    const int steps = 2 + args.problem.reflectors_in(args.panel);
    int& ticket = static_shared<Shared>().ticket;
#pragma unroll 1
    while (true) {
      if (threadIdx.x == 0) ticket = atomicAdd(counters, 1);
      __syncthreads();
      const int earlier = ticket / scratch.parts, part = ticket % scratch.parts;
      if (earlier >= steps) return;
#pragma unroll 1
      for (int other = threadIdx.x; other < scratch.parts; other += blockDim.x) {
        const int* const counter = counters + 1 + other;
        for (int seen; (seen = load_acquire(counter)) < earlier;) wait_for_change(counter, seen);
      }
      __syncthreads();
      if (earlier == 0) {
        measure(args, matrix, scratch, part);
      } else {
        step(args, matrix, scratch, part, earlier - 2);
      }
      __syncthreads();
      if (threadIdx.x == 0) raise_release(counters + 1 + part, earlier + 1);
    }
  }

  DEVICE static void run(const Arguments& args) {
    const int parts = args.parts;
    const int64 matrix = blockIdx.x / parts;
    let_next_kernel_start();
    wait_for_previous_kernel();
    double* const memory = address_in(args.problem.table->scratch);
    if (args.problem.skips(matrix) || memory[args.verdicts + matrix]) return;
    take_steps(args, matrix, {reinterpret_cast<Row*>(memory) + matrix * (2 + 3 * parts), parts},
               reinterpret_cast<int*>(memory + args.counters) + matrix * (1 + parts));
  }
};
