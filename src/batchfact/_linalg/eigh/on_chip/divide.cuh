// The eigenpairs of a tridiagonal matrix of order up to N, by Cuppen's divide and conquer (LAPACK's
// stedc). The matrix is torn into its diagonal entries, and neighbouring groups of rows are merged
// until one is left.
//
// Thread j of a team owns eigenpair j throughout; threads past the order only keep in step. A merge
// needs only the first and last entry of each eigenvector, which stay in registers. Whole
// eigenvectors, when asked for, are the columns of a matrix in shared memory.
#pragma once

#include "_linalg/eigh/on_chip/reduction.cuh"
#include "_linalg/eigh/secular.cuh"

template <typename T, int N, bool VECTORS, class Team>
struct DivideAndConquer {
  static_assert(Team::kSize >= N);
  using Pole = typename Secular<T>::Pole;
  using Root = typename Secular<T>::Root;
  using Source = typename Secular<T>::Source;
  using Alone = ::Team<1, 1, kWarpSize>;

  // Rows of the eigenvectors are multiplied in chunks, held in registers.
  static constexpr int kNarrowChunk = 8, kWideChunk = N > 16 ? 16 : 8;
  static constexpr int kPerAccess = 16 / sizeof(T);
  // One access of padding puts neighbouring columns in different banks.
  static constexpr int kPitch = round_up(N, kWideChunk) + kPerAccess;

  struct alignas(16) Vectors {
    T columns[N][kPitch];
  };

  struct Exchange {
    T values[N];
    Pole poles[N];
    Root roots[N];
    Source sources[N];
  };

  struct Eigenpair {
    T value, first, last;
  };

  // Rows and eigenpairs [begin, middle) join those of [middle, end).
  struct Group {
    int begin, middle, end;
  };

  // How many of values[begin, end) come before values[own], and the largest magnitude there.
  DEVICE static int rank_among(const T* values, int begin, int end, int own, T& largest) {
    const T value = values[own];
    int rank = 0;
#pragma unroll 4
    for (int i = begin; i < end; ++i) {
      rank += values[i] < value || (values[i] == value && i < own);
      largest = fmax(largest, fabs(values[i]));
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

  // Joins neighbouring groups of `half` eigenpairs. Returns whether this thread's root converged.
  DEVICE static bool merge(const Team& team, const T* couplings, int n, int half, Eigenpair& pair,
                           Vectors& vectors) {
    Exchange& exchange = team.template shared<Exchange>();
    const int own = team.rank, begin = own & -(2 * half);
    const Group group = {begin, begin + half, smaller(begin + 2 * half, n)};
    const int count = group.end - begin;
    const bool in_first_half = own < group.middle;
    const T coupling = own < n && group.middle < n ? couplings[group.middle - 1] : T(0);
    const bool merges = coupling != 0;
    Pole* const poles = exchange.poles + begin;

    if (own < n) exchange.values[own] = pair.value;
    team.sync();

    const T inner = in_first_half ? pair.last : coupling < 0 ? -pair.first : pair.first;
    T unit, pole, strength;
    int rank;
    if (merges) {
      T largest = fabs(coupling);
      rank = rank_among(exchange.values, begin, group.end, own, largest);
      unit = binade(largest);
      pole = pair.value * inverse_binade(unit);
      strength = fabs(coupling) * inverse_binade(unit);
      poles[rank] = {pole, fmax(strength * inner * inner, Secular<T>::kLeastWeight)};
    }
    team.sync();

    Root root;
    bool converged = true;
    if (merges) {
      // The inner entries of each half are a row of an orthogonal matrix.
      const T total_weight = fma(T(count), Secular<T>::kLeastWeight, 2 * strength);
      converged = Secular<T>::solve(Alone(), poles, count, own - begin, total_weight, root);
      exchange.roots[own] = root;
    }
    team.sync();

    if (merges) {
      const T weight =
          Secular<T>::exact_weight(Alone(), poles, exchange.roots + begin, count, rank);
      // Coefficients reach 2^66 in float, and are made smaller so that their squares fit.
      const T numerator = copysign(weight * inverse_root(weight), inner) * T(0x1p-16);
      exchange.sources[own] = {pole, T(rank), numerator, in_first_half ? pair.first : pair.last};
    }
    team.sync();

    T scale;
    if (merges) {
      pair.value = (root.origin + root.offset) * unit;
      scale = merge_ends(exchange.sources, group, root, pair);
    } else if (group.middle < n) {
      pair = {pair.value, in_first_half ? pair.first : T(0), in_first_half ? T(0) : pair.last};
    }
    if constexpr (VECTORS) {
      if (half < kWideChunk) {
        merge_vectors<kNarrowChunk>(team, vectors, exchange.sources, group, half, merges, root,
                                    scale);
      } else {
        merge_vectors<kWideChunk>(team, vectors, exchange.sources, group, half, merges, root,
                                  scale);
      }
    }
    return converged;
  }

  struct Solution {
    Eigenpair pair;
    int rank;  // of the value, in ascending order
    bool converged;
  };

  // Thread j gets an eigenvalue, and column j of `vectors` its eigenvector.
  DEVICE static Solution solve(const Team& team, const Tridiagonal<T, N>& matrix, int n,
                               Vectors& vectors) {
    const int own = team.rank;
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

    bool converged = true;
#pragma unroll 1
    for (int half = 1; half < n; half *= 2) {
      converged &= merge(team, matrix.coupling, n, half, pair, vectors);
    }

    T* const values = team.template shared<Exchange>().values;
    if (own < n) values[own] = pair.value;
    team.sync();
    T largest = 0;
    const int rank = own < n ? rank_among(values, 0, n, own, largest) : own;
    return {pair, rank, converged && fabs(pair.value) <= Traits<T>::kLargest};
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
