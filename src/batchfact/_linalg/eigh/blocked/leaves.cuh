// The first step of divide and conquer (LAPACK's laed0): tears the tridiagonal matrix into leaves
// of 64 rows, and finds the eigenpairs of each. A block solves a leaf on chip.
#pragma once

#include "_linalg/eigh/blocked/merges.cuh"
#include "_linalg/eigh/on_chip/divide.cuh"

template <class Operand, bool VECTORS>
struct Leaves {
  using T = typename Operand::Scalar;
  using Arguments = Level<T>;
  using Everyone = Team<8, 8, kLeafOrder>;
  using Divider = DivideAndConquer<T, kLeafOrder, VECTORS, Everyone>;
  using Vectors = typename Divider::Vectors;

  DEVICE static void store_vectors(const Arguments& level, int64 matrix, int top, int order,
                                   const Vectors& vectors, int rank) {
    const Lane lane;
    const Everyone team;
    const int* const column_of_rank = Divider::order_by_rank(team, rank);
    const int fragments = ceil_div(order, kFragment);
    Stored<Operand>* const basis =
        level.template basis<Operand>(matrix, kLeafOrder, level.basis_in_output);
#pragma unroll 1
    for (int i = lane.warp; i < fragments * fragments; i += lane.warps) {
      const int row = i % fragments, col = i / fragments;
      Fragment<T> fragment;
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const T* const vector =
            vectors.columns[column_of_rank[col * kFragment + fragment.col(lane, e)]];
        fragment.entry(e) = vector[row * kFragment + fragment.row(lane, e)] * kOperandHeight;
      }
      basis[col * level.problem.fragments() + top / kFragment + row].store(lane,
                                                                           Operand::of(fragment));
    }
  }

  DEVICE static void run(const Arguments& level) {
    const LargeProblem<T>& problem = level.problem;
    const Everyone team;
    const int n = problem.n, leaves = ceil_div(n, kLeafOrder);
    const int64 matrix = blockIdx.x / leaves;
    const int top = blockIdx.x % leaves * kLeafOrder, order = smaller(kLeafOrder, n - top);
    const int own = team.rank, row = top + own;
    auto& leaf = team.template shared<Tridiagonal<T, kLeafOrder>>();
    Vectors& vectors = *dynamic_shared<Vectors>();
    wait_for_previous_kernel();

    if (own < order) {
      const T* const coupling = problem.coupling(matrix);
      leaf.coupling[own] = row + 1 < n ? coupling[row] : T(0);
      const T torn_above = own == 0 && row > 0 ? fabs(coupling[row - 1]) : T(0);
      const T torn_below = own + 1 == order ? fabs(leaf.coupling[own]) : T(0);
      leaf.diagonal[own] = problem.diagonal(matrix)[row] - torn_above - torn_below;
    }
    team.sync();
    const auto solution = Divider::solve(team, leaf, order, vectors);
    if (!solution.converged) problem.info(matrix) = kNotConverged;
    if (own < order) {
      const auto& pair = solution.pair;
      Merges<T>(problem, matrix).pairs[top + solution.rank] = {pair.value, pair.first, pair.last};
    }
    if constexpr (VECTORS) store_vectors(level, matrix, top, order, vectors, solution.rank);
  }
};
