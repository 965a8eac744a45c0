// P A = L U of a matrix of up to N rows and columns, and from it solutions, the inverse or the
// determinant, all in the shared memory of one team. A column of the team is a warp or a part of
// one. The matrix is padded with zeros to whole blocks, and followed by room for its sides.
#pragma once

#include "_linalg/lu/on_chip/factorization.cuh"
#include "_linalg/lu/on_chip/problem.cuh"
#include "_linalg/lu/on_chip/substitution.cuh"
#include "_linalg/lu/row_scale.cuh"

// Inverses and many sides go IN_CHUNKS. That is half of the compile, so it is a kernel of its own.
template <typename T, int N, bool IN_CHUNKS, class Team>
struct LuInSharedMemory {
  static constexpr int P = Team::kRows, R = N / P, W = smaller(N, kBlockOrder);
  using Real = RealOf<T>;
  using Arguments = LuProblem<T>;
  // A whole warp stores each of its teams' results in turn, which makes for longer runs.
  static constexpr int kSharers = larger(1, kWarpSize / Team::kSize),
                       kWriterRows = smaller(N, kWarpSize);
  static constexpr int kWriters = Team::kSize * kSharers;
  using Writers = ::Team<kWriterRows, kWriters / kWriterRows, kWriters>;
  using Solver = Substitution<T, N, Team>;

  struct Notes {
    Exchanges<N, W> exchanges;
    Divisor<T> divisors[N];
    Real scales[N];   // of A's rows
    T first_side[N];  // which arrives with A
    // An odd number of 16-byte words puts the teams of a warp in different banks.
    alignas(16) char padding[16];
  };

  const Team& team;
  const Arguments& args;
  const int64 matrix = args.shares.teams == 1 ? team.matrix() : team.matrix() / args.shares.teams;
  const int64 part = team.matrix() - matrix * args.shares.teams;
  const bool is_spare = matrix >= args.of_matrices.count;
  const Extent extent{int(args.of_matrices.rows), int(args.of_matrices.cols)};
  const Extent padded{N == W ? W : round_up(extent.rows, W), N == W ? W : round_up(extent.cols, W)};
  const Rows<T> a{dynamic_shared<T>() + team.slot * int(args.shares.entries),
                  N + Rows<T>::kPerWord};
  Notes& notes = team.template shared<Notes>();

  // Each thread follows its row back through the exchanges.
  DEVICE void read_pivots() const {
    int* const pivots = notes.exchanges.pivots;
    const int* const given = args.pivots_of(matrix);
    for (int k = team.rank; k < extent.rows; k += Team::kSize) {
      pivots[k] = args.given_pivot(given, k);
    }
    team.sync();
#pragma unroll 1
    for (int i = team.rank; i < extent.rows; i += Team::kSize) {
      int row = i;
#pragma unroll 4
      for (int k = extent.rows - 1; k >= 0; --k)
        row = row == k ? pivots[k] : row == pivots[k] ? k : row;
      notes.exchanges.order[i] = row;
    }
  }

  DEVICE void load() const {
    const T* const from = memory_of(args.matrices) + args.of_matrices.offset(matrix);
    fetch(team, a, from, args.of_matrices, extent, padded, [](int i) { return i; });
    const T* const given = args.sides ? side(0) : nullptr;
#pragma unroll
    for (int done = 0; done < N; done += Team::kSize) {
      const int i = done + team.rank;
      if (i >= N) continue;
      notes.exchanges.order[i] = i, notes.scales[i] = 1;
      if (given && i < extent.rows) {
        copy_async<sizeof(T)>(notes.first_side + i, given + i * args.of_sides.row_stride, true);
      }
    }
    end_batch_of_copies();
    if (args.factored) read_pivots();
    wait_for_copies(0);
    team.sync();
    if (is_conjugated(args.matrices)) conjugate_in_place(team, a, extent);
  }

  DEVICE Real size_of_row(int i) const {
    Real sizes[4] = {};
#pragma unroll 4
    for (int j = 0; j < padded.cols; j += 4) {
      const Run<T> run = a.run(i, j);
#pragma unroll
      for (int e = 0; e < 4; ++e) sizes[e] = fmax(sizes[e], sum_of_parts(run.at[e]));
    }
    return fmax(fmax(sizes[0], sizes[1]), fmax(sizes[2], sizes[3]));
  }

