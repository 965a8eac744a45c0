// Begins a pass: clears its counters, and finds for each row the power of two that brings its row
// of the factor within the range of fp16. A bad diagonal entry gets some finite scale.
#pragma once

#include "_blas/operand.cuh"
#include "_cholesky/problem.cuh"

template <typename T>
struct Equilibrate {
  using Arguments = CholeskyProblem<T>;

  DEVICE static void run(const Arguments& problem) {
    const int64 index = int64(blockIdx.x) * blockDim.x + threadIdx.x;
    const int64 matrix = index / problem.n, i = index % problem.n;
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (matrix >= problem.layout.count) return;

    if (index == 0) problem.pass(problem.this_pass) = {};
    if (i <= problem.tiles) problem.counters_of(problem.this_pass, matrix)[i] = 0;
    if (!problem.takes(matrix)) return;

    const int64 diagonal_stride = problem.layout.row_stride + problem.layout.col_stride;
    const T diagonal = problem.input(matrix)[i * diagonal_stride] + T(problem.jitter);
    const T inverse = approximate_inverse_root(binade(magnitude(diagonal)));
    problem.scales(matrix)[i] = binade(inverse) * kOperandHeight;
    if (i == 0) address_in(problem.table->info)[matrix] = 0;
    if (i == 0 && problem.table->jitters)
      address_in(problem.table->jitters)[matrix] = problem.jitter;
  }
};
