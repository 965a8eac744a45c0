// One tile of left-looking Cholesky, as in LAPACK's xPOTRF. From A's tile it takes the product of
// the finished tiles to its left (xGEMM). It is then finished: on the diagonal by factoring, and
// below it by solving with the factored diagonal tile, the leaf.
//
// A block works on the tile, and each warp holds 16 of its rows.
#pragma once

#include "_linalg/cholesky/blocked/product.cuh"
#include "_linalg/cholesky/blocked/relay.cuh"
#include "_linalg/cholesky/blocked/storage.cuh"

template <class Operand, int TILE, int STAGES, bool LEAN>
struct CholeskyTile {
  using T = typename Operand::Scalar;
  using Product = RowProduct<Operand, TILE, STAGES, LEAN>;
  using Factoring = LeafFactoring<Operand, TILE>;
  using Sums = typename Product::Sums;
  using Row = typename Sums::Row;
  static constexpr int kFragments = TILE / kFragment, kThreads = kFragments * kWarpSize;

  union Shared {
    typename Product::Ring ring;
    typename Factoring::Shared factoring;
    struct {
      typename Factoring::Shared unused;  // the first warp starts on it while others still follow
      Stored<Operand> columns[2][kFragments];
    } neighbour;
  };
  static_assert(sizeof(Shared) == sizeof(typename Product::Ring));

  // What the tile needs after its products. Each wait for a counter empties the L1 cache, and the
  // products leave no registers for it.
  struct Notes {
    T* factor;
    Leaf<Operand, TILE>* leaf;
    Stored<Operand>* operands;  // of its own, or of the neighbour of a diagonal tile
    T scales[TILE];
  };

  const CholeskyProblem<T>& problem;
  const Lane& lane;
  Shared& shared;
  Notes& notes;
  Product& product;
  Factoring& factoring;
  const int64 matrix;
  const int row, col;  // in tiles

  const int n = problem.n;
  const int top = row * TILE + lane.warp * kFragment, left = col * TILE;
  const CholeskyStorage<Operand, TILE> storage{problem, matrix};
  const int* const finished = problem.counters_of(problem.this_pass, matrix);

  DEVICE bool on_diagonal() const { return row == col; }
  DEVICE bool relays() const { return !LEAN && problem.relays; }
  DEVICE bool follows() const { return relays() && on_diagonal() && col > 0; }
  DEVICE int rows() const { return storage.fragments_in(row); }

  DEVICE void read(Row& sums) const {
    StripSource<T>(lane, problem.input(matrix), problem.layout, top, left).read(sums);
  }

  // A barrier must come between this and `factor` or `solve`.
  DEVICE void scale(Row& sums) const {
    const T* const scales = storage.scales();
    if (lane.index < kFragment)
      notes.scales[lane.warp * kFragment + lane.index] = scales[top + lane.index];
    if (threadIdx.x == 0) {
      notes.factor = problem.factor(matrix);
      notes.leaf = col + 1 < problem.tiles ? &storage.leaf(col) : nullptr;
      notes.operands = storage.operands(row, col - follows());
    }
    if (on_diagonal() && problem.jitter != 0)
      add_to_diagonal(lane, sums, problem.jitter_of(matrix));
    scale_and_negate(lane, sums, scales + top, scales + left);
  }

  // Takes the columns of tiles from `begin` to `end`.
  DEVICE void update(Sums& sums, int begin, int end) const {
    const typename Product::Rows both{storage.operands(row, 0), storage.operands(col, 0), rows()};
    product.add(sums, both, begin * Product::kRunsInTile, end * Product::kRunsInTile);
  }

  DEVICE StripDestination<T> destination() const {
    const T* const scales = notes.scales + lane.warp * kFragment;
    return {lane, notes.factor, n, problem.upper != 0, top, left, scales, LEAN};
  }

