// The Cholesky factors of a whole batch (LAPACK's xPOTRF), by tiles, in one launch.
//
// Blocks draw tickets for tiles, from left to right, and a counter for each row of tiles says how
// many are finished. A tile takes those to its left as they come, so later columns do their
// products while an earlier one waits for its leaf.
//
// A tile waits only for tiles with earlier tickets, which running blocks already hold. So the
// launch cannot deadlock, however few of its blocks are resident.
#pragma once

#include "_linalg/cholesky/blocked/tile.cuh"

template <class Operand, int TILE>
struct CholeskyTiles {
  using T = typename Operand::Scalar;
  using Tile = CholeskyTile<Operand, TILE>;

  using Arguments = CholeskyProblem<T>;

  static constexpr bool kTakesGraded = kMindsGrading<Operand> && !Operand::kNeedsScaling;

  struct Agreed {
    int value;
  };

  // What the first warp finds, for the whole block. What that warp acquired, the block may read.
  template <class Find>
  DEVICE static int agreed(const Lane& lane, Find find) {
    Agreed& shared = static_shared<Agreed>();
    __syncthreads();
    if (lane.warp == 0) {
      const int found = find();
      if (lane.index == 0) shared.value = found;
    }
    __syncthreads();
    return __shfl_sync(kAllLanes, shared.value, 0);  // which the compiler knows to be uniform
  }

  // A pass that is not the last gives up on a matrix as soon as it has failed.
  DEVICE static bool is_wanted(const Arguments& problem, const Lane& lane, int64 matrix) {
    if (!problem.takes(matrix)) return false;
    return problem.is_last_pass() ||
           !agreed(lane, [&] { return load_acquire(problem.failed(problem.this_pass, matrix)); });
  }

  DEVICE static void report(const Arguments& problem, int64 matrix, int order) {
    if (!problem.is_last_pass()) {
      raise_release(&problem.pass(problem.this_pass).any_failed, 1);
      raise_release(problem.failed(problem.this_pass, matrix), 1);
    } else if (int& info = address_in(problem.table->info)[matrix]; atomicCAS(&info, 0, order)) {
      atomicMin(&info, order);
    }
  }

  // False if the matrix is the other launch's. The flag that says so arrives with the input.
  DEVICE static bool work(const Arguments& problem, const Tile& tile) {
    const Lane& lane = tile.lane;
    const bool is_graded = kMindsGrading<Operand> && *problem.graded(tile.matrix);
    typename Tile::Sums sums;
    tile.load(sums);
    if (kMindsGrading<Operand> && __any_sync(kAllLanes, is_graded != kTakesGraded)) return false;
    if (!tile.on_diagonal()) tile.clear_mirror();
    const int end = tile.col - tile.follows();
#pragma unroll 1
    for (int taken = 0; taken < end;) {
      const int ready = agreed(lane, [&] {
        const int own =
            wait_for_more(tile.finished + (lane.index % 2 ? tile.row : tile.col), taken);
        return smaller(end, smaller(own, __shfl_xor_sync(kAllLanes, own, 1)));
      });
      tile.update(sums, taken, ready);
      taken = ready;
    }
    if (tile.finish(sums)) report(problem, tile.matrix, tile.top + lane.index + 1);
    // The row's counter will vouch for the neighbour too, which must first have released its own.
    if (tile.follows() && threadIdx.x == 0) wait_for_more(tile.finished + tile.row, tile.col - 1);
    return true;
  }

  // Tiles are drawn by bands of columns, and within a band by rows. Those of one row then read
  // their operands at about the same time, and all but the first find them in the cache.
  struct Order {
    int left = 0;  // the latest band's first column

    // Of the tile with this index, which is never less than the last. False past the end.
    DEVICE bool locate(const Arguments& problem, int index, int& row, int& col) {
      const int tiles = problem.tiles;
      const auto before = [&](unsigned column) {
        return int(column * (2 * tiles + 1 - column) / 2);
      };
      int width;
      while ((width = smaller(problem.band, tiles - left)) > 0 && index >= before(left + width))
        left += width;
      if (width == 0) return false;
      int down = 0, rest = index - before(left);
      while (down + 1 < width && rest > down) rest -= ++down;
      row = left + down + rest / width;
      col = left + rest % width;
      return true;
    }
  };

  DEVICE static void run(const Arguments& problem) {
    const Lane lane;
    wait_for_previous_kernel();
    if (!problem.has_work()) return;
    if (kTakesGraded && !problem.pass(problem.this_pass).any_graded) return;

    Order order;
#pragma unroll 1
    while (true) {
      const int ticket = agreed(lane, [&] {
        int* const next = problem.pass(problem.this_pass).next_ticket + kTakesGraded;
        return lane.index == 0 ? atomicAdd(next, 1) : 0;
      });
      const int batch = afresh(problem.layout.count), matrix = ticket % batch;
      int row, col;
      if (!order.locate(problem, ticket / batch, row, col)) return;
      if (is_wanted(problem, lane, matrix) &&
          !work(problem, Tile{problem, lane, matrix, row, col})) {
        if (!kTakesGraded && row == 0 && threadIdx.x == 0)
          atomicMax(&problem.pass(problem.this_pass).any_graded, 1);
        continue;
      }
      __syncthreads();
      if (threadIdx.x == 0)
        raise_release(problem.counters_of(problem.this_pass, matrix) + row, col + 1);
    }
  }
};
