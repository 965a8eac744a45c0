// One tile of left-looking Cholesky, as in LAPACK's xPOTRF. From A's tile it takes the product of
// the finished tiles to its left (xGEMM). It is then finished by one panel of 16 columns at a step:
// on the diagonal by factoring, and below it by solving with the factored diagonal tile, the leaf.
//
// A block works on the tile, and each warp holds 32 of its rows. The registers hold L L' - A,
// scaled, so that every product is added. Past the matrix, A is zero.
#pragma once

#include "_blas/tile_product.cuh"
#include "_linalg/cholesky/blocked/relay.cuh"
#include "_linalg/cholesky/blocked/storage.cuh"
#include "_linalg/cholesky/blocked/totals.cuh"

template <class Operand, int TILE>
struct CholeskyTile {
  using T = typename Operand::Scalar;
  using Product = TileProduct<Operand, TILE>;
  using Panel = CholeskyPanel<Operand>;
  using Sums = typename Product::Sums;
  static constexpr int kFragments = Product::kFragments;

  struct Finishing {
    Leaf<Operand, TILE> leaf;
    RowExchange<T> of_warp[TILE / kWarpSize];
  };

  union Shared {
    typename Product::Shared product;
    Stored<Operand> neighbour[kFragments * kFragments];
    Finishing finishing;
  };
  static_assert(sizeof(Shared) == sizeof(typename Product::Shared));

  const CholeskyProblem<T>& problem;
  const Lane& lane;
  const int64 matrix;
  const int row, col;  // in tiles

  const int n = problem.n;
  const int top = row * TILE + lane.warp * kWarpSize, left = col * TILE;
  const CholeskyStorage<Operand, TILE> storage{problem, matrix};
  const int* const finished = problem.counters_of(problem.this_pass, matrix);
  Shared& shared = *dynamic_shared<Shared>();

  DEVICE bool on_diagonal() const { return row == col; }
  DEVICE bool follows() const { return problem.relays && on_diagonal() && col > 0; }
  DEVICE int fragments_in(int tile) const { return storage.fragments_in(tile); }

  // A lane has four rows, 8 apart, and pairs of columns, 8 apart. These find its r-th and c-th.
  DEVICE int first_row() const { return top + lane.g; }
  DEVICE int first_col() const { return left + 2 * lane.t; }
  DEVICE static int across(int c) { return c / 2 * 8 + c % 2; }
  DEVICE static T& entry_of(Fragment<T> (&fragments)[2], int r, int c) {
    return fragments[r / 2].at[c / 2 % 2][r % 2 * 2 + c % 2];
  }