  // A diagonal tile takes the one to its left step by step, as that is being solved.
  DEVICE void follow_neighbour(Row& sums) const {
    const int bytes = rows() * sizeof(Stored<Operand>);
    Relay<kThreads, sizeof(shared.neighbour.columns[0])> relay{
        reinterpret_cast<const char*>(notes.operands), finished + row, col - 1};
    relay.ask(0, bytes);
#pragma unroll 1
    for (int step = 0; step < kFragments; ++step) {
      Stored<Operand>* const column = shared.neighbour.columns[step % 2];
      relay.await(column, step * bytes, (step + 1) * bytes);
      if (step + 1 < kFragments) relay.ask((step + 1) * bytes, (step + 2) * bytes);
      if (lane.warp >= rows()) continue;
      const Operand own = column[lane.warp].load(lane, Side::kLeft);
      take_products<0>(lane, sums, own, column, lane.warp + 1);
    }
  }

  // Returns the order of the first minor that the thread found not to be positive definite, or 0.
  DEVICE int factor(Row& sums) const {
    StripDestination<T> factor = destination();
    if (follows()) follow_neighbour(sums);
    char* const published = reinterpret_cast<char*>(notes.leaf);
    const auto at_same_place = [&](auto& part) -> auto& {
      const int offset = reinterpret_cast<char*>(&part) - shared.factoring.leaf.bytes;
      return reinterpret_cast<decltype(part)>(published[offset]);
    };
    const int failed = factoring.factor(sums, rows(), factor, [&](auto& part, const auto& value) {
      if (published) publish(lane, at_same_place(part), value);
    });
    return failed < kFragment && top + failed < n ? top + failed + 1 : 0;
  }

  DEVICE void solve(Row& sums) const {
    auto& leaf = shared.factoring.leaf;
    Relay<kThreads, Leaf<Operand, TILE>::bytes_before(1)> relay{notes.leaf->bytes, finished + col,
                                                                col};
    relays() ? relay.ask(0, leaf.bytes_before(1)) : relay.await_whole(leaf.bytes, sizeof(leaf));
    StripDestination<T> factor = destination();
    Stored<Operand>* own = notes.operands + lane.warp;
#pragma unroll 1
    for (int step = 0; step < kFragments; ++step, own += rows()) {
      if (relays()) {
        const int next = leaf.bytes_before(step + 1);
        relay.await(&leaf.triangle(step), leaf.bytes_before(step), next);
        if (step + 1 < kFragments) relay.ask(next, leaf.bytes_before(step + 2));
      }
      Fragment<T> solved = sums[0];
      PanelSolve<Operand>::solve(lane, solved, leaf.triangle(step));
      const Operand operand = Operand::of(solved);
      if (lane.warp < rows()) publish(lane, *own, operand);
      take_products<1>(lane, sums, operand, leaf.below(step), kFragments - 1 - step);
      factor.write_next(solved);
    }
  }

  // The tile across the diagonal from this one, by wide stores.
  DEVICE void clear_mirror() const {
    constexpr int kWidth = 16 / sizeof(T), kAcross = TILE / kWidth, kLines = kThreads / kAcross;
    const int near = (problem.upper ? row : col) * TILE, far = (problem.upper ? col : row) * TILE;
    const int own = threadIdx.x % kAcross, j = threadIdx.x / kAcross;
    const int length = smaller(TILE, n - near), lines = n - far - j;
    T* const first = problem.factor(matrix) + int64(far + j) * n + near;
    // A thread's lines are all aligned alike. What its wide stores leave at both ends goes singly.
    static_assert(kLines % kWidth == 0);
    const int head = -int64(first) / int(sizeof(T)) & (kWidth - 1);
    const int wide = (length - head) / kWidth, single = own < head ? own : own + wide * kWidth;
    const int wide_lines = own < wide ? lines : 0, single_lines = single < length ? lines : 0;
    const T zeros[kWidth] = {};
#pragma unroll 8
    for (int done = 0; done < TILE; done += kLines)
      store_if(done < wide_lines, first + int64(done) * n + (head + own * kWidth), zeros);
    if (n % kWidth == 0) return;
#pragma unroll 8
    for (int done = 0; done < TILE; done += kLines)
      store_if(done < single_lines, first + int64(done) * n + single, zeros[0]);
  }
};
