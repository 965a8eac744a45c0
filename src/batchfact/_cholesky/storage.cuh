// What finished tiles leave in the workspace for later ones.
#pragma once

#include "_cholesky/panel.cuh"
#include "_cholesky/problem.cuh"

// A factored diagonal tile, in the order in which it is made: for each step of 16 columns, a
// triangle and the blocks below it.
template <class Operand, int TILE>
struct Leaf {
  using Top = Triangle<typename Operand::Scalar>;
  static constexpr int kBlocks = TILE / kBlock;

  __host__ __device__ static constexpr int bytes_before(int step) {
    return step * sizeof(Top) + step * (2 * kBlocks - 1 - step) / 2 * sizeof(Stored<Operand>);
  }

  alignas(
      16) char bytes[kBlocks * sizeof(Top) + kBlocks * (kBlocks - 1) / 2 * sizeof(Stored<Operand>)];

  DEVICE Top& triangle(int step) { return reinterpret_cast<Top&>(bytes[bytes_before(step)]); }
  DEVICE Stored<Operand>* below(int step) {
    return reinterpret_cast<Stored<Operand>*>(&triangle(step) + 1);
  }
};

template <class Operand, int TILE>
struct CholeskyStorage {
  static constexpr int kBlocks = TILE / kBlock;

  const CholeskyProblem<typename Operand::Scalar>& problem;
  const int64 matrix;

  // Along a side. The last tile may be smaller.
  DEVICE int blocks_in(int tile) const {
    return smaller(kBlocks, ceil_div(problem.n, kBlock) - tile * kBlocks);
  }

  // The last one is not kept.
  DEVICE Leaf<Operand, TILE>& leaf(int col) const {
    return reinterpret_cast<Leaf<Operand, TILE>*>(
        address_in(problem.table->leaves))[matrix * (problem.tiles - 1) + col];
  }

  // A row of tiles from tile `col` up to its diagonal, by columns of blocks.
  DEVICE Stored<Operand>* operands(int row, int col) const {
    const auto before = [](int64 tiles) { return tiles * (tiles - 1) / 2 * kBlocks * kBlocks; };
    const int64 last = problem.tiles - 1;
    const int64 of_matrix = before(last) + last * kBlocks * blocks_in(last);
    return reinterpret_cast<Stored<Operand>*>(address_in(problem.table->operands)) +
           matrix * of_matrix + before(row) + col * kBlocks * blocks_in(row);
  }
};
