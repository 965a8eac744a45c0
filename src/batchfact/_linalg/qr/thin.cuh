// Householder QR of a matrix of up to N columns and any number of rows, in double.
//
// Nothing is stored until the end. Each *pass* reads the input again, a thread to a row, applies
// the reflectors that are known, and sums what the next one needs: its column's tail times every
// column. A matrix of doubles has a first pass that finds the scales of its columns.
//
// A block that has a matrix to itself makes all the passes in one launch. Blocks that share one
// make a pass in each launch, after going through the earlier passes' sums again.
#pragma once

#include "_device/lane.cuh"
#include "_device/reflector.cuh"
#include "_device/tile.cuh"

template <typename T, int N, int MOST_WARPS>
struct ThinQr {
  using Row = double[N];

  struct Table {
    const T* input;
    T* factors;  // R over the reflectors. These four are null if they are not wanted
    T* taus;
    T* q;
    T* r;
    Row* sums;  // by matrix, pass and part
  };

  struct Arguments {
    const Table* table;
    int64 parts;  // at most a block's threads
    int64 last_pass;
    Layout layout;
  };

  // Pass k makes reflector k, and pass n stores the results.
  static constexpr int kFirstPass = Traits<T>::kIsSingle ? 0 : -1;
  static constexpr int kAtOnce = 16 / N;  // rows of a thread
  // A column of doubles is scaled until its largest entry is about this, as in `panel.cuh`.
  static constexpr double kHeight = 0x1p480;

  struct Shared {
    Row of_warp[MOST_WARPS];
    Row units, taus, betas, tail_scales;
    Row weights[N];  // of reflector k, in each later column
    Row gram[N];     // of reflector k, with each earlier one
    Row of_q[N];     // of reflector k, in each column of Q
  };

  const Arguments& args;
  const Lane lane;
  const int m = args.layout.rows, n = args.layout.cols, parts = args.parts;
  const int part = blockIdx.x % unsigned(parts);
  const int64 matrix = blockIdx.x / unsigned(parts);
  const T* const input = address_in(args.table->input) + args.layout.offset(matrix);
  Shared& shared = static_shared<Shared>();

  DEVICE static double entry_of(const Row& row, int wanted) {
    double found = 0;
#pragma unroll
    for (int j = 0; j < N; ++j) found = j == wanted ? row[j] : found;
    return found;
  }

  DEVICE void load(int i, T (&entries)[N]) const {
    const T* from = input + i * args.layout.row_stride;
#pragma unroll
    for (int j = 0; j < N; ++j, from += args.layout.col_stride) {
      entries[j] = 0;
      load_if(i < m && j < n, entries[j], from);
    }
  }

  // Row i after so many steps. Every pass finds the same bits.
  DEVICE void reflect(int i, const T (&entries)[N], int steps, Row& row) const {
#pragma unroll
    for (int j = 0; j < N; ++j) {
      row[j] = entries[j];
      if (kFirstPass < 0 && steps >= 0) row[j] = row[j] * inverse_binade(shared.units[j]) * kHeight;
    }
#pragma unroll
    for (int k = 0; k < N; ++k) {
      if (k >= steps || k > i) break;
      const double v = i == k ? 1 : row[k] * shared.tail_scales[k];
#pragma unroll
      for (int j = 0; j < N; ++j) {
        if (j > k) row[j] = fma(-v, shared.weights[k][j], row[j]);
      }
      row[k] = i == k ? shared.betas[k] : v;
    }
  }

  // Calls visit(i, row i after so many steps) for the thread's rows. Those past the last are zero.
  template <class Visit>
  DEVICE void for_each_row(int steps, Visit visit) const {
    const int threads = blockDim.x, together = kAtOnce * threads;
#pragma unroll 1
    for (int top = part * together + threadIdx.x; top < m; top += parts * together) {
      T entries[kAtOnce][N];
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) load(top + r * threads, entries[r]);
#pragma unroll
      for (int r = 0; r < kAtOnce; ++r) {
        Row row;
        reflect(top + r * threads, entries[r], steps, row);
        visit(top + r * threads, row);
      }
    }
  }

  // The sums are compensated, or equal terms would round the same way all down a long column.
  DEVICE void make_pass(int pass, Row& sums) const {
    Row lost = {};
    for_each_row(pass, [&](int i, const Row& row) {
      const double pivot = i > pass ? entry_of(row, pass) : 0;
#pragma unroll
      for (int j = 0; j < N; ++j) {
        if (kFirstPass < 0 && pass < 0) {
          sums[j] = fmax(sums[j], fabs(row[j]));
        } else if constexpr (Traits<T>::kIsSingle) {
          sums[j] = fma(pivot, row[j], sums[j]);
        } else {
          const double term = fma(pivot, row[j], lost[j]), sum = sums[j] + term;
          lost[j] = term - (sum - sums[j]), sums[j] = sum;
        }
      }
    });
  }

  // Gives thread j the block's sum for column j, or in the pass for scales its largest.
  DEVICE double combine(int pass, const Row& sums) const {
    const Team<kWarpSize, 1, kWarpSize> warp;
    const bool is_of_scales = kFirstPass < 0 && pass < 0;
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (j >= n) break;
      const double of_warp = is_of_scales ? warp.column_max(sums[j]) : warp.column_sum(sums[j]);
      if (lane.index == 0) shared.of_warp[lane.warp][j] = of_warp;
    }
    __syncthreads();
    double total = 0;
