// The eigenpairs of a tridiagonal matrix of order up to N, by Cuppen's divide and conquer (LAPACK's
// stedc). The matrix is torn into its diagonal entries, and neighbouring groups of rows are merged
// until one is left. A merge covers only the part of its group that lies in one unreduced
// submatrix. Its errors go with its largest entry, so a graded matrix takes the QR method instead.
//
// Thread j of a team owns eigenpair j throughout; threads past the order only keep in step. A merge
// needs only the first and last entry of each eigenvector, which stay in registers. Whole
// eigenvectors, when asked for, are the columns of a matrix in shared memory.
#pragma once

#include "_device/lane.cuh"
#include "_linalg/eigh/on_chip/extent.cuh"
#include "_linalg/eigh/on_chip/implicit_qr.cuh"
#include "_linalg/eigh/secular.cuh"

template <typename T, int N, bool VECTORS, class Team>
struct DivideAndConquer {
  static_assert(Team::kSize >= N);
  using Pole = typename Secular<T>::Pole;
  using Root = typename Secular<T>::Root;
  using Source = typename Secular<T>::Source;
  using Qr = ImplicitQr<T, N>;
  using Alone = ::Team<1, 1, kWarpSize>;

  // In float, the tensor cores would need three products and the splitting of their operands.
  static constexpr bool kOnTensorCores =
      VECTORS && !Traits<T>::kIsSingle && Team::kSize > kWarpSize&& N >= 64;
  static constexpr bool kInPairs = Team::kSize >= 2 * N;
  // Rows of the eigenvectors are multiplied in chunks, held in registers.
  static constexpr int kNarrowChunk = 8, kWideChunk = N > 16 ? 16 : 8;
  static constexpr int kPerAccess = 16 / sizeof(T);
  // One access of padding puts neighbouring columns in different banks.
  static constexpr int kPitch = round_up(N, kWideChunk) + kPerAccess;

  // Merges serve D H D while D spans no more than this, and its eigenvalues the square. Their
  // spacing of eps / 2048 then costs the least eigenvalue 32 eps of itself, as LAPACK's reduction
  // does. But for eigenvectors above order 25 LAPACK merges too, and keeps less than these merges
  // up to 2^15.
  static constexpr T kSteepestGrade = VECTORS && N > 32 ? 0x1p15 : 0x1p8;

  struct alignas(16) Vectors {
    T columns[N][kPitch];
  };

  // The secular equation that an eigenpair belongs to, with no rows if it is not merged.
  struct Equation {
    Rows rows;
    T total_weight;
  };

  struct Exchange {
    T values[N];
    Pole poles[N];
    Root roots[N];
    union {
      Equation equations[N];
      Source sources[N];
    };
  };

  union Shared {
    Exchange exchange;
    struct {
      typename Qr::Sweep sweep;
      T ends[N][2];  // the first and the last row of the eigenvectors, when there are no others
    } qr;
  };

  struct Eigenpair {
    T value, first, last;
  };

  // Rows and eigenpairs [begin, middle) join those of [middle, end).
  struct Group {
    int begin, middle, end;
  };

  // How many of values[begin, end) come before values[own], and the largest magnitude there.
  DEVICE static int rank_among(const T* values, int begin, int end, int own, Extent<T>& extent) {
    const T value = values[own];
    int rank = 0;
#pragma unroll 4
    for (int i = begin; i < end; ++i) {
      rank += (values[i] < value) | ((values[i] == value) & (i < own));
      extent.add(values[i]);
    }
    return rank;
  }

  // Sets the ends of the merged eigenvector, and returns the factor that normalizes it.
  DEVICE static T merge_ends(const Source* sources, Group group, const Root& root,
                             Eigenpair& pair) {
    T squares[2] = {}, ends[2] = {};
#pragma unroll
    for (int side = 0; side < 2; ++side) {
      const int end = side ? group.end : group.middle;
#pragma unroll 4
      for (int i = side ? group.middle : group.begin; i < end; ++i) {
        const T x = sources[i].coefficient(root);
        squares[side] = fma(x, x, squares[side]);
        ends[side] = fma(x, sources[i].outer, ends[side]);
      }
    }
    const T scale = inverse_root(squares[0] + squares[1]);
    pair.first = ends[0] * scale;
    pair.last = ends[1] * scale;
    return scale;
  }

