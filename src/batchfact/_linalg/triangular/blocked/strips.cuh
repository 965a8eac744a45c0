// Solves T X = B for many sides (the BLAS's xTRSM), on the tensor cores and with no copy of T or X.
//
// A strip of X is solved in tiles of 64 rows. A tile sums the product of its rows of T with the
// strip's earlier tiles, and then goes through its own rows in panels, each as deep as a slab: it
// solves a panel by substitution, and adds its terms to the sums too. An inverse of the
// diagonal tile would cost kernel matrices their accuracy.
//
// Each warp has sides of its own, and holds the sums transposed. T, X and at last B pass through
// the same stages of shared memory.
#pragma once

#include "_linalg/triangular/blocked/problem.cuh"
#include "_linalg/triangular/blocked/sums.cuh"

template <typename T, int SIDES_A_WARP, bool BY_ROWS, bool AS_WARPGROUP>
struct SolveStrips {
  using Arguments = TriangularProblem;
  static constexpr int kWidth = kWarps * SIDES_A_WARP;

  using Sums = TileSums<T, SIDES_A_WARP, AS_WARPGROUP>;
  using OfTriangle = Slab<T, kTile, BY_ROWS>;
  using OfSides = Slab<T, SIDES_A_WARP, true>;
  using Piece = typename OfSides::Piece;
  static constexpr int kDepth = OfSides::kDepth, kPiece = OfSides::kPiece;
  static constexpr int kTurnsATile = kTile / kDepth;

  struct Stage {
    OfTriangle triangle;
    OfSides sides[kWarps];
  };

  const Arguments& problem;
  const Lane& lane;
  const int64 strip;
  const int64 matrix;
  const int left;  // the strip's first side

  const int n = problem.of_solutions.rows;
  const bool upper = problem.upper;
  const int side = left + lane.warp * SIDES_A_WARP + lane.index % SIDES_A_WARP;
  // Sides that the matrix lacks may repeat its last, and are never stored.
  const int read_place = problem.place(matrix, smaller(side, problem.of_solutions.cols - 1));
  const int place = side < problem.of_solutions.cols ? read_place : -1;
  const bool has_sides = left + lane.warp * SIDES_A_WARP < problem.of_solutions.cols;
  const T* const triangle = problem.triangle<T>(matrix);
  const T* const given = problem.given<T>(matrix);
  T* const solved = problem.solved<T>(matrix);
  Stage* const stages = dynamic_shared<Stage>();

  // The warp's sides, from a row on.
  template <typename Entry>
  DEVICE auto sides_of(Entry* first, int64 row_stride, int64 col_stride, int row, int rows) const {
    Entry* const corner = first + row * row_stride;
    const auto start = [=, place = place](int line, bool& present) {
      const int column = __shfl_sync(kAllLanes, place, line);
      present = column >= 0;
      return corner + unsigned(column) * col_stride;
    };
    return lines_of(start, corner, col_stride, row_stride, rows - row, n);
  }

  DEVICE void fetch(Stage& stage, int top, int column, bool is_own) const {
    const Layout &of_t = problem.of_triangles, &of_b = problem.of_sides,
                 &of_x = problem.of_solutions;
    stage.triangle.template fetch<kThreads>(threadIdx.x,
                                            lines_from<BY_ROWS>(triangle, of_t, n, top, column));
    if (has_sides) {
      stage.sides[lane.warp].template fetch<kWarpSize>(
          lane.index, sides_of(is_own ? given : solved, is_own ? of_b.row_stride : of_x.row_stride,
                               is_own ? of_b.col_stride : of_x.col_stride, column,
                               is_own && problem.of_identity ? 0 : n));
    }
    end_batch_of_copies();
  }

  // Whether the lines of T and X are in pieces, and lie under 2^32 bytes apart.
  DEVICE bool has_plain_lines() const {
    const Layout &of_t = problem.of_triangles, &of_x = problem.of_solutions;
    const auto is_plain = [](const T* first, int64 between, int64 step) {
      return (int64(first) / int(sizeof(T)) | between) % kPiece == 0 && between < 1 << 28 &&
             step == 1;
    };
    return is_plain(solved, of_x.col_stride, of_x.row_stride) &&
           (BY_ROWS ? is_plain(triangle, of_t.row_stride, of_t.col_stride)
                    : is_plain(triangle, of_t.col_stride, of_t.row_stride));
  }

