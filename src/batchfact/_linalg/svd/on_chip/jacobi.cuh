// The SVD of a matrix of up to M x N by one team, and in the same launch what is made of it: the
// polar factors, the pseudoinverse, or the least-squares solution of least norm (LAPACK's xGELSS).
// A WIDE matrix is N x M, and is decomposed as its adjoint. A lone thread's is exactly that size.
#pragma once

#include "_linalg/svd/on_chip/full_rank.cuh"

// `Task` in jacobi.py has the same, and says what the two results of each are.
enum class SvdTask { kFactors, kPolar, kRotation, kInverse, kSolve };

template <typename T, int M, int N, bool WIDE, bool VECTORS, SvdTask TASK, class Team>
struct SvdJacobi {
  using Real = RealOf<T>;
  struct Arguments {
    const T* matrices;
    const T* sides;
    T* first_result;
    T* second_result;
    Real* values;  // may be null
    int64* ranks;  // of kSolve
    int* info;
    const int* wanted;  // of kFactors in a team: not zero for the matrices to do. Null means all
    double atol, rtol;  // singular values up to the larger of atol and rtol * the first are dropped
    Layout layout;      // with the short side for its rows
    Layout sides_layout;
  };
  // A lone thread rotates the columns of A itself, and a team those of R'.
  static constexpr int kRowsOfW = Team::kSolo ? M : N, kRowsOfV = Team::kSolo ? N : M;
  static constexpr int kRows = WIDE ? N : M, kCols = WIDE ? M : N;
  static constexpr bool kWIsLeft = Team::kSolo != WIDE;
  using Sweeps = JacobiSweeps<T, kRowsOfW, kRowsOfV, N, VECTORS, Team>;
  using Finish = SvdFinish<T, kRowsOfW, kRowsOfV, N, VECTORS, Team>;
  using Factors = typename Finish::Factors;

  DEVICE static bool is_wanted(const Arguments& args, int64 matrix) {
    return Team::kSolo || TASK != SvdTask::kFactors || args.wanted == nullptr ||
           args.wanted[matrix] != 0;
  }

  // Entry i of singular vector j of the matrix as it was given.
  DEVICE static T& u(Factors& of, int i, int j) {
    return (kWIsLeft ? of.scaled[j] : of.rotated[j])[i];
  }
  DEVICE static T& v(Factors& of, int i, int j) {
    return (kWIsLeft ? of.rotated[j] : of.scaled[j])[i];
  }

  // Returns the power of two that was divided out. A matrix with NaN or Inf becomes zero, which
  // converges at once, and its unit is NaN.
  template <int C, int R>
  DEVICE static Real load(const Team& team, const Arguments& args, T (&a)[C][R], int m, int n) {
    load_tile<Part::kAll, C * R>(team, a, args.matrices, args.layout, n, m);
    Real largest = 0;
#pragma unroll
    for (int e = 0; e < C * R; ++e) largest = fmax(largest, magnitude(a[e / R][e % R]));
    largest = team.max(largest);
    const bool finite = largest <= Traits<T>::kLargest;
    const Real unit = binade(largest), scale = inverse_binade(unit);
#pragma unroll
    for (int e = 0; e < C * R; ++e) {
      T& entry = a[e / R][e % R];
      entry = finite ? conjugate(entry, WIDE) * scale * Sweeps::kScale : T(0);
    }
    return finite ? unit : not_a_number<Real>();
  }

  // The block writes entry(factors, i, j) for all its matrices, which are adjacent and
  // column-major. It counts through ROWS x COLS, since dividing by constants is cheap.
  template <unsigned ROWS, unsigned COLS, int AT_ONCE = 4, typename Result, class Entry>
  DEVICE static void write(Result* result, const Arguments& args, int rows, int cols, Entry entry) {
    const int64 count = args.layout.count, first = int64(blockIdx.x) * Team::kPerBlock;
    const int matrices = count - first < Team::kPerBlock ? count - first : Team::kPerBlock;
    result += first * rows * cols;
#pragma unroll AT_ONCE
    for (unsigned at = threadIdx.x; at < matrices * ROWS * COLS;
         at += Team::kPerBlock * Team::kSize) {
      const int i = at % ROWS, j = at / ROWS % COLS, matrix = at / (ROWS * COLS);
      if (i < rows && j < cols && (Team::kPerBlock == 1 || is_wanted(args, first + matrix))) {
        result[Team::kSolo ? at : (matrix * cols + j) * rows + i] =
            entry(dynamic_shared<Factors>()[matrix], i, j);
      }
    }
  }