#pragma unroll 1
    for (int other = lane.warps - 1; other >= 0 && threadIdx.x < n; --other) {
      const double of_warp = shared.of_warp[other][threadIdx.x];
      total = is_of_scales ? fmax(total, of_warp) : total + of_warp;
    }
    return total;
  }

  // By the first warp, whose lane j has the tail times column j.
  DEVICE void make_reflector(int k, double dot) const {
    T entries[N];
    Row heads;
    load(k, entries);
    reflect(k, entries, k, heads);
    const int j = lane.index;
    const double tail_squares = __shfl_sync(kAllLanes, dot, k), alpha = entry_of(heads, k);
    const double squares = fma(alpha, alpha, tail_squares);
    const ReflectorScalars<double> own(alpha, squares, has_tail_to_clear(tail_squares, squares));
    const double projection = fma(dot, own.tail_scale, entry_of(heads, j));
    __syncwarp();  // `reflect` reads earlier scalars in pairs, and so the place of this one too
    if (j < N) shared.gram[k][j] = projection, shared.weights[k][j] = own.tau * projection;
    if (j > 0) return;
    shared.taus[k] = own.tau, shared.betas[k] = own.beta, shared.tail_scales[k] = own.tail_scale;
  }

  // Row i of R over the reflectors, in the input's units.
  DEVICE T stored(int i, int j, const Row& row) const {
    return kFirstPass < 0 && i <= j ? row[j] * (1 / kHeight) * shared.units[j] : row[j];
  }

  // Thread i stores its tau and its row of R, and takes column i of Q through the reflectors.
  DEVICE void finish_top_row(int i) const {
    T entries[N];
    Row row;
    load(i, entries);
    reflect(i, entries, n, row);
    T *const taus = address_in(args.table->taus), *const r = address_in(args.table->r);
    if (part == 0 && taus != nullptr) taus[matrix * n + i] = shared.taus[i];
#pragma unroll
    for (int j = 0; j < N; ++j) {
      if (part > 0 || r == nullptr || j >= n) break;
      r[(matrix * n + j) * n + i] = i <= j ? stored(i, j, row) : 0;
    }
#pragma unroll 1
    for (int k = n - 1; k >= 0; --k) {
      double dot = k < i ? entry_of(row, k) : k == i;
#pragma unroll 1
      for (int later = k + 1; later <= i; ++later) {
        dot = fma(-shared.gram[later][k], shared.of_q[later][i], dot);
      }
      shared.of_q[k][i] = shared.taus[k] * dot;
    }
  }

  DEVICE void store_results() const {
    if (threadIdx.x < n) finish_top_row(threadIdx.x);
    __syncthreads();
    T *const factors = address_in(args.table->factors), *const q = address_in(args.table->q);
    if (factors == nullptr && q == nullptr) return;
    for_each_row(n, [&](int i, const Row& row) {
      T* to = (q == nullptr ? factors : q) + matrix * m * n + i;
#pragma unroll
      for (int j = 0; j < N; ++j, to += m) {
        if (j >= n) break;
        store_if(i < m, to, q == nullptr ? stored(i, j, row) : entry_of_q(i, j, row));
      }
    });
  }

  DEVICE T entry_of_q(int i, int j, const Row& row) const {
    double entry = i == j;
#pragma unroll
    for (int k = N - 1; k >= 0; --k) {
      if (k <= j) entry = fma(k < i ? -row[k] : -double(k == i), shared.of_q[k][j], entry);
    }
    return entry;
  }

  DEVICE Row* sums_of(int pass) const {
    return address_in(args.table->sums) + (matrix * (n + 1) + pass + 1) * parts;
  }

  DEVICE void factor() const {
    if (kFirstPass < 0 && threadIdx.x < N) shared.units[threadIdx.x] = 1;
#pragma unroll 1
    for (int pass = kFirstPass; pass < n; ++pass) {
      const bool is_shared = parts > 1, is_made = is_shared && pass < args.last_pass;
      Row sums = {};
      if (!is_made) make_pass(pass, sums);
#pragma unroll
      for (int j = 0; j < N; ++j) {
        if (is_made && threadIdx.x < parts && j < n) sums[j] = sums_of(pass)[threadIdx.x][j];
      }
      const double total = combine(pass, sums);
      if (is_shared && !is_made) {
        if (threadIdx.x < n) sums_of(pass)[part][threadIdx.x] = total;
        return;
      }
      if (pass < 0 && threadIdx.x < n) shared.units[threadIdx.x] = binade(total);
      if (pass >= 0 && lane.warp == 0) make_reflector(pass, total);
      __syncthreads();
    }
    store_results();
  }

  DEVICE static void run(const Arguments& args) {
    wait_for_previous_kernel();
    ThinQr{args}.factor();
  }
};
