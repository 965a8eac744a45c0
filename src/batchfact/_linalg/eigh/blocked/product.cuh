// Multiplies each half's eigenvectors by their coefficients, a tile to a block. The result is the
// next level's basis, or after the last level the eigenvectors of the tridiagonal matrix.
#pragma once

#include "_blas/tile_product.cuh"
#include "_linalg/eigh/blocked/merges.cuh"

template <class Operand, int TILE>
struct MergeVectors {
  using T = typename Operand::Scalar;
  using Arguments = Level<T>;
  using Product = TileProduct<Operand, TILE>;
  static constexpr int kFragments = Product::kFragments;

  // Calls visit(block, its row of blocks, its column) for the warp's blocks within these limits.
  template <class Visit>
  DEVICE static void for_each(const Lane& lane, typename Product::Sums& sums, int rows, int cols,
                              Visit visit) {
#pragma unroll
    for (int i = 0; i < 2 * kFragments; ++i) {
      const int row = 2 * lane.warp + i % 2, col = i / 2;
      if (row < rows && col < cols) visit(sums[col][i % 2], row, col);
    }
  }

  DEVICE static void run(const Arguments& level) {
    const LargeProblem<T>& problem = level.problem;
    const Lane lane;
    // From here on, sizes count blocks.
    const int blocks = problem.fragments(), half = level.half / kFragment;
    const int down = ceil_div(blocks, kFragments), across = smaller(2 * half / kFragments, down);
    const int64 matrix = blockIdx.x / (down * across);
    const int top = blockIdx.x % down * kFragments, begin = top & -(2 * half),
              of_half = top & -half;
    const int left = begin + blockIdx.x / down % across * kFragments;
    const int rows = smaller(kFragments, blocks - top), cols = smaller(kFragments, blocks - left);
    wait_for_previous_kernel();
    if (cols <= 0) return;

    const auto* const basis =
        level.template basis<Operand>(matrix, level.half, level.basis_in_output);
    const OperandRows<Operand> coefficients = {level.template coefficients<Operand>(matrix) + left,
                                               cols, blocks};
    typename Product::Sums sums = {};
    Product::add(lane, sums, {basis + top, rows, blocks}, coefficients.from_column(of_half - begin),
                 smaller(half, blocks - of_half), *dynamic_shared<typename Product::Shared>());

    if (2 * half < blocks) {
      auto* const next =
          level.template basis<Operand>(matrix, 2 * level.half, !level.basis_in_output);
      for_each(lane, sums, rows, cols, [&](Fragment<T>& block, int row, int col) {
#pragma unroll
        for (int e = 0; e < 8; ++e) block.entry(e) *= 1 / kOperandHeight;
        next[(left - begin + col) * blocks + top + row].store(lane, Operand::of(block));
      });
      return;
    }
    const int n = problem.n;
    const T scale =
        problem.info(matrix) == kSolved ? 1 / (kOperandHeight * kOperandHeight) : not_a_number<T>();
    T* const vectors = problem.eigenvectors(matrix);
    for_each(lane, sums, rows, cols, [&](Fragment<T>& block, int row, int col) {
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const int i = (top + row) * kFragment + block.row(lane, e);
        const int j = (left + col) * kFragment + block.col(lane, e);
        if (i < n && j < n) vectors[int64(j) * n + i] = block.entry(e) * scale;
      }
    });
  }
};