  // Whether det(U V') is negative. Rotations make it triangular, and keep its determinant.
  DEVICE static bool is_reflection(Factors& of) {
    T a[N][N];
#pragma unroll
    for (int e = 0; e < N * N; ++e) {
      a[e / N][e % N] = sum_in_runs<T>(N, [&](int k) { return u(of, e / N, k) * v(of, e % N, k); });
    }
    bool negative = false;
#pragma unroll
    for (int j = 0; j < N; ++j) {
#pragma unroll
      for (int i = 0; i < N; ++i) {
        if (i <= j) continue;
        const T squares = fma(a[j][j], a[j][j], a[i][j] * a[i][j]), scale = inverse_root(squares);
        const bool turns = squares > Traits<T>::kEpsilon * Traits<T>::kEpsilon;
        const T cosine = turns ? a[j][j] * scale : T(1), sine = turns ? a[i][j] * scale : T(0);
#pragma unroll
        for (int c = 0; c < N; ++c) {
          const T above = a[j][c];
          a[j][c] = fma(cosine, above, sine * a[i][c]);
          a[i][c] = fma(cosine, a[i][c], -sine * above);
        }
      }
      negative ^= a[j][j] < 0;
    }
    return negative;
  }

  // The nearest rotation gives up the direction of the least singular value.
  DEVICE static void make_rotation(Factors& own) {
    if (!is_reflection(own)) return;
    own.values[N - 1] = -own.values[N - 1];
#pragma unroll
    for (int i = 0; i < N; ++i) u(own, i, N - 1) = -u(own, i, N - 1);
  }

  DEVICE static int rank_of(const Arguments& args, const Factors& own, int n) {
    const Real cutoff = fmax(Real(args.atol), Real(args.rtol) * own.values[0]);
    int rank = 0;
#pragma unroll 4
    for (int j = 0; j < n; ++j) rank += own.values[j] > cutoff;
    return rank;
  }

  DEVICE static const T* side_of(const Team& team, const Arguments& args, int side) {
    const Layout& layout = args.sides_layout;
    return args.sides + layout.offset(team.matrix()) + side * layout.col_stride;
  }

  // Null for a team that is not `wanted`, or is past the end of the batch.
  DEVICE static T* solution_of(const Team& team, const Arguments& args, int side, int length,
                               bool wanted) {
    const int64 column = team.matrix() * args.sides_layout.cols + side;
    return wanted && team.matrix() < args.layout.count ? args.first_result + column * length
                                                       : nullptr;
  }

  // Returns whether that was enough for this matrix.
  template <class Qr>
  DEVICE static bool solve_by_qr(const Arguments& args, Qr& qr, Real unit, int m, int n) {
    using Solver = FullRank<T, M, N, Team>;
    const Team& team = qr.team;
    const bool is_proven = Solver::is_proven(qr, n, Real(args.rtol));
    if (!team.any_in_step(is_proven)) return false;
#pragma unroll 1
    for (int side = 0; side < args.sides_layout.cols; ++side) {
      const T* const b = side_of(team, args, side);
      T* const x = solution_of(team, args, side, WIDE ? m : n, is_proven);
      if constexpr (WIDE) {
        Solver::solve_adjoint(qr, b, args.sides_layout.row_stride, m, n, Sweeps::kScale, unit, x);
      } else {
        Solver::solve(qr, b, args.sides_layout.row_stride, m, n, Sweeps::kScale, unit, x);
      }
    }
    if (is_proven && team.rank == 0 && team.matrix() < args.layout.count) {
      args.ranks[team.matrix()] = n;
      args.info[team.matrix()] = int(SvdStatus::kSolved);
    }
    return is_proven;
  }

  // X = V (U'B / S), a column at a time.
  DEVICE static void solve_by_svd(const Team& team, const Arguments& args, Factors& own, int rows,
                                  int cols, bool wanted) {
    const Layout& layout = args.sides_layout;
    const int n = smaller(rows, cols), rank = rank_of(args, own, n);
    if (wanted && team.rank == 0 && team.matrix() < layout.count) args.ranks[team.matrix()] = rank;
#pragma unroll 1
    for (int side = 0; side < layout.cols; ++side) {
      const T* const b = side_of(team, args, side);
      T* const x = solution_of(team, args, side, cols, wanted);
      for (int j = team.rank; j < n; j += Team::kSize) {
        const T along = sum_in_runs<T>(rows, [&](int i) {
          return conjugate(u(own, i, j)) * read_input(b, i * layout.row_stride);
        });
        own.work[j] = j < rank ? along / own.values[j] : Real(0) * along;
      }
      team.sync();
      for (int i = team.rank; x != nullptr && i < cols; i += Team::kSize) {
        x[i] = sum_in_runs<T>(n, [&](int j) { return v(own, i, j) * own.work[j]; });
      }
      team.sync();
    }
  }

