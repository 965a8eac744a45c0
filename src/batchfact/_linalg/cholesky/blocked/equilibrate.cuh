// Finds for each row of A a power of two near 1 / sqrt(A[i][i]), as LAPACK's xPOEQUB does. It
// brings that row of the factor within the range of fp16. A bad diagonal entry gets some finite
// scale.
//
// This begins a pass, so it also clears the counters and blanks what is relayed. There is a block
// for each diagonal tile.
#pragma once

#include "_linalg/cholesky/blocked/relay.cuh"
#include "_linalg/cholesky/blocked/storage.cuh"

template <class Operand, int TILE>
struct Equilibrate {
  using T = typename Operand::Scalar;
  using Arguments = CholeskyProblem<T>;

  DEVICE static void blank_relayed(const CholeskyStorage<Operand, TILE>& storage, int col) {
    make_blank(&storage.leaf(col), sizeof(storage.leaf(col)));
    make_blank(storage.operands(col + 1, col),
               storage.kFragments * storage.fragments_in(col + 1) * sizeof(Stored<Operand>));
  }

  DEVICE static void run(const Arguments& problem) {
    const int64 matrix = blockIdx.x / unsigned(problem.tiles);
    const int tile = blockIdx.x % unsigned(problem.tiles), i = tile * TILE + threadIdx.x;
    wait_for_previous_kernel();
    let_next_kernel_start();

    if (matrix == 0 && i == 0) problem.pass(problem.this_pass) = {};
    if (i <= problem.tiles) problem.counters_of(problem.this_pass, matrix)[i] = 0;
    if (!problem.takes(matrix)) return;
    if (problem.relays && tile + 1 < problem.tiles) blank_relayed({problem, matrix}, tile);
    if (i >= problem.n) return;

    const int64 diagonal_stride = problem.layout.row_stride + problem.layout.col_stride;
    const T diagonal = problem.input(matrix)[i * diagonal_stride] + T(problem.jitter);
    const T inverse = approximate_inverse_root(binade(magnitude(diagonal)));
    problem.scales(matrix)[i] = binade(inverse) * kOperandHeight;
    if (i == 0) address_in(problem.table->info)[matrix] = 0;
    if (i == 0 && problem.table->jitters)
      address_in(problem.table->jitters)[matrix] = problem.jitter;
  }
};
