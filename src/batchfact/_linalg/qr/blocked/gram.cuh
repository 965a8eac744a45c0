// Gram matrices of panels of any height, in double, and the T of a panel from that of its
// reflectors. Each block sums over its share of the rows and leaves the result in the scratch.
#pragma once

#include "_linalg/qr/blocked/strip.cuh"
#include "_linalg/qr/blocked/triangle.cuh"

template <typename T>
struct GramArguments {
  QrProblem<T> problem;
  int64 first_panel, panels, parts;
  int64 of_reflectors;  // not of the panel's columns as they are stored

  // An item is one panel of one matrix.
  DEVICE int64 matrix(int64 item) const { return item / panels; }
  DEVICE int panel(int64 item) const { return first_panel + item % panels; }

  DEVICE double* part(int64 item, int index) const {
    const int order = problem.triangle_order();
    return address_in(problem.table->scratch) + (item * parts + index) * order * order;
  }

  DEVICE double entry(int64 item, int i, int j) const {
    const int order = problem.triangle_order();
    double sum = 0;
    if (i >= order || j >= order) return sum;
#pragma unroll 16
    for (int index = 0; index < parts; ++index) sum += part(item, index)[i * order + j];
    return sum;
  }
};

template <typename T, int WARPS, bool ALIGNED>
struct PanelGram {
  using Arguments = GramArguments<T>;

  DEVICE static void make_unit_lower(Run<T>& run, int row, int down, int col) {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
      if (row + down + e <= col) run.at[e] = row + down + e == col;
    }
  }

  DEVICE static void accumulate(const Run<T> (&runs)[4][2], double (&gram)[2][4][4]) {
#pragma unroll
    for (int e = 0; e < 4; ++e) {
#pragma unroll
      for (int i = 0; i < 8; ++i) {
        const auto entry = [&](int c, int half) { return double(runs[c][half].at[e]); };
        const int left = i / 4 * 2, right = i % 4;
        mma(gram[i / 4][right],
            {entry(left, 0), entry(left + 1, 0), entry(left, 1), entry(left + 1, 1)},
            {entry(right, 0), entry(right, 1)});
      }
    }
  }

  DEVICE static void run(const Arguments& args) {
    const QrProblem<T>& problem = args.problem;
    const Lane lane;
    const int64 item = blockIdx.x / args.parts;
    const int panel = args.panel(item), parts = args.parts, part = blockIdx.x % parts;
    wait_for_previous_kernel();

    double gram[2][4][4] = {};
#pragma unroll 1
    for (int top = panel; top < ceil_div(problem.m, kGroupRows); top += parts * WARPS) {
      Strip<T, 1, 4, ALIGNED> a(lane, problem.m, problem.n, top, panel * kPanel, part, parts);
      a.load(problem.factors(args.matrix(item)));
      if (args.of_reflectors && a.group(0) == panel) a.for_each_run(make_unit_lower);
      accumulate(a.runs[0], gram);
    }

    auto& of_warp = static_shared<double[WARPS][kPanel][kPanel + 2]>();
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int tile = i / 16, eighth = i / 4 % 4, e = i % 4;
      of_warp[lane.warp][16 * tile + e / 2 * 8 + lane.g][8 * eighth + 2 * lane.t + e % 2] =
          gram[tile][eighth][e];
    }
    __syncthreads();
    const int order = problem.triangle_order();
    for (int i = lane.warp; i < order && lane.index < order; i += WARPS) {
      double sum = 0;
#pragma unroll
      for (int warp = 0; warp < WARPS; ++warp) sum += of_warp[warp][i][lane.index];
      args.part(item, part)[i * order + lane.index] = sum;
    }
  }
};

template <typename T>
struct TriangleFromGram {
  using Arguments = GramArguments<T>;

  DEVICE static void run(const Arguments& args) {
    const QrProblem<T>& problem = args.problem;
    const Lane lane;
    const int64 matrix = args.matrix(blockIdx.x);
    const int panel = args.panel(blockIdx.x), count = problem.reflectors_in(panel);
    auto& source = static_shared<TriangleSource<double>>();
    wait_for_previous_kernel();
    for (int k = lane.warp; k < kPanel; k += lane.warps) {
      source.gram[k][lane.index] = args.entry(blockIdx.x, k, lane.index);
    }
    if (threadIdx.x < count) source.tau[threadIdx.x] = problem.taus(matrix, panel)[threadIdx.x];
    __syncthreads();
    if (lane.warp == 0) {
      write_triangle(source, count, problem.triangle(matrix, panel), problem.triangle_order());
    }
  }
};