  // Replaces the thread's column by its combination of the group's columns. Each half's columns
  // are zero in the other half's rows, and are skipped there.
  template <int CHUNK>
  DEVICE static void merge_vectors(const Team& team, Vectors& vectors, const Source* sources,
                                   Group group, int half, bool merges, const Root& root, T scale) {
#pragma unroll 1
    for (int done = 0; done < 2 * half; done += CHUNK) {
      const int top = (group.begin + done) / CHUNK * CHUNK;
      const bool works = merges && top < group.end;
      const int begin = top >= group.middle ? group.middle : group.begin;
      const int end = top + CHUNK <= group.middle ? group.middle : group.end;
      T sums[CHUNK] = {};
      if (works) {
#pragma unroll 2
        for (int i = begin; i < end; ++i) {
          const T x = sources[i].coefficient(root);
#pragma unroll
          for (int r = 0; r < CHUNK; ++r) sums[r] = fma(x, vectors.columns[i][top + r], sums[r]);
        }
      }
      team.sync();
      if (works) {
#pragma unroll
        for (int r = 0; r < CHUNK; ++r) vectors.columns[team.rank][top + r] = sums[r] * scale;
      }
    }
  }

  // The same for halves of 8 rows and more. A warp has tiles of 16 new eigenvectors, and each lane
  // works out its own coefficients. `scales` are zero for the eigenpairs that are not merged.
  DEVICE static void merge_on_tensor_cores(const Team& team, Vectors& vectors,
                                           const Exchange& exchange, int n, int half) {
    constexpr int kTiles = ceil_div(N, Team::kSize / 2), kEighths = N > 64 ? 8 : 4;
    const T* const scales = exchange.values;
    const Lane lane;
    const auto corner = [&](int tile) { return 16 * (lane.warp * kTiles + tile); };
#pragma unroll 1
    for (int side = 0; side < 2 * half; side += half) {
      T sums[kTiles][kEighths][4] = {};
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        if (corner(tile) >= n) continue;
        const int top = (corner(tile) & -(2 * half)) + side, end = smaller(top + half, n);
        const Root roots[2] = {exchange.roots[corner(tile) + lane.g],
                               exchange.roots[corner(tile) + lane.g + 8]};
#pragma unroll 1
        for (int first = top; first < end; first += 8) {
          const int i = first + 2 * lane.t;
          T a[4];
#pragma unroll
          for (int e = 0; e < 4; ++e) {
            const T coefficient = exchange.sources[i + e / 2].coefficient(roots[e % 2]);
            a[e] = scales[i + e / 2] != 0 ? coefficient : T(0);
          }
#pragma unroll
          for (int b = 0; b < kEighths; ++b) {
            if (top + 8 * b >= end) break;
            const T* const entry = &vectors.columns[i][top + 8 * b + lane.g];
            mma(sums[tile][b], a, {entry[0], entry[kPitch]});
          }
        }
      }
      team.sync();
#pragma unroll
      for (int i = 0; i < 2 * kTiles; ++i) {
        const int tile = i / 2, j = corner(tile) + i % 2 * 8 + lane.g;
        const int top = (corner(tile) & -(2 * half)) + side, end = smaller(top + half, n);
        const T scale = j < n ? scales[j] : T(0);
#pragma unroll
        for (int b = 0; b < kEighths; ++b) {
          if (scale == 0 || top + 8 * b >= end) continue;
          T* const pair = &vectors.columns[j][top + 8 * b + 2 * lane.t];
          pair[0] = sums[tile][b][i % 2 * 2] * scale,
          pair[1] = sums[tile][b][i % 2 * 2 + 1] * scale;
        }
      }
    }
    team.sync();
  }

  // With threads to spare, two share each root and each weight. The weights take the values' place.
  DEVICE static bool solve_in_pairs(const Team& team, Exchange& exchange) {
    const ::Team<2, 1, kWarpSize> lanes;
    const int own = team.rank / 2;
    const auto [rows, total_weight] = own < N ? exchange.equations[own] : Equation{};
    const Pole* const poles = exchange.poles + rows.begin;
    const int count = rows.count(), k = count > 0 ? own - rows.begin : 0;
    const bool stores = count > 0 && lanes.row == 0;
    Root root;
    const bool converged = Secular<T>::solve(lanes, poles, count, k, total_weight, root);
    if (stores) exchange.roots[own] = root;
    team.sync();
    const T weight = Secular<T>::exact_weight(lanes, poles, exchange.roots + rows.begin, count, k);
    if (stores) exchange.values[own] = weight;
    team.sync();
    return converged;
  }

  // The first merge, of two rows, is one plane rotation (LAPACK's laev2).
  DEVICE static void merge_two(const Tridiagonal<T, N>& matrix, int own, Rows unreduced, int n,
                               Eigenpair& pair, Vectors& vectors) {
    const int top = own & -2;
    if (!unreduced.has(top) || !unreduced.has(top + 1)) return;
    const T upper = matrix.diagonal[top] - (top > 0 ? fabs(matrix.coupling[top - 1]) : T(0));
    const T lower =
        matrix.diagonal[top + 1] - (top + 2 < n ? fabs(matrix.coupling[top + 1]) : T(0));
    const T coupling = matrix.coupling[top], half_gap = T(0.5) * (lower - upper);
    const T scale = inverse_binade(binade(fabs(half_gap) + fabs(coupling)));
    const T x = half_gap * scale, y = coupling * scale;
    const T tangent = y * reciprocal(x + copysign(root(fma(x, x, y * y)), x));
    const T cosine = inverse_root(fma(tangent, tangent, T(1))), sine = tangent * cosine;
    pair = own == top ? Eigenpair{fma(-tangent, coupling, upper), cosine, -sine}
                      : Eigenpair{fma(tangent, coupling, lower), sine, cosine};
    if (VECTORS) vectors.columns[own][top] = pair.first, vectors.columns[own][top + 1] = pair.last;
  }

  // Joins neighbouring groups of `half` eigenpairs. Returns whether this thread's root converged.
  DEVICE static bool merge(const Team& team, const T* couplings, Rows unreduced, int n, int half,
                           Eigenpair& pair, Vectors& vectors) {
    Exchange& exchange = team.template shared<Shared>().exchange;
    const int own = team.rank, top = own & -(2 * half);
    const Rows rows = unreduced.within({top, top + 2 * half});
    const Group group = {rows.begin, top + half, rows.end};
    const int begin = rows.begin, count = rows.count();
    const bool in_first_half = own < group.middle;
    const bool merges = rows.has(own) && begin < group.middle && group.middle < group.end;
    const T coupling = merges ? couplings[group.middle - 1] : T(0);
    Pole* const poles = exchange.poles + begin;

    if (merges) exchange.values[own] = pair.value;
    team.sync();

    const T inner = in_first_half ? pair.last : coupling < 0 ? -pair.first : pair.first;
    T unit, pole, total_weight;
    int rank;
    if (merges) {
      Extent<T> extent;
      extent.add(coupling);
      rank = rank_among(exchange.values, begin, group.end, own, extent);
      unit = binade(extent.value());
      pole = pair.value * inverse_binade(unit);
      const T strength = fabs(coupling) * inverse_binade(unit);
      poles[rank] = {pole, fmax(strength * inner * inner, Secular<T>::kLeastWeight)};
      // The inner entries of each half are a row of an orthogonal matrix.
      total_weight = fma(T(count), Secular<T>::kLeastWeight, 2 * strength);
    }
    if (kInPairs && own < N)
      exchange.equations[own] = merges ? Equation{rows, total_weight} : Equation{};
    team.sync();

    Root root;
    T weight;
    bool converged = true;
    if constexpr (kInPairs) {
      converged = solve_in_pairs(team, exchange);
      if (merges) root = exchange.roots[own], weight = exchange.values[begin + rank];
    } else {
      if (merges) {
        converged = Secular<T>::solve(Alone(), poles, count, own - begin, total_weight, root);
        exchange.roots[own] = root;
      }
      team.sync();
      if (merges)
        weight = Secular<T>::exact_weight(Alone(), poles, exchange.roots + begin, count, rank);
    }

    if (merges) {
      // Coefficients reach 2^66 in float, and are made smaller so that their squares fit.
      const T numerator = copysign(weight * inverse_root(weight), inner) * T(0x1p-16);
      exchange.sources[own] = {pole, T(rank), numerator, in_first_half ? pair.first : pair.last};
    }
    team.sync();

    T scale;
    if (merges) {
      pair.value = (root.origin + root.offset) * unit;
      scale = merge_ends(exchange.sources, group, root, pair);
    }
    if constexpr (VECTORS) {
      if (half < (kOnTensorCores ? 8 : kWideChunk)) {
        merge_vectors<kNarrowChunk>(team, vectors, exchange.sources, group, half, merges, root,
                                    scale);
      } else if constexpr (kOnTensorCores) {
        if (own < N) exchange.values[own] = merges ? scale : T(0);
        team.sync();
        merge_on_tensor_cores(team, vectors, exchange, n, half);
      } else {
        merge_vectors<kWideChunk>(team, vectors, exchange.sources, group, half, merges, root,
                                  scale);
      }
    }
    return converged;
  }

  // Solves the whole matrix if the team `wants` that, and otherwise only keeps in step.
  DEVICE static bool solve_by_qr(const Team& team, Tridiagonal<T, N>& matrix, int n, bool wants,
                                 Eigenpair& pair, Vectors& vectors) {
    auto& [sweep, ends] = team.template shared<Shared>().qr;
    const int own = team.rank;
    if (!VECTORS && own < n) ends[own][0] = own == 0, ends[own][1] = own == n - 1;
    team.sync();
    T* const row =
        own >= (VECTORS ? n : 2) ? nullptr : (VECTORS ? vectors.columns[0] : ends[0]) + own;
    const bool converged =
        Qr::diagonalize(team, matrix, wants ? n : 1, sweep, row, VECTORS ? kPitch : 2);
    if (wants && own < n) {
      T* const column = VECTORS ? vectors.columns[own] : ends[own];
      if (VECTORS) normalize_column(column, n);
      pair = {matrix.diagonal[own], column[0], column[VECTORS ? n - 1 : 1]};
    }
    team.sync();
    return converged;
  }

  // The cosine of a small rotation rounds up to 1, so the QR method's vectors have grown a little.
  DEVICE static void normalize_column(T* column, int n) {
    T squares = 0;
#pragma unroll 1
    for (int i = 0; i < n; ++i) squares = fma(column[i], column[i], squares);
    const T scale = inverse_root(squares);
#pragma unroll 1
    for (int i = 0; i < n; ++i) column[i] *= scale;
  }

  struct Solution {
    Eigenpair pair;
    Rows unreduced;  // the submatrix that the pair belongs to
    bool converged;
  };

  // Thread j gets an eigenvalue, and column j of `vectors` its eigenvector. The matrix has been
  // split. One that is graded only because its input was nearly singular has rounding errors for
  // its small rows, so the caller says whether the input was graded.
  DEVICE static Solution solve(const Team& team, Tridiagonal<T, N>& matrix, int n,
                               bool input_is_graded, Vectors& vectors) {
    const int own = team.rank;
    const Rows unreduced = matrix.unreduced(team, n);
    Eigenpair pair = {0, 1, 1};
    if (own < n) {
      const T before = own > 0 ? fabs(matrix.coupling[own - 1]) : T(0);
      const T after = own + 1 < n ? fabs(matrix.coupling[own]) : T(0);
      pair.value = matrix.diagonal[own] - (before + after);
    }
    if (VECTORS && own < N) {
#pragma unroll
      for (int i = 0; i < kPitch - kPerAccess; ++i) vectors.columns[own][i] = 0;
      vectors.columns[own][own] = 1;
    }

    bool converged = true, by_qr = false;
    if (team.any_in_step(input_is_graded)) {
      by_qr =
          Qr::suits(team, matrix, n, unreduced, kSteepestGrade * kSteepestGrade) && input_is_graded;
      converged = solve_by_qr(team, matrix, n, by_qr, pair, vectors);
    }
    const Rows to_merge = by_qr ? Rows{} : unreduced;
    merge_two(matrix, team.rank, to_merge, n, pair, vectors);
#pragma unroll 1
    for (int half = 2; half < n; half *= 2) {
      converged &= merge(team, matrix.coupling, to_merge, n, half, pair, vectors);
    }
    return {pair, unreduced, converged && fabs(pair.value) <= Traits<T>::kLargest};
  }

  // The place of the thread's eigenvalue when those of `rows` are sorted.
  DEVICE static int rank_of(const Team& team, T value, Rows rows) {
    T* const values = team.template shared<Shared>().exchange.values;
    const int own = team.rank;
    if (rows.has(own)) values[own] = value;
    team.sync();
    Extent<T> extent;
    return rows.has(own) ? rows.begin + rank_among(values, rows.begin, rows.end, own, extent) : own;
  }

  // For each rank, the column of the vectors that has it.
  DEVICE static const int* order_by_rank(const Team& team, int rank) {
    struct Order {
      int column_of_rank[N];
    };
    Order& order = team.template shared<Order>();
    // Eigenvalues that failed to converge need not have distinct ranks.
    if (team.rank < N) order.column_of_rank[team.rank] = 0;
    team.sync();
    if (team.rank < N) order.column_of_rank[rank] = team.rank;
    team.sync();
    return order.column_of_rank;
  }
};
