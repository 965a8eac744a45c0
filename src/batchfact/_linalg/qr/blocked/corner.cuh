// A panel of at most ROWS rows, as the last of a square or wide matrix are, by `registers.cuh`. Its
// steps are much shorter than those of `panel.cuh`.
#pragma once

#include "_linalg/qr/blocked/steep.cuh"
#include "_linalg/qr/blocked/triangle.cuh"
#include "_linalg/qr/on_chip/registers.cuh"

template <typename T, int ROWS, class Team>
struct QrCorner {
  using OnChip = QrInRegisters<T, ROWS, kPanel, QrJob::kGeqrf, Team>;
  using Tile = typename OnChip::Tile;
  static constexpr int R = OnChip::R;
  static_assert(Team::kPerBlock == 1 && OnChip::C == 1);

  struct Arguments {
    QrProblem<T> problem;
    int64 first_matrix, panel;
    int64 wants_t;
  };

  DEVICE static void find_gram(const Team& team, const Tile& a, int count,
                               TriangleSource<T>& source) {
    struct Reflectors {
      alignas(16) T at[kPanel][Team::kRows][round_up(R, 4)];
    };
    auto& reflectors = static_shared<Reflectors>().at;
    T v[R];
#pragma unroll
    for (int r = 0; r < R; ++r) {
      const int below = team.row_of(r) - team.col;
      reflectors[team.col][team.row][r] = v[r] = below > 0 ? a[r][0] : T(below == 0);
    }
    team.sync();
#pragma unroll 4
    for (int j = 0; j < count; ++j) {
      T dot = 0;
#pragma unroll
      for (int r = R - 1; r >= 0; --r) dot = fma(reflectors[j][team.row][r], v[r], dot);
      dot = team.column_sum(dot);
      if (team.row == 0) source.gram[team.col][j] = dot;
    }
  }

  DEVICE static void run(const Arguments& args) {
    const QrProblem<T>& problem = args.problem;
    const int64 matrix = args.first_matrix + blockIdx.x, m = problem.m;
    if (problem.skips(matrix)) return;
    const Team team;
    const int panel = args.panel, count = problem.reflectors_in(panel);
    const int rows = m - panel * kPanel, cols = problem.n - panel * kPanel;
    T* const column = problem.factors(matrix) + panel * kPanel * (m + 1) + team.col * m;
    const auto is_inside = [&](int r) { return team.row_of(r) < rows && team.col < cols; };
    Tile a = {};
    wait_for_previous_kernel();
#pragma unroll
    for (int r = 0; r < R; ++r) load_if(is_inside(r), a[r][0], column + team.row_of(r));
    typename OnChip::Taus taus = {};
    OnChip::factor(team, a, taus, count, static_shared<typename OnChip::Exchange>());
    let_next_kernel_start();
#pragma unroll
    for (int r = 0; r < R; ++r) store_if(is_inside(r), column + team.row_of(r), a[r][0]);
    store_if(team.row == 0 && team.col < count, problem.taus(matrix, panel) + team.col, taus[0][0]);
    if (!args.wants_t) return;

    auto& source = static_shared<TriangleSource<T>>();
    if (team.row == 0) source.tau[team.col] = taus[0][0];
    find_gram(team, a, count, source);
    team.sync();
    if (threadIdx.x < kWarpSize) {
      write_triangle(source, count, problem.triangle(matrix, panel), problem.triangle_order());
    } else if (threadIdx.x < 2 * kWarpSize) {
      look_for_steep_rows(problem, matrix, panel,
                          [&](int j) { return source.gram[threadIdx.x % kWarpSize][j]; });
    }
  }
};