  DEVICE void fetch_whole(Stage& stage, int top, int column) const {
    const Layout& of_t = problem.of_triangles;
    const auto line_of = [](const T* first, unsigned line, unsigned between) {
      return advanced(first, static_cast<unsigned long long>(line) * unsigned(between * sizeof(T)));
    };
    stage.triangle.template fetch_whole<kThreads>(threadIdx.x, [&](int line, int first) {
      return BY_ROWS ? line_of(triangle + column + first, top + line, of_t.row_stride)
                     : line_of(triangle + top + first, column + line, of_t.col_stride);
    });
    stage.sides[lane.warp].template fetch_whole<kWarpSize>(lane.index, [&](int line, int first) {
      const int own = __shfl_sync(kAllLanes, read_place, line);
      return line_of(solved + column + first, own, problem.of_solutions.col_stride);
    });
    end_batch_of_copies();
  }

  DEVICE void store(OfSides& slab, int row) const {
    const Layout& layout = problem.of_solutions;
    slab.template store<kWarpSize>(lane.index,
                                   sides_of(solved, layout.row_stride, layout.col_stride, row, n));
  }

  DEVICE void subtract(OfSides& slab, const Sums& sums, int panel) const {
    struct alignas(2 * sizeof(T)) Pair {
      T at[2];
    };
    const auto from_pair = [&](int side, int row, int half, int group, int e) {
      Pair& pair = reinterpret_cast<Pair&>(slab.at(side, row - panel * kDepth));
      const Pair before = pair;
      pair = {
          {before.at[0] - sums.sum(half, group, e), before.at[1] - sums.sum(half, group, e + 1)}};
    };
    Sums::for_pairs(lane, panel * kDepth / 8, (panel + 1) * kDepth / 8, from_pair);
  }

  // Each lane solves a side with the panel's triangle, whose first entry is given. Lane i has the
  // inverse of row i's diagonal entry. A row's terms are summed from zero, and subtracted once.
  template <bool UPPER>
  DEVICE static void substitute(T (&x)[kDepth], const T& corner, T inverse) {
    using Line = Piece[sizeof(OfTriangle::lines[0]) / sizeof(Piece)];
    const Line* const lines = reinterpret_cast<const Line*>(&corner);
    T terms[kDepth] = {};
#pragma unroll
    for (int done = 0; done < kDepth; ++done) {
      const int i = UPPER ? kDepth - 1 - done : done;
      Piece line[kDepth / kPiece];
#pragma unroll
      for (int j = 0; j < kDepth / kPiece; ++j) line[j] = lines[i][j];
      const auto finish = [&] { x[i] = (x[i] - terms[i]) * __shfl_sync(kAllLanes, inverse, i); };
      if (!BY_ROWS) finish();
#pragma unroll
      for (int other = 0; other < kDepth; ++other) {
        const int j = UPPER ? kDepth - 1 - other : other;
        const T factor = line[j / kPiece].at[j % kPiece];
        if (BY_ROWS && other < done) terms[i] = fma(factor, x[j], terms[i]);
        if (!BY_ROWS && other > done) terms[j] = fma(factor, x[i], terms[j]);
      }
      if (BY_ROWS) finish();
    }
  }

  // The panel begins at this row of the matrix. Its part of B in the stage becomes that of X.
  DEVICE void solve_panel(const Sums& sums, Stage& stage, int row) const {
    const int panel = row % kTile / kDepth, own = lane.index % kDepth;
    OfSides& slab = stage.sides[lane.warp];
    const bool is_unit = problem.unit_diagonal || row + own >= n;
    const T inverse = 1 / (is_unit ? T(1) : stage.triangle.at(kDepth * panel + own, own));
#pragma unroll
    for (int each = 0; each < kTurnsATile; ++each) {
      // If the compiler knew them to be equal, it would index the registers by `panel`.
      if (each == afresh(panel)) subtract(slab, sums, each);
    }
    __syncwarp();
    T* const entries = &slab.at(lane.index % SIDES_A_WARP, 0);
    const bool writes = lane.index < SIDES_A_WARP;
    if (problem.of_identity && writes && unsigned(side - row) < kDepth) entries[side - row] += 1;
    T x[kDepth];
#pragma unroll
    for (int j = 0; j < kDepth; j += kPiece) {
      const Piece piece = writes ? reinterpret_cast<Piece&>(entries[j]) : Piece{};
#pragma unroll
      for (int e = 0; e < kPiece; ++e) x[j + e] = piece.at[e];
    }
    const T& corner = stage.triangle.at(kDepth * panel, 0);
    upper ? substitute<true>(x, corner, inverse) : substitute<false>(x, corner, inverse);
#pragma unroll
    for (int j = 0; j < kDepth; j += kPiece) {
      Piece piece;
#pragma unroll
      for (int e = 0; e < kPiece; ++e) piece.at[e] = x[j + e];
      if (writes) reinterpret_cast<Piece&>(entries[j]) = piece;
    }
    __syncwarp();
    store(slab, row);
  }

