// One tile of left-looking Cholesky, by a block whose warps each hold 32 of its rows. The tile
// takes the product of the finished tiles to its left, and is then finished 16 columns at a step:
// on the diagonal by factoring, and below it by solving with the leaf that the diagonal tile left.
//
// The registers hold L L' - A, scaled, so that every product is added. Past the matrix, A is zero.
#pragma once

#include "_blas/tile_product.cuh"
#include "_cholesky/panel.cuh"
#include "_cholesky/problem.cuh"

template <class Operand, int TILE>
struct CholeskyTile {
  using T = typename Operand::Scalar;
  using Product = TileProduct<Operand, TILE>;
  using Panel = CholeskyPanel<Operand>;
  using Sums = typename Product::Sums;
  static constexpr int kBlocks = Product::kBlocks;

  // A factored diagonal tile.
  struct Leaf {
    Triangle<T> triangles[kBlocks];
    Stored<Operand> below[kBlocks * (kBlocks - 1) / 2];

    DEVICE Stored<Operand>& at(int row, int col) { return below[row * (row - 1) / 2 + col]; }
  };

  struct Finishing {
    Leaf leaf;
    RowExchange<T> of_warp[TILE / kWarpSize];
  };

  union Shared {
    typename Product::Shared product;
    Finishing finishing;
  };
  static_assert(sizeof(Shared) == sizeof(typename Product::Shared));

  const CholeskyProblem<T>& problem;
  const Lane& lane;
  const int64 matrix;
  const int row, col;  // in tiles

  const int n = problem.n, blocks = ceil_div(n, kBlock);
  const int top = row * TILE + lane.warp * kWarpSize, left = col * TILE;
  Shared& shared = *dynamic_shared<Shared>();

  DEVICE bool on_diagonal() const { return row == col; }
  DEVICE int blocks_in(int tile) const { return smaller(kBlocks, blocks - tile * kBlocks); }

  DEVICE Leaf& stored_leaf() const {
    return reinterpret_cast<Leaf*>(
        address_in(problem.table->leaves))[matrix * (problem.tiles - 1) + col];
  }

  // The finished part of a row of tiles, up to its diagonal tile. The last row may be lower.
  DEVICE Stored<Operand>* operands(int tile) const {
    const auto before = [](int64 tiles) { return tiles * (tiles - 1) / 2 * kBlocks * kBlocks; };
    const int64 last = problem.tiles - 1;
    const int64 of_matrix = before(last) + last * kBlocks * blocks_in(last);
    return reinterpret_cast<Stored<Operand>*>(address_in(problem.table->operands)) +
           matrix * of_matrix + before(tile);
  }

  DEVICE T scale(int i) const { return problem.scales(matrix)[smaller(i, n - 1)]; }

  // A lane has four rows, 8 apart, and pairs of columns, 8 apart. These find its r-th and c-th.
  DEVICE int first_row() const { return top + lane.g; }
  DEVICE int first_col() const { return left + 2 * lane.t; }
  DEVICE static int across(int c) { return c / 2 * 8 + c % 2; }
  DEVICE static T& entry_of(Block<T> (&blocks)[2], int r, int c) {
    return blocks[r / 2].at[c / 2 % 2][r % 2 * 2 + c % 2];
  }

  DEVICE void add_jitter(Sums& sums) const {
#pragma unroll
    for (int i = 0; i < 8 * kBlocks; ++i) {
      const int c = i / 8, e = i % 8;
      if (c / 2 == lane.warp && Block<T>::row(lane, e) == Block<T>::col(lane, e)) {
        sums[c][c % 2].entry(e) += T(problem.jitter);
      }
    }
  }

  DEVICE void read_input(Sums& sums) const {
    const Layout& layout = problem.layout;
    const int64 col_bytes = layout.col_stride * sizeof(T);
    const T* const corner = problem.input(matrix) + first_col() * layout.col_stride;
#pragma unroll
    for (int r = 0; r < 4; ++r) {
      const int i = first_row() + 8 * r, reach = i < n ? i - first_col() : -1;
      const T* entry = corner + i * layout.row_stride;
#pragma unroll
      for (int c = 0; c < 4 * kBlocks; ++c) {
        load_if(across(c) <= reach, entry_of(sums[c / 4], r, c) = 0, entry);
        entry = advanced(entry, c % 2 ? 7 * col_bytes : col_bytes);
      }
    }
  }

