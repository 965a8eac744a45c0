// Copies R out of the factors, or clears the reflectors from under it (LAPACK's lacpy and laset).
// A warp takes a piece of a column.
#pragma once

#include "_linalg/qr/blocked/problem.cuh"

template <typename T, int PIECE>
struct ExtractR {
  struct Arguments {
    QrProblem<T> problem;
    int64 rows, cols;  // of one R, as far as there is work
    int64 columns;     // the same for the whole batch
  };

  DEVICE static void copy_piece(const Arguments& args, int64 column, int begin) {
    const QrProblem<T>& problem = args.problem;
    const int64 matrix = column / args.cols;
    if (problem.skips(matrix)) return;
    const int j = column % args.cols, end = smaller(begin + PIECE, args.rows);
    const T* const from = problem.factors(matrix) + j * problem.m;
    T* const to = address_in(problem.table->r) + (matrix * problem.n + j) * args.rows;
    const bool in_place = problem.table->factors == problem.table->r;
#pragma unroll 4
    for (int i = begin + threadIdx.x % kWarpSize; i < end; i += kWarpSize) {
      if (i > j || !in_place) to[i] = i > j ? T(0) : from[i];
    }
  }

  DEVICE static void run(const Arguments& args) {
    const int warps = blockDim.x / kWarpSize, pieces = ceil_div(args.rows, PIECE);
    wait_for_previous_kernel();
#pragma unroll 1
    for (int64 piece = int64(blockIdx.x) * warps + threadIdx.x / kWarpSize;
         piece < args.columns * pieces; piece += int64(gridDim.x) * warps) {
      copy_piece(args, piece / pieces, piece % pieces * PIECE);
    }
  }
};