  // Solves the tile from row `top` on, which has `earlier` tiles before it in its strip. A turn
  // takes one stage: first those of the earlier panels, and then the tile's own.
  DEVICE void solve_tile(int top, int earlier) const {
    const int own = earlier * kTurnsATile, turns = own + kTurnsATile;
    const auto column_of = [&](int turn) {
      return upper ? top + (turns - 1 - turn) * kDepth : top + (turn - own) * kDepth;
    };
    int* const finished = problem.messages<int>() + strip;  // counts the panels
    auto& seen = static_shared<int[2]>();  // alternate, so that one barrier does for each look
    const bool is_whole = top + kTile <= n && has_plain_lines();
    Sums sums = {};

    int ready = problem.group && earlier ? 0 : turns;
#pragma unroll 1
    for (int turn = 0, fetched = 0, looks = 0; turn < turns;) {
      // The block waits for other tiles only when it has nothing else to do.
      const bool has_work = fetched > turn, must_look = ready < smaller(turns, turn + kStages);
      if (must_look && threadIdx.x == 0) {
        int count;
        while ((count = load_acquire(finished)) <= turn && !has_work)
          wait_for_change(finished, count);
        seen[looks % 2] = count;
      }
      if (has_work) wait_for_copies(fetched - turn - 1);
      __syncthreads();
      if (problem.group && turn > own && threadIdx.x == 0) raise_release(finished, turn);
      if (must_look) {
        const int count = __shfl_sync(kAllLanes, seen[looks++ % 2], 0);
        ready = count >= own ? turns : count;
      }
#pragma unroll 1
      for (; fetched < smaller(ready, turn + kStages); ++fetched) {
        Stage& stage = stages[unsigned(fetched) % kStages];
        const int column = column_of(fetched);
        if (is_whole && fetched < own && column + kDepth <= n) {
          fetch_whole(stage, top, column);
        } else {
          fetch(stage, top, column, fetched >= own);
        }
      }
      if (!has_work) continue;
      Stage& stage = stages[unsigned(turn) % kStages];
      const int column = column_of(turn);
      if (turn % kTurnsATile == 0) sums.end_tile();
      if (turn >= own && column < n && has_sides) solve_panel(sums, stage, column);
      // The sums of rows that are solved take terms of the other triangle, and are not used again.
      ++turn;
      const bool is_wanted = turn < turns && column < n && (AS_WARPGROUP || has_sides);
      if (is_wanted) sums.add(lane, stage.sides[lane.warp], stage.triangle, stages + kStages);
    }
    __syncthreads();
    if (problem.group && threadIdx.x == 0) raise_release(finished, turns);
  }

  DEVICE void clear_tile(int top) const {
    OfSides& slab = stages[0].sides[lane.warp];
#pragma unroll
    for (int k = 0; k < kDepth; k += kPiece) {
      if (lane.index < SIDES_A_WARP) reinterpret_cast<Piece&>(slab.at(lane.index, k)) = {};
    }
    __syncwarp();
#pragma unroll 1
    for (int row = top; row < top + kTile; row += kDepth) store(slab, row);
    __syncwarp();
  }

  DEVICE static void run(const Arguments& problem) {
    const Lane lane;
    wait_for_previous_kernel();
    const Layout& layout = problem.of_solutions;
    const unsigned across = ceil_div(layout.cols, kWidth), tiles = ceil_div(layout.rows, kTile);
    const auto [strip, begin, end] = problem.draw(layout.count * across, tiles);
    const int left = unsigned(strip) % across * kWidth;
    const SolveStrips own{problem, lane, strip, unsigned(strip) / across, left};
    // With the identity, X is a triangle too, and a strip begins with tiles of zeros.
    const int last = smaller(left + kWidth, layout.cols) - 1;
    const int zeros = !problem.of_identity ? 0
                      : problem.upper      ? tiles - 1 - last / kTile
                                           : left / kTile;
#pragma unroll 1
    for (int step = begin; step < end; ++step) {
      const int top = (problem.upper ? tiles - 1 - step : step) * kTile;
      step < zeros ? own.clear_tile(top) : own.solve_tile(top, step - zeros);
    }
  }
};