  DEVICE void raise_tiny_rows() const {
    Real least = infinity<Real>(), largest = 0;
#pragma unroll 1
    for (int i = team.rank; i < extent.rows; i += Team::kSize) {
      const Real size = size_of_row(i);
      least = fmin(least, size), largest = fmax(largest, size);
    }
    const Real floor = row_floor(team.max(largest));
#pragma unroll 1
    for (int i = team.rank; least < floor && i < extent.rows; i += Team::kSize) {
      const Real scale = notes.scales[i] = row_scale(size_of_row(i), floor);
#pragma unroll 1
      for (int j = 0; j < extent.cols; j += 4) {
#pragma unroll
        for (int e = 0; e < 4; ++e) a.run(i, j).at[e] *= scale;
      }
    }
    team.sync();
  }

  // What the diagonal tells. One column of the team does this.
  DEVICE void report(bool writes) const {
    const int steps = smaller(extent.rows, extent.cols);
    Determinant<T> determinant;
    int after_zero = 0;  // the steps from the first zero pivot on
#pragma unroll 1
    for (int k = team.row; k < steps; k += P) {
      const int pivot = notes.exchanges.pivots[k];
      if (a.at(k, k) == 0) after_zero = larger(after_zero, steps - k);
      if (args.det) {
        determinant.multiply(a.at(k, k), pivot != k);
        determinant.exponent -= exponent_of_scale(notes.scales[k]);
      }
      if (args.pivots && writes) args.pivots[matrix * steps + k] = pivot + 1;
    }
    if (args.info) {
      after_zero = largest_of<P>(after_zero);
      if (team.row == 0 && writes)
        report_info(args.info, matrix, after_zero ? steps - after_zero + 1 : 0);
    }
    if (args.det) {
      determinant.template multiply_across_lanes<P>();
      if (team.row == 0 && writes) args.store(matrix, determinant);
    }
  }

  // Calls store(job) for those of the warp's teams that have a matrix.
  template <class Store>
  DEVICE void for_each_sharer(Store store) const {
#pragma unroll(kSharers > 1 ? 2 : 1)
    for (int index = 0; index < kSharers; ++index) {
      const Team sharer{team.slot / kSharers * kSharers + index};
      const LuInSharedMemory job{sharer, args};
      if (!job.is_spare) store(job);
    }
  }

  DEVICE void store_factors() const {
    if (part > 0) return;
    store_columns<N>(
        Writers(), args.factors + matrix * extent.rows * extent.cols, a, extent,
        [](int i) { return i; }, [](int j) { return Destination<T>{j, 1}; });
  }

  DEVICE void factor() const {
    if (!args.factors) raise_tiny_rows();
    Factorization<T, N, Team>{team, a, extent, notes.exchanges}.run(args.factors || args.solutions);
    if (column_of(team) == Team::kCols - 1) report(!is_spare && part == 0);
    if (args.factors) for_each_sharer([](const auto& job) { job.store_factors(); });
  }

  // Where row i of the triangles' side comes from, and where that of their solution goes.
  DEVICE int source(int i) const { return args.adjoint ? i : notes.exchanges.order[i]; }
  DEVICE int target(int i) const { return args.adjoint ? notes.exchanges.order[i] : i; }

  DEVICE const T* side(int64 j) const {
    return memory_of(args.sides) + args.of_sides.offset(matrix) + j * args.of_sides.col_stride;
  }

  DEVICE T* solution(int64 j) const {
    return args.solutions + (matrix * args.of_sides.cols + j) * extent.rows;
  }

