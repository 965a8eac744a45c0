// The R and the reflectors of a panel too tall to stay on chip, by CholeskyQR and Householder
// reconstruction (LAPACK's orhr_col).
//
// The Gram matrix, in double, has the Cholesky factor R. Householder's steps on the panel's top
// rows need nothing more than R, and come down to A - [R; 0] = V U with U upper triangular. The
// rest of V is then a triangular solve, row by row.
//
// A test on each matrix decides whether the result is as good as Householder's. One that fails it
// is left untouched for `streamed.cuh`, whose counters are cleared here.
#pragma once

#include "_linalg/qr/blocked/gram.cuh"
#include "_linalg/qr/blocked/soundness.cuh"

template <typename T>
struct ReconstructArguments {
  GramArguments<T> gram;
  int64 verdicts, triangles, counters;  // where they start in the scratch

  DEVICE double& accepted(int64 matrix) const {
    return address_in(gram.problem.table->scratch)[verdicts + matrix];
  }

  DEVICE void clear_counters(int64 matrix) const {
    int* const all = reinterpret_cast<int*>(address_in(gram.problem.table->scratch) + counters);
    for (int i = threadIdx.x; i <= gram.parts; i += blockDim.x)
      all[matrix * (1 + gram.parts) + i] = 0;
  }

  DEVICE double* u(int64 matrix) const {
    const int order = gram.problem.triangle_order();
    return address_in(gram.problem.table->scratch) + triangles + matrix * order * order;
  }
};

// Thread (i, j) of a block of 32 x 32 holds that entry of each small matrix.
template <typename T>
struct ReconstructTop {
  using Arguments = ReconstructArguments<T>;

  struct Pivots {
    double gram_row[kPanel], top_row[kPanel], top_col[kPanel], inverse_row[kPanel];
  };

  DEVICE static void run(const Arguments& args) {
    const QrProblem<T>& problem = args.gram.problem;
    const int64 matrix = blockIdx.x;
    if (problem.skips(matrix)) return;
    const int i = threadIdx.x % kPanel, j = threadIdx.x / kPanel;
    const int panel = args.gram.first_panel, count = problem.reflectors_in(panel);
    const bool inside = i < count && j < count;
    auto& alternating = static_shared<Pivots[2]>();
    auto& squared_length = static_shared<double[kPanel]>();
    wait_for_previous_kernel();
    T* const entry =
        problem.factors(matrix) + (panel * kPanel + j) * problem.m + panel * kPanel + i;

    double gram = args.gram.entry(matrix, j, i), top = inside ? *entry : 0, inverse = i == j;
    double u = 0, tau = 0, growth = 0;
    if (i == j) squared_length[j] = gram;
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      Pivots& pivots = alternating[k % 2];
      if (i == k)
        pivots.gram_row[j] = gram, pivots.top_row[j] = top, pivots.inverse_row[j] = inverse;
      if (j == k) pivots.top_col[i] = top;
      __syncthreads();
      const double squares = pivots.gram_row[k], alpha = pivots.top_row[k];
      const double inverse_norm = inverse_root(squares);
      const double r = -copysign(inverse_norm, alpha) * pivots.gram_row[j];
      const double lead = alpha + copysign(squares * inverse_norm, alpha);
      const double u_row = pivots.top_row[j] - r;
      if (i == k && inside) {
        growth = (inverse * inverse_norm) * (inverse * inverse_norm);
        if (j >= k) top = r, u = j == k ? reciprocal(lead) : u_row;
        tau = fabs(lead) * inverse_norm;
      } else if (i > k) {
        const double multiple = pivots.gram_row[i] * inverse_norm * inverse_norm;
        const double v = pivots.top_col[i] * reciprocal(lead);
        gram = fma(-multiple, pivots.gram_row[j], gram);
        inverse = fma(-multiple, pivots.inverse_row[j], inverse);
        if (j >= k) top = j == k ? v : fma(-v, u_row, top);
      }
    }

    growth = Team<kWarpSize, 1, kWarpSize>().column_sum(growth);
    const bool is_sound =
        has_clear_tail<T>(tau) && is_well_conditioned<T>(growth, squared_length[j]);
    const bool accepted = !__syncthreads_or(inside && !is_sound);
    if (threadIdx.x == 0) args.accepted(matrix) = accepted;
    if (!accepted) args.clear_counters(matrix);
    if (!accepted || !inside) return;
    *entry = top;
    args.u(matrix)[i * problem.triangle_order() + j] = u;  // with its diagonal inverted
    if (i == j) problem.taus(matrix, panel)[i] = tau;
  }
};

// V = A / U below the top rows, a thread to a row.
template <typename T>
struct ReconstructRest {
  using Arguments = ReconstructArguments<T>;

  DEVICE static void run(const Arguments& args) {
    const QrProblem<T>& problem = args.gram.problem;
    const int parts = args.gram.parts, panel = args.gram.first_panel;
    const int64 matrix = blockIdx.x / parts;
    const int count = problem.reflectors_in(panel), order = problem.triangle_order();
    struct Triangle {
      alignas(16) double at[kPanel][kPanel];
    };
    // Volatile, or the compiler would load more of it ahead than the registers hold.
    volatile auto& u = static_shared<Triangle>().at;
    wait_for_previous_kernel();
    if (problem.skips(matrix) || !args.accepted(matrix)) return;
    for (int entry = threadIdx.x; entry < kPanel * kPanel; entry += blockDim.x) {
      const int i = entry / kPanel, j = entry % kPanel;
      u[i][j] = i < count && j < count ? args.u(matrix)[i * order + j] : 0;
    }
    __syncthreads();

    const int i = panel * kPanel + count + blockIdx.x % parts * blockDim.x + threadIdx.x;
    if (i >= problem.m) return;
    T* const row = problem.factors(matrix) + panel * problem.m * kPanel + i;
    double v[kPanel];
#pragma unroll
    for (int j = 0; j < kPanel; ++j) v[j] = j < count ? row[j * problem.m] : 0;
#pragma unroll
    for (int k = 0; k < kPanel; ++k) {
      if (k >= count) break;
      v[k] *= u[k][k];
      row[k * problem.m] = v[k];
#pragma unroll
      for (int j = 0; j < kPanel; ++j) {
        if (j > k) v[j] = fma(-v[k], u[k][j], v[j]);
      }
    }
  }
};
