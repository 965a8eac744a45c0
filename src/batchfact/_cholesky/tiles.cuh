// Cholesky of a whole batch in one launch. Blocks draw tickets for tiles, column by column, and a
// counter for each row of tiles says how many are finished. A tile takes those to its left as they
// come, so later columns do their products while an earlier one waits for its leaf.
//
// A tile waits only for tiles with earlier tickets, which running blocks already hold. So the
// launch cannot deadlock, however few of its blocks are resident.
#pragma once

#include "_cholesky/tile.cuh"

template <class Operand, int TILE>
struct CholeskyTiles {
  using T = typename Operand::Scalar;
  using Tile = CholeskyTile<Operand, TILE>;

  using Arguments = CholeskyProblem<T>;

  struct Agreed {
    int value;
  };

  // What one thread finds, for the whole block. What that thread acquired, the block may read.
  template <class Find>
  DEVICE static int agreed(Find find) {
    Agreed& shared = static_shared<Agreed>();
    __syncthreads();
    if (threadIdx.x == 0) shared.value = find();
    __syncthreads();
    return shared.value;
  }

  DEVICE static int wait_for_more(const int* counter, int known) {
    int seen;
    while ((seen = load_acquire(counter)) <= known) wait_for_change(counter, seen);
    return seen;
  }

  // A pass that is not the last gives up on a matrix as soon as it has failed.
  DEVICE static bool is_wanted(const Arguments& problem, int64 matrix) {
    if (!problem.takes(matrix)) return false;
    return problem.is_last_pass() ||
           !agreed([&] { return load_acquire(problem.failed(problem.this_pass, matrix)); });
  }

  // Diagonal tiles and their steps finish in order, so the first to get here is the first failure.
  DEVICE static void report(const Arguments& problem, int64 matrix, int order) {
    if (!problem.is_last_pass()) {
      raise_release(&problem.pass(problem.this_pass).any_failed, 1);
      raise_release(problem.failed(problem.this_pass, matrix), 1);
    } else if (int& info = address_in(problem.table->info)[matrix]; info == 0) {
      info = order;
    }
  }

  DEVICE static void work(const Arguments& problem, const Tile& tile, const int* finished) {
    typename Tile::Sums sums;
    tile.load(sums);
#pragma unroll 1
    for (int taken = 0; taken < tile.col;) {
      const int ready = agreed([&] {
        const int in_row = wait_for_more(finished + tile.row, taken);
        return smaller(tile.col, smaller(in_row, wait_for_more(finished + tile.col, taken)));
      });
      tile.update(sums, taken, ready);
      taken = ready;
    }
    if (!tile.on_diagonal()) {
      tile.clear_mirror();
      agreed([&] { return wait_for_more(finished + tile.col, tile.col); });
      tile.fetch_leaf();
    }
    tile.finish(sums, [&](int order) { report(problem, tile.matrix, order); });
    if (tile.on_diagonal() && tile.col + 1 < problem.tiles) tile.store_leaf();
  }

  DEVICE static void run(const Arguments& problem) {
    const Lane lane;
    const int batch = problem.layout.count, tiles = problem.tiles;
    wait_for_previous_kernel();
    if (!problem.has_work()) return;

    int col = 0, first_of_col = 0;
#pragma unroll 1
    while (true) {
      const int ticket =
          agreed([&] { return atomicAdd(&problem.pass(problem.this_pass).next_ticket, 1); });
      for (; col < tiles && ticket - first_of_col >= (tiles - col) * batch; ++col) {
        first_of_col += (tiles - col) * batch;
      }
      if (col == tiles) return;
      const int matrix = (ticket - first_of_col) % batch,
                row = col + (ticket - first_of_col) / batch;
      int* const finished = problem.counters_of(problem.this_pass, matrix);
      if (is_wanted(problem, matrix))
        work(problem, Tile{problem, lane, matrix, row, col}, finished);
      __syncthreads();
      if (threadIdx.x == 0) raise_release(finished + row, col + 1);
    }
  }
};