  // Entry (i, j) of V S V'. Its mirror image takes the same steps, so H is exactly Hermitian.
  DEVICE static T hermitian_factor(Factors& of, int n, int i, int j) {
    const bool is_mirrored = Traits<T>::kIsComplex && i < j;
    const int row = is_mirrored ? j : i, col = is_mirrored ? i : j;
    const T sum = sum_in_runs<T>(
        n, [&](int k) { return v(of, row, k) * conjugate(v(of, col, k)) * of.values[k]; });
    return i == j ? T(real_part(sum)) : conjugate(sum, is_mirrored);
  }

  DEVICE static void deliver(const Team& team, const Arguments& args, Factors& own, int m, int n) {
    const int rows = WIDE ? n : m, cols = WIDE ? m : n;
    if constexpr (TASK == SvdTask::kRotation) make_rotation(own);
    if constexpr (TASK == SvdTask::kInverse) {
      const int rank = rank_of(args, own, n);
      for (int j = team.rank; j < n; j += Team::kSize)
        own.work[j] = j < rank ? 1 / own.values[j] : 0;
    }
    __syncthreads();

    constexpr int kSumsAtOnce = Team::kSolo ? 4 : 1;  // more of a team's are slow to compile
    if constexpr (TASK == SvdTask::kFactors) {
      write<kRows, N>(args.first_result, args, rows, n,
                      [](Factors& of, int i, int j) { return u(of, i, j); });
      write<kCols, N>(args.second_result, args, cols, n,
                      [](Factors& of, int i, int j) { return conjugate(v(of, i, j)); });
    } else if constexpr (TASK == SvdTask::kInverse) {
      write<kCols, kRows, kSumsAtOnce>(
          args.first_result, args, cols, rows, [n](Factors& of, int i, int j) {
            return sum_in_runs<T>(n, [&](int k) {
              return v(of, i, k) * conjugate(u(of, j, k)) * real_part(of.work[k]);
            });
          });
    } else {
      write<kRows, kCols, kSumsAtOnce>(
          args.first_result, args, rows, cols, [n](Factors& of, int i, int j) {
            return sum_in_runs<T>(n, [&](int k) { return u(of, i, k) * conjugate(v(of, j, k)); });
          });
      write<kCols, kCols, kSumsAtOnce>(
          args.second_result, args, cols, cols,
          [n](Factors& of, int i, int j) { return hermitian_factor(of, n, i, j); });
    }
  }

  DEVICE static void run(const Arguments& args) {
    Seats<N, Team> seats;
    const Team& team = seats.team;
    const int m = Team::kSolo ? M : args.layout.cols, n = Team::kSolo ? N : args.layout.rows;
    Factors& own = dynamic_shared<Factors>()[team.slot];
    const bool reports = team.matrix() < args.layout.count && is_wanted(args, team.matrix());
    if (!Team::kSolo && !team.any_in_step(reports)) return;

    Sweeps columns(seats);
    Real unit;
    bool is_done = false;
    if constexpr (Team::kSolo) {
      unit = load(team, args, columns.w, m, n);
      seats.set_identity(columns.v, n);
    } else {
      PivotedQr<T, M, N, VECTORS, Team> qr(seats, own);
      unit = load(team, args, columns.v, m, n);
      qr.factor(columns.v, n);
      if constexpr (TASK == SvdTask::kSolve) {
        is_done = solve_by_qr(args, qr, unit, m, n);
        if (!team.any_in_step(!is_done)) return;
        columns.converged = is_done;
      }
      if (VECTORS) qr.form_q(columns.v, n);
      qr.read_transposed_r(columns.w);
    }
    columns.run();
    const SvdStatus status = unit != unit        ? SvdStatus::kNotFinite
                             : columns.converged ? SvdStatus::kSolved
                                                 : SvdStatus::kNotConverged;
    if (reports && team.rank == 0) args.info[team.matrix()] = int(status);
    Finish::run(team, columns, columns.converged ? unit : not_a_number<Real>(), own,
                Team::kSolo ? m : n, n);

    if constexpr (TASK == SvdTask::kSolve) {
      solve_by_svd(team, args, own, WIDE ? n : m, WIDE ? m : n, !is_done);
    } else if constexpr (VECTORS) {
      deliver(team, args, own, m, n);
    }
    if (args.values != nullptr) {
      __syncthreads();
      write<N, 1>(args.values, args, n, 1, [](Factors& of, int i, int) { return of.values[i]; });
    }
  }
};