  DEVICE void solve_each_side(const Solver& solver) const {
#pragma unroll 1
    for (int j = column_of(team); j < args.of_sides.cols; j += Team::kCols) {
      const T* const given = side(j);
      T x[R] = {};
#pragma unroll
      for (int r = 0; r < R; ++r) {
        const int i = team.row_of(r);
        if (i >= extent.rows) continue;
        const int row = source(i);
        x[r] = notes.first_side[row];
        load_if(j > 0, x[r], given + row * args.of_sides.row_stride);
        x[r] = conjugate(x[r], is_conjugated(args.sides)) * notes.scales[row];
      }
      solver.template solve_side<true>(x);
      solver.template solve_side<false>(x);
#pragma unroll
      for (int r = 0; r < R; ++r) {
        const int i = team.row_of(r);
        store_if(i < extent.rows && !is_spare, solution(j) + target(i), x[r]);
      }
    }
  }

  // The sides that the team has in shared memory at one time. An inverse replaces the factors.
  struct Chunk {
    Rows<T> x;
    int64 left;
    Extent given;
  };

  DEVICE Rows<T> room() const { return a.from(padded.rows, 0); }

  DEVICE Chunk chunk_at(int index) const {
    const int width = args.shares.width;
    const int64 left = (part * args.shares.chunks + index) * width,
                rest = args.of_sides.cols - left;
    const Rows<T> x = {&a.at(args.sides ? padded.rows : 0, 0),
                       (args.sides ? width : N) + Rows<T>::kPerWord};
    return {x, left, {extent.rows, rest < 0 ? 0 : rest < width ? int(rest) : width}};
  }

  DEVICE void load_sides(const Chunk& chunk) const {
    fetch(team, chunk.x, side(chunk.left), args.of_sides, chunk.given,
          {padded.rows, int(args.shares.width)}, [&](int i) { return source(i); });
    wait_for_copies(0);
    if (is_conjugated(args.sides)) {
      team.sync();
      conjugate_in_place(team, chunk.x, {extent.rows, int(args.shares.width)});
    }
    if (args.factored || args.factors) return;
    team.sync();
#pragma unroll 1
    for (int i = team.rank; i < extent.rows; i += Team::kSize) {
      const Real scale = notes.scales[source(i)];
#pragma unroll 1
      for (int j = 0; scale != 1 && j < chunk.given.cols; ++j) chunk.x.at(i, j) *= scale;
    }
  }

  DEVICE void save_diagonal_blocks() const {
#pragma unroll 2
    for (int e = 4 * team.rank; e < padded.cols * W; e += 4 * Team::kSize) {
      const int i = e / W, j = i / W * W + e % W;
      room().run(i % W, j) = a.run(i, j);
    }
  }

  DEVICE void store_solutions(const Chunk& chunk) const {
    const auto destination_of = [&](int j) {
      if (args.sides) return Destination<T>{j, 1};
      const int row = notes.exchanges.order[j];
      return Destination<T>{row, notes.scales[row]};
    };
    store_columns<N>(
        Writers(), solution(chunk.left), chunk.x, chunk.given, [&](int i) { return target(i); },
        destination_of);
  }

  DEVICE void solve_in_chunks(const Solver& solver) const {
#pragma unroll 1
    for (int index = 0; index < args.shares.chunks; ++index) {
      const Chunk chunk = chunk_at(index);
      args.sides ? load_sides(chunk) : save_diagonal_blocks();
      team.sync();
      const typename Solver::Places places{chunk.x, chunk.given.cols, !args.sides, room()};
      solver.template sweep<true>(places);
      solver.template sweep<false>(places);
      for_each_sharer([&](const auto& job) { job.store_solutions(job.chunk_at(index)); });
      team.sync();
    }
  }

  DEVICE void solve() const {
#pragma unroll 1
    for (int k = team.rank; k < padded.rows; k += Team::kSize) {
      notes.divisors[k] = Divisor<T>::of(k < extent.rows ? a.at(k, k) : T(1));
    }
    team.sync();
    const Solver solver{team, a, padded.rows, notes.divisors, args.adjoint != 0};
    if constexpr (IN_CHUNKS) {
      solve_in_chunks(solver);
    } else {
      solve_each_side(solver);
    }
  }

  DEVICE static void run(const Arguments& args) {
    const Team team;
    const LuInSharedMemory job{team, args};
    job.load();
    if (!args.factored) job.factor();
    if (args.solutions) job.solve();
  }
};
