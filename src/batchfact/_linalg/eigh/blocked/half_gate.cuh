// The way into the reduction in fp16, and the test on the way out.
#pragma once

#include "_linalg/eigh/blocked/half_matrix.cuh"

// Scales a slab of the input, rounds it to fp16, and measures it. A warp takes 16 columns.
struct RoundToHalves {
  struct Arguments {
    LargeProblem<float> problem;
    Layout layout;  // of the transpose, when the upper triangle is the named one
  };

  // Whether one scale and one shift suit the matrix, and fp16's range does. For a whole block.
  DEVICE static bool suits(const LargeProblem<float>& problem, int64 matrix) {
    const Scaling<float>* const scalings = problem.scalings(matrix);
    const Scaling<float> first = scalings[0];
    bool differs = problem.info(matrix) != kSolved || problem.is_graded(matrix);
    for (int i = threadIdx.x; i < problem.n; i += kSlabThreads) {
      const Scaling<float> own = scalings[i];
      differs |= own.unit != first.unit || own.height != first.height || own.shift != first.shift;
    }
    return Team<kWarpSize, kSlabWarps, kSlabThreads>().max(float(differs)) == 0;
  }

  DEVICE static void run(const Arguments& args) {
    const LargeProblem<float>& problem = args.problem;
    const Lane lane;
    const int n = problem.n, slabs = ceil_div(n, kSlab), from_last = slabs - 1 - blockIdx.x % slabs;
    const int64 matrix = blockIdx.x / slabs;
    if (problem.skips(matrix)) return;
    wait_for_previous_kernel();
    HalfAttempt& attempt = HalfAttempt::of(problem, matrix);
    const bool is_tried = suits(problem, matrix);
    if (threadIdx.x == 0 && from_last == 0) attempt.is_refused = !is_tried;
    if (!is_tried) return;

    const Scaling<float> scaling = problem.scalings(matrix)[0];
    const float* const input = address_in(problem.table->qr.input) + args.layout.offset(matrix);
    const int64 down = args.layout.row_stride, across = args.layout.col_stride;
    const bool has_runs = across == 1 && (down | n) % 4 == 0 && int64(input) % 16 == 0;
    const int top = n - (from_last + 1) * kSlab, own = 4 * lane.warp + lane.t, j = top + 4 * own;
    Patch* const patches = slab_patches(problem, matrix, from_last) + own;
    float sums[4] = {};
#pragma unroll 1
    for (int first = lane.g; first < (from_last + 1) * kSlabPairs; first += 32) {
      float rows[4][2][4] = {};
      const auto row = [&](int k) { return top + 2 * (first + k / 2 * 8) + k % 2; };
      if (has_runs && first >= kSlabPairs) {
#pragma unroll
        for (int k = 0; k < 8; ++k) load_if(j >= 0, rows[k / 2][k % 2], input + row(k) * down + j);
      } else {
#pragma unroll
        for (int e = 0; e < 32; ++e) {
          const int i = larger(row(e / 4), j + e % 4), c = smaller(row(e / 4), j + e % 4);
          load_if(c >= 0, rows[e / 8][e / 4 % 2][e % 4], input + i * down + c * across);
        }
      }
#pragma unroll
      for (int e = 0; e < 32; ++e) {
        float& entry = rows[e / 8][e / 4 % 2][e % 4];
        entry = entry * inverse_binade(scaling.unit) * scaling.height;
        sums[e % 4] += fabs(entry);
        if (row(e / 4) == j + e % 4 && j + e % 4 >= 0) entry -= scaling.shift;
      }
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const auto word = [&](int r, int c) {
          return pack_halves({rows[k][r][c], rows[k][r][c + 1]});
        };
        patches[(first + 8 * k) * (kSlab / 4)] = {{word(0, 0), word(1, 0), word(0, 2), word(1, 2)}};
      }
    }
    float largest = 0;
#pragma unroll
    for (int e = 0; e < 4; ++e) {
#pragma unroll
      for (int step = 4; step < kWarpSize; step *= 2) {
        sums[e] += __shfl_xor_sync(kAllLanes, sums[e], step);
      }
      largest = fmax(largest, sums[e]);
    }
    largest = Team<kWarpSize, kSlabWarps, kSlabThreads>().max(largest);
    if (threadIdx.x == 0) attempt.norms[from_last] = largest;
  }
};

// Refuses a matrix if its roundings to fp16 may take over half of the residual that `fast` allows,
// 200 n eps of its 1-norm. A warp takes a matrix.
//
// Each update rounds all that is left, whose 2-norm is at most the largest sum of a row of the
// tridiagonal matrix from there on. Roundings add up as squares, and a vector's 1-norm is at most
// the root of n times its length.
struct JudgeHalves {
  using Arguments = LargeProblem<float>;
  static constexpr float kAllowed = 100 * Traits<float>::kEpsilon;
  static constexpr float kRounding = 2.1e-4f;  // of fp16, in the root mean square
  // The input, the reflectors and their products count as so many roundings of the whole matrix.
  // Equal entries, which all round the same way, need that many.
  static constexpr float kOtherRoundings = 32;

  DEVICE static void run(const Arguments& problem) {
    const int64 matrix = blockIdx.x;
    const int n = problem.n, lane = threadIdx.x;
    if (problem.skips(matrix)) return;
    wait_for_previous_kernel();
    HalfAttempt& attempt = HalfAttempt::of(problem, matrix);
    if (attempt.is_refused) return;

    const float *const diagonal = problem.diagonal(matrix), *const coupling =
                                                                problem.coupling(matrix);
    const Team<kWarpSize, 1, kWarpSize> warp;
    float size = 0, squares = 0;
#pragma unroll 4
    for (int top = (n - 1) / kWarpSize * kWarpSize; top >= 0; top -= kWarpSize) {
      const int i = top + lane;
      float row[3] = {};
      load_if(0 < i && i < n, row[0], coupling + i - 1);
      load_if(i < n, row[1], diagonal + i);
      load_if(i + 1 < n, row[2], coupling + i);
      size = fmax(size, warp.column_max(fabs(row[0]) + fabs(row[1]) + fabs(row[2])));
      squares = fma(size * size, float(kWarpSize / kStepsAnUpdate), squares);
    }
    const float error = kRounding * root(fma(size * size, kOtherRoundings, squares + 1));
    if (lane == 0) attempt.is_refused = !(error <= kAllowed * root(float(n)) * attempt.norm(n));
  }
};