  DEVICE void scale_and_negate(Sums& sums) const {
    T of_row[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) of_row[r] = -scale(first_row() + 8 * r);
#pragma unroll
    for (int c = 0; c < 4 * kBlocks; ++c) {
      const T of_col = scale(first_col() + across(c));
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        T& sum = entry_of(sums[c / 4], r, c);
        sum = sum * of_row[r] * of_col;
      }
    }
  }

  DEVICE void load(Sums& sums) const {
    read_input(sums);
    if (on_diagonal() && problem.jitter != 0) add_jitter(sums);
    scale_and_negate(sums);
  }

  // Takes the columns of tiles from `begin` to `end`.
  DEVICE void update(Sums& sums, int begin, int end) const {
    const auto rows_of = [&](int tile) {
      const OperandRows<Operand> rows = {operands(tile), blocks_in(tile), blocks_in(tile)};
      return rows.from_column(begin * kBlocks);
    };
    Product::add(lane, sums, rows_of(row), rows_of(col), (end - begin) * kBlocks, shared.product);
  }

  DEVICE void fetch_leaf() const {
    const char* const from = reinterpret_cast<const char*>(&stored_leaf());
#pragma unroll 2
    for (int byte = 16 * threadIdx.x; byte < sizeof(Leaf); byte += 16 * TILE) {
      copy_async<16>(reinterpret_cast<char*>(&shared.finishing.leaf) + byte, from + byte, true);
    }
    end_batch_of_copies();
    wait_for_copies(0);
    __syncthreads();
  }

  DEVICE void store_leaf() const {
    const Run<float>* const from = reinterpret_cast<const Run<float>*>(&shared.finishing.leaf);
    Run<float>* const to = reinterpret_cast<Run<float>*>(&stored_leaf());
#pragma unroll 2
    for (int i = threadIdx.x; i < sizeof(Leaf) / sizeof(*to); i += TILE) to[i] = from[i];
  }

  // The lane's entries of the factor, from those of the coming step on.
  struct Destination {
    T* corner;
    int64 row_bytes, col_bytes;
    int rows, cols;
    T units[4];

    DEVICE void store_step(Block<T> (&solved)[2]) {
#pragma unroll
      for (int r = 0; r < 4; ++r) {
        T* entry = advanced(corner, 8 * r * row_bytes);
        const int reach = 8 * r < rows ? cols : 0;
#pragma unroll
        for (int c = 0; c < 4; ++c) {
          store_if(across(c) < reach, entry, entry_of(solved, r, c) * units[r]);
          entry = advanced(entry, c % 2 ? 7 * col_bytes : col_bytes);
        }
      }
      corner = advanced(corner, kBlock * col_bytes);
      cols -= kBlock;
    }
  };

  DEVICE Destination destination() const {
    const int64 row_stride = problem.upper ? n : 1, col_stride = problem.upper ? 1 : n;
    const int i = first_row(), j = first_col();
    Destination found = {problem.factor(matrix) + i * row_stride + j * col_stride,
                         row_stride * int64(sizeof(T)), col_stride * int64(sizeof(T)), n - i,
                         n - j};
#pragma unroll
    for (int r = 0; r < 4; ++r) found.units[r] = inverse_binade(scale(i + 8 * r));
    return found;
  }

  // On the diagonal the other warps need the step's blocks, and below it the tiles to the right.
  DEVICE void share_step(const Operand (&solved)[2][1], int step, Stored<Operand>* column) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int block = 2 * lane.warp + r;
      if (on_diagonal()) {
        if (block > step) shared.finishing.leaf.at(block, step).store(lane, solved[r][0]);
      } else if (block < blocks_in(row)) {
        column[block].store(lane, solved[r][0]);
      }
    }
    if (on_diagonal()) __syncthreads();
  }

  // The step's columns are always sums[0], and the later ones move up as they take its product.
  // That keeps the loop rolled, and its code in the instruction cache.
  DEVICE void take_step(Sums& sums, const Operand (&solved)[2][1], int step, int end) const {
#pragma unroll
    for (int c = 1; c < kBlocks; ++c) {
      if (step + c >= end) break;
      const Operand right[1] = {shared.finishing.leaf.at(step + c, step).load(lane, Side::kRight)};
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        sums[c - 1][r] = sums[c][r];
        add_block_products(sums[c - 1][r], solved[r], right);
      }
    }
  }

  // Calls fail(order) from one thread for each step that has a minor which is not positive.
  template <class Fail>
  DEVICE void finish(Sums& sums, Fail fail) const {
    Leaf& leaf = shared.finishing.leaf;
    RowExchange<T>& exchange = shared.finishing.of_warp[lane.warp];
    const int steps = blocks_in(col), first_block = 2 * lane.warp;
    const int end = on_diagonal() ? smaller(steps, first_block + 2) : steps;  // of this warp's work
    Destination factor = destination();
    Stored<Operand>* shared_column = operands(row) + col * kBlocks * blocks_in(row);

#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      T entries[kBlock];
      exchange.to_row(lane, sums[0], entries);
#pragma unroll
      for (int k = 0; k < kBlock; ++k) entries[k] = step < end ? -entries[k] : T(0);

      const bool factors = on_diagonal() && lane.warp == step / 2;
      if (factors) {
        const int failure = Panel::factor(lane, entries, step % 2 * kBlock, leaf.triangles[step]);
        const int order = left + step * kBlock + failure + 1;
        if (failure < kBlock && order <= n && lane.index == 0) fail(order);
      }
      if (on_diagonal()) __syncthreads();
      if (step < end && !factors) Panel::solve(entries, leaf.triangles[step]);

      Block<T> solved[2];
      exchange.to_blocks(lane, entries, solved);
      const Operand operand[2][1] = {{Operand::of(solved[0])}, {Operand::of(solved[1])}};
      share_step(operand, step, shared_column);
      take_step(sums, operand, step, end);
      factor.store_step(solved);
      shared_column += blocks_in(row);
    }
  }

  // The tile across the diagonal from this one.
  DEVICE void clear_mirror() const {
    const int near = (problem.upper ? row : col) * TILE + threadIdx.x;
    const int far = (problem.upper ? col : row) * TILE;
    if (near >= n) return;
    T* entry = problem.factor(matrix) + int64(far) * n + near;
#pragma unroll 8
    for (int left_to_do = smaller(TILE, n - far); left_to_do > 0; --left_to_do, entry += n)
      *entry = 0;
  }
};
