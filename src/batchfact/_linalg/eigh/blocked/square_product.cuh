// `product.cuh` in float on Hopper. The coefficients are never stored: each lane works out its own,
// as the left operand of a warpgroup's product.
//
// A tile is SLABS slabs of 128 new eigenvectors, and blocks take the tiles in turn. For each 64 old
// eigenvectors, their squares of the basis and their sources arrive in a stage of shared memory.
#pragma once

#include "_blas/ring.cuh"
#include "_linalg/eigh/blocked/merges.cuh"
#include "_linalg/eigh/blocked/slab.cuh"

template <int SLABS, bool FAST, bool ALIGNED>
struct MergeSquares {
  using Arguments = Level<float>;
  static constexpr int kColumns = kWorkerWarps * kFragment;

  struct Stage {
    StoredSquare basis[SLABS];
    Merges<float>::Solver::Source sources[kSquare];
  };
  using Stages = Ring<Stage, SLABS == 4 ? 3 : 6>;

  struct Tile {
    int matrix, first_col, top;
    Rows old;  // the old eigenvectors that are not zero in its rows
  };

  template <class Visit>
  DEVICE static void for_tiles(const Arguments& level, Visit visit) {
    const int n = level.problem.n, half = level.half;
    const unsigned across = ceil_div(n, kColumns),
                   down = ceil_div(smaller(2 * half, n), SLABS * kSquare);
#pragma unroll 1
    for (unsigned i = blockIdx.x; i < unsigned(level.problem.count) * across * down;
         i += gridDim.x) {
      const int matrix = i / across / down, first_col = i % across * kColumns;
      const int top = (first_col & -(2 * half)) + i / across % down * SLABS * kSquare;
      const Rows old = {top & -half, smaller((top & -half) + half, n)};
      if (top < n && !level.problem.skips(matrix)) visit(Tile{matrix, first_col, top, old});
    }
  }

  // Only the kernel for `fast` has the code for sources in float.
  DEVICE static bool has_float_sources(const Arguments& level, const Tile& tile) {
    return FAST && level.is_in_float(tile.matrix);
  }

  DEVICE static void supply(const Arguments& level, const Tile& tile, Stages& stages) {
    const int n = level.problem.n, slabs = ceil_div(n, kSquare), slab = tile.top / kSquare;
    const StoredSquare* basis =
        level.squares(tile.matrix, level.half, level.basis_in_output) + slab;
    const auto bring_sources = [&](auto real, Stage& stage, Gate& gate, int first) {
      const auto* const sources = Merges<float, decltype(real)>(level.problem, tile.matrix).sources;
      gate.bring(stage.sources, sources + first, smaller(kSquare, n - first) * sizeof(*sources));
    };
    const bool is_in_float = has_float_sources(level, tile);
#pragma unroll 1
    for (int first = tile.old.begin; first < tile.old.end; first += kSquare, basis += slabs) {
      stages.fill([&](Stage& stage, Gate& gate) {
        gate.bring(stage.basis, basis, smaller(SLABS, slabs - slab) * sizeof(StoredSquare));
        is_in_float ? bring_sources(0.0f, stage, gate, first)
                    : bring_sources(0.0, stage, gate, first);
      });
    }
  }

  const Arguments& level;
  const Tile& tile;
  Stages& stages;

  const Lane lane;
  const Group<float> group{level, tile.matrix, tile.first_col};
  const int n = level.problem.n, slabs = ceil_div(n, kSquare), first_slab = tile.top / kSquare;
  const int left = tile.first_col + lane.warp * kFragment;

  DEVICE int own(int r) const { return left + lane.g + 8 * r; }

