// Applies a panel to a strip of `update.cuh` one reflector at a time, as LAPACK's larf does. This
// is for the panels that `steep.cuh` has marked.
#pragma once

#include "_linalg/qr/blocked/update_arguments.cuh"

template <class Update, class Operand, int TILES, int GROUPS>
struct SingleReflectors {
  using T = typename Operand::Scalar;

  const Update& update;
  const UpdateArguments<T>& args = update.args;
  const Lane& lane = update.lane;
  typename Update::Columns& c = update.c;
  typename Update::Shared& shared = update.shared;
  typename Update::OfWarp& own = update.own;

  // Calls visit(an entry of reflector k, the entry of C beside it, its column), from the bottom up.
  template <class Visit>
  DEVICE void along_reflector(const StoredPanel<T>& panel, int k, Visit visit) const {
#pragma unroll
    for (int slot = GROUPS - 1; slot >= 0; --slot) {
      if (!panel.reaches(c.group(slot))) continue;
#pragma unroll
      for (int i = 7; i >= 0; --i) {
        const T v = own.v[slot].at(k / 8, i, k % 8, lane.t);
#pragma unroll
        for (int col = 0; col < 2 * TILES; ++col) visit(v, c.runs[slot][col][i / 4].at[i % 4], col);
      }
    }
  }

  DEVICE void apply(int& rounds, const StoredPanel<T>& panel) const {
#pragma unroll 1
    for (int step = 0; step < panel.count; ++step) {
      const int k = args.forms_q ? panel.count - 1 - step : step;
      const T tau = shared.triangle.columns[k][k];
      Run<T> dots = {};
      along_reflector(panel, k, [&](T v, T x, int col) { dots.at[col] = fma(v, x, dots.at[col]); });
#pragma unroll
      for (int col = 0; col < 2 * TILES; ++col) {
        dots.at[col] = Team<4, 1, kWarpSize>().column_sum(dots.at[col]);
      }
      own.w.runs[lane.index] = dots;
      update.add_up_warps(UpdatePass::kWhole, kWarpSize, rounds++);
#pragma unroll
      for (int col = 0; col < 2 * TILES; ++col)
        dots.at[col] = tau * shared.w.runs[lane.index].at[col];
      along_reflector(panel, k, [&](T v, T& x, int col) { x = fma(-v, dots.at[col], x); });
    }
  }
};