  DEVICE void add_jitter(Sums& sums) const {
#pragma unroll
    for (int i = 0; i < 8 * kFragments; ++i) {
      const int c = i / 8, e = i % 8;
      if (c / 2 == lane.warp && Fragment<T>::row(lane, e) == Fragment<T>::col(lane, e)) {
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
      for (int c = 0; c < 4 * kFragments; ++c) {
        load_if(across(c) <= reach, entry_of(sums[c / 4], r, c) = 0, entry);
        entry = advanced(entry, c % 2 ? 7 * col_bytes : col_bytes);
      }
    }
  }

  DEVICE void scale_and_negate(Sums& sums) const {
    const T *const of_rows = storage.scales() + first_row(), *const of_cols =
                                                                 storage.scales() + first_col();
    T of_row[4];
#pragma unroll
    for (int r = 0; r < 4; ++r) of_row[r] = -of_rows[8 * r];
#pragma unroll
    for (int c = 0; c < 4 * kFragments; ++c) {
      const T of_col = of_cols[across(c)];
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
      return OperandRows<Operand>{storage.operands(tile, begin), fragments_in(tile),
                                  fragments_in(tile)};
    };
    const Totals<Operand, TILE> totals{problem.table->totals, col};
    Product::add(lane, sums, rows_of(row), rows_of(col), (end - begin) * kFragments, shared.product,
                 [&](int turn) { totals.after_run(begin * totals.kRunsInTile + turn + 1, sums); });
  }

  // A diagonal tile takes the one to its left step by step, as that is being solved.
  DEVICE void follow_neighbour(Sums& sums) const {
    const int rows = fragments_in(row), step_bytes = rows * sizeof(Stored<Operand>);
    Relay<TILE, kFragments * sizeof(Stored<Operand>)> relay{
        reinterpret_cast<char*>(shared.neighbour),
        reinterpret_cast<const char*>(storage.operands(row, col - 1)), kFragments * step_bytes,
        finished + row, col - 1};
#pragma unroll 1
    for (int step = 0; step < kFragments; ++step) {
      relay.await(step * step_bytes, (step + 1) * step_bytes);
      const Stored<Operand>* const column = shared.neighbour + step * rows;
      const auto own_fragment = [&](int r) {
        return column[smaller(2 * lane.warp + r, rows - 1)].load(lane, Side::kLeft);
      };
      const Operand own[2][1] = {{own_fragment(0)}, {own_fragment(1)}};
#pragma unroll
      for (int c = 0; c < kFragments; ++c) {
        if (c >= smaller(rows, 2 * lane.warp + 2)) break;
        const Operand right[1] = {column[c].load(lane, Side::kRight)};
        add_fragment_products(sums[c][0], own[0], right);
        add_fragment_products(sums[c][1], own[1], right);
      }
    }
    __syncthreads();
  }

  // The lane's entries of the factor, from those of the coming step on.
  struct Destination {
    T* corner;
    int64 row_bytes, col_bytes;
    int rows, cols;
    T units[4];

    DEVICE void store_step(Fragment<T> (&solved)[2]) {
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
      corner = advanced(corner, kFragment * col_bytes);
      cols -= kFragment;
    }
  };

  DEVICE Destination destination() const {
    const int64 row_stride = problem.upper ? n : 1, col_stride = problem.upper ? 1 : n;
    const int i = first_row(), j = first_col();
    Destination found = {problem.factor(matrix) + i * row_stride + j * col_stride,
                         row_stride * int64(sizeof(T)), col_stride * int64(sizeof(T)), n - i,
                         n - j};
#pragma unroll
    for (int r = 0; r < 4; ++r) found.units[r] = inverse_binade((storage.scales() + i)[8 * r]);
    return found;
  }

  // On the diagonal the other warps need the step's fragments, and below it the tiles to the right.
  DEVICE void share_step(const Operand (&solved)[2][1], int step, Stored<Operand>* column) const {
#pragma unroll
    for (int r = 0; r < 2; ++r) {
      const int fragment = 2 * lane.warp + r;
      if (on_diagonal()) {
        if (fragment > step)
          shared.finishing.leaf.below(step)[fragment - step - 1].store(lane, solved[r][0]);
      } else if (fragment < fragments_in(row)) {
        publish(lane, column[fragment], solved[r][0]);
      }
    }
    if (on_diagonal()) __syncthreads();
  }

  // The step's columns are always sums[0], and the later ones move up as they take its product.
  // That keeps the loop rolled, and its code in the instruction cache.
  DEVICE void take_step(Sums& sums, const Operand (&solved)[2][1], int step, int end) const {
#pragma unroll
    for (int c = 1; c < kFragments; ++c) {
      if (step + c >= end) break;
      const Operand right[1] = {shared.finishing.leaf.below(step)[c - 1].load(lane, Side::kRight)};
#pragma unroll
      for (int r = 0; r < 2; ++r) {
        sums[c - 1][r] = sums[c][r];
        add_fragment_products(sums[c - 1][r], solved[r], right);
      }
    }
  }

  // Gives the tiles below a range of the leaf's bytes. The warp that factors next has no time.
  DEVICE void publish_step(char* stored_leaf, int step, int begin, int end) const {
    const bool publishes = lane.warp == (step == 0 ? lane.warps - 1 : 0);
    if (on_diagonal() && publishes && col + 1 < problem.tiles) {
      publish(lane, stored_leaf, shared.finishing.leaf.bytes, begin, end);
    }
  }

  // Returns whether the thread's row has a pivot that is not positive and finite.
  DEVICE bool finish(Sums& sums) const {
    auto& leaf = shared.finishing.leaf;
    RowExchange<T>& exchange = shared.finishing.of_warp[lane.warp];
    const int steps = fragments_in(col), first_fragment = 2 * lane.warp;
    const int end =
        on_diagonal() ? smaller(steps, first_fragment + 2) : steps;  // of this warp's work
    // The step at which the lane's row meets the diagonal.
    const int own_fragment = on_diagonal() ? threadIdx.x / kFragment : kFragments;
    Destination factor = destination();  // its loads pass while the tile waits
    if (follows()) follow_neighbour(sums);
    Stored<Operand>* shared_column = storage.operands(row, col);
    char* const stored_leaf = storage.leaf(col).bytes;
    // A diagonal tile makes the leaf, so it has it whole and never waits.
    Relay<TILE, Leaf<Operand, TILE>::bytes_before(1)> relay{
        leaf.bytes, stored_leaf, sizeof(leaf), finished + col, col, on_diagonal()};
    if (!on_diagonal() && !problem.relays) relay.await_rest(0);

    bool failed = false;
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const int begin = leaf.bytes_before(step), next = leaf.bytes_before(step + 1);

      // With a row to each lane: factor the step's triangle or wait for it, and solve with it.
      T entries[kFragment] = {};
      exchange.take_fragments(lane, sums[0]);
      const Run<T>* const given = exchange.row_of(lane);
      if (on_diagonal() && lane.warp == step / 2) {
        failed |= Panel::factor(lane, entries, {given}, step % 2 * kFragment, leaf.triangle(step));
      }
      if (on_diagonal()) __syncthreads();
      relay.await(begin, next);
      if (step < own_fragment) Panel::solve(entries, {given}, leaf.triangle(step));

      // As fragments again: hand the step on, and take it from the later columns.
      Fragment<T> solved[2];
      exchange.to_fragments(lane, entries, solved);
      const Operand operand[2][1] = {{Operand::of(solved[0])}, {Operand::of(solved[1])}};
      share_step(operand, step, shared_column);
      publish_step(stored_leaf, step, begin, next);
      take_step(sums, operand, step, end);
      factor.store_step(solved);
      shared_column += fragments_in(row);
    }
    return failed && top + lane.index < n;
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