  // Of the old eigenvectors from `first` on. Eigenpairs that are not merged stay as they are.
  template <class Source, class Root, typename Real>
  DEVICE SquareRows coefficients(const Source* sources, int first, const Root (&roots)[2],
                                 const Real (&scales)[2]) const {
    SquareSums found;
    const auto column = [&](int i) {
      return i / 8 * kFragment + Fragment<float>::col(lane, i % 8);
    };
#pragma unroll
    for (int i = 0; i < 32; ++i) {
      const int r = i / 2 % 2;
      found.entry(i / 8, i % 8) = sources[column(i)].coefficient(roots[r]) * scales[r];
    }
    const Rows merged = group.merged;
    if (smaller(first, left) < merged.begin ||
        larger(first + kSquare, left + kFragment) > merged.end) {
#pragma unroll
      for (int i = 0; i < 32; ++i) {
        const int from = first + column(i), to = own(i / 2 % 2);
        float& entry = found.entry(i / 8, i % 8);
        entry = merged.has(from) && merged.has(to) ? entry : from == to ? kOperandHeight : 0;
      }
    }
    return SquareRows::of(found, 1);
  }

  template <typename Real>
  DEVICE void multiply(SquareSums (&sums)[SLABS]) const {
    const Merges<float, Real> merges(level.problem, tile.matrix);
    using Solver = typename Merges<float, Real>::Solver;
    const int rows[2] = {smaller(own(0), n - 1), smaller(own(1), n - 1)};
    const typename Solver::Root roots[2] = {merges.roots[rows[0]], merges.roots[rows[1]]};
    const Real scales[2] = {merges.scale(rows[0]) * kOperandHeight,
                            merges.scale(rows[1]) * kOperandHeight};
#pragma unroll 1
    for (int first = tile.old.begin; first < tile.old.end; first += kSquare) {
      const unsigned place = stages.take();
      const auto* const sources =
          reinterpret_cast<const typename Solver::Source*>(stages[place].sources);
      const SquareRows factors = coefficients(sources, first, roots, scales);
      finish_loads_before_bulk_copies();
#pragma unroll
      for (int slab = 0; slab < SLABS; ++slab) {
        if (slab > 0 && first_slab + slab >= slabs) break;
        SquareSums product;
        stages[place].basis[slab].template multiply<true>(product, factors);
        sums[slab].add(product, 1 / kOperandHeight);
      }
      stages.release(place);
    }
  }

  DEVICE void store_basis(SquareSums (&sums)[SLABS]) const {
    if (left / kSquare >= slabs) return;
    StoredSquare* const next = level.squares(tile.matrix, 2 * level.half, !level.basis_in_output) +
                               (left - group.all.begin) / kSquare * slabs + first_slab;
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) {
      if (first_slab + slab < slabs)
        next[slab].store(lane, lane.warp % 4, SquareRows::of(sums[slab], 1));
    }
  }

  DEVICE void store_vectors(SquareSums (&sums)[SLABS], const int (&places)[2], float scale) const {
    const SlabColumns<ALIGNED> columns(lane, level.problem.eigenvectors(tile.matrix), n, places[0],
                                       places[1]);
#pragma unroll
    for (int slab = 0; slab < SLABS; ++slab) {
      sums[slab].scale(scale);
      columns.store(sums[slab], first_slab + slab);
    }
  }

  DEVICE void make_tile() const {
    const LargeProblem<float>& problem = level.problem;
    const bool is_last = 2 * level.half >= n;
    const int* const ranks = Merges<float>(problem, tile.matrix).ranks;
    const auto place = [&](int r) { return is_last && own(r) < n ? ranks[own(r)] : n; };
    const int places[2] = {place(0), place(1)};
    const float scale =
        problem.info(tile.matrix) == kSolved ? 1 / kOperandHeight : not_a_number<float>();
    SquareSums sums[SLABS] = {};
    has_float_sources(level, tile) ? multiply<float>(sums) : multiply<double>(sums);
    is_last ? store_vectors(sums, places, scale) : store_basis(sums);
  }

  DEVICE static void run(const Arguments& level) {
    wait_for_previous_kernel();
    Stages::run(
        *dynamic_shared<typename Stages::Shared>(),
        [&](Stages& stages) {
          for_tiles(level, [&](const Tile& tile) { supply(level, tile, stages); });
        },
        [&](Stages& stages) {
          for_tiles(level,
                    [&](const Tile& tile) { MergeSquares{level, tile, stages}.make_tile(); });
        });
  }
};
