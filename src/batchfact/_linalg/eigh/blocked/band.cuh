// Reduces a symmetric matrix to a band of 32 diagonals on each side (LAPACK's sytrd_sy2sb).
//
// QR's kernel factors a panel, the next 32 columns below the band, into I - V T V'. With U = V T,
// X = A U and Z = U'X, all on the tensor cores, the trailing matrix must then take
//   A -= V W' + W V',   W = X - V Z / 2.
// That is put off until the pass that makes the next panel's X, so each panel costs one pass. Only
// the 32 columns from which the next panel is cut take it at once.
#pragma once

#include "_linalg/eigh/blocked/problem.cuh"

constexpr int kBandWarps = 8;

template <class Operand>
struct BandStep {
  using T = typename Operand::Scalar;
  static constexpr T kUnit = kUnitHeight<Operand>;

  // For one row of fragments, each with two halves of 16 reflectors. V and U are `kUnit` too large.
  struct PanelRow {
    Stored<Operand> v[2][2];  // of even and of odd panels
    Stored<Operand> u_transposed[2], w[2];
    StoredFragment<T> x[2];
  };

  // One block's share of Z.
  struct Partial {
    StoredFragment<T> z[2][2];
  };

  LargeProblem<T> problem;
  int64 panel;
  int64 tall;  // the rows of fragments that each block of MultiplyTrailing takes

  DEVICE int top() const { return 2 * panel; }
  DEVICE int end() const { return 2 * problem.panels(); }
  DEVICE int shares() const { return ceil_div(end() - top(), tall); }

  DEVICE PanelRow* panel_rows(int64 matrix) const {
    return reinterpret_cast<PanelRow*>(address_in(problem.table->panel_rows)) + matrix * end();
  }
  DEVICE Partial* partials(int64 matrix) const {
    return reinterpret_cast<Partial*>(address_in(problem.table->partials)) + matrix * shares();
  }

  // The matrix and the row of fragments of a warp, when each warp takes one.
  struct Place {
    int64 matrix;
    int row;
  };
  DEVICE Place place(const Lane& lane) const {
    const int blocks = ceil_div(end() - top(), kBandWarps);
    return {blockIdx.x / blocks, top() + int(blockIdx.x % blocks) * kBandWarps + lane.warp};
  }

  // A row's factors in the update: [V W] on its left, and [W V] on its right.
  DEVICE static void load_pair(const Lane& lane, const PanelRow& panel_row, int panel, bool v_first,
                               Operand (&pair)[4]) {
#pragma unroll
    for (int k = 0; k < 2; ++k) {
      pair[v_first ? k : 2 + k] = panel_row.v[panel % 2][k].load_from_global(lane);
      pair[v_first ? 2 + k : k] = panel_row.w[k].load_from_global(lane);
    }
  }
};

// Makes the operands V and U' of a panel that has just been factored.
template <class Operand>
struct PackPanel {
  using T = typename Operand::Scalar;
  using Arguments = BandStep<Operand>;

  DEVICE static void run(const Arguments& step) {
    const LargeProblem<T>& problem = step.problem;
    const Lane lane;
    const auto [matrix, row] = step.place(lane);
    const int n = problem.n, corner = step.panel * kPanel;
    const T* const stored = problem.reflectors(matrix, corner);
    const T* const triangle = address_in(problem.table->qr.triangles) +
                              (matrix * problem.panels() + step.panel) * kPanel * kPanel;
    auto& panel_row = step.panel_rows(matrix)[row];
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= step.end()) return;

    Fragment<T> v[2], transposed[2][2];
#pragma unroll
    for (int e = 0; e < 16; ++e) {
      const int i = row * kFragment + Fragment<T>::row(lane, e % 8);
      const int j = e / 8 * kFragment + Fragment<T>::col(lane, e % 8);
      T& entry = v[e / 8].entry(e % 8) = i == corner + j;
      load_if(corner + j < i && i < n, entry, stored + int64(j) * n + i);
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        transposed[half][e / 8].entry(e % 8) =
            triangle[(half * kFragment + Fragment<T>::row(lane, e % 8)) * kPanel + j];
      }
    }
    const auto operand = [](const Fragment<T>& fragment) {
      return Operand::of(fragment.times(Arguments::kUnit));
    };
    const Operand right[2] = {operand(v[0]), operand(v[1])};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Operand left[2] = {operand(transposed[half][0]), operand(transposed[half][1])};
      Fragment<T> u = {};
      add_fragment_products(u, left, right, 1 / Arguments::kUnit);
      panel_row.u_transposed[half].store(lane, Operand::of(u));
      panel_row.v[step.panel % 2][half].store(lane, right[half]);
    }
  }
};

// The one pass: the trailing matrix takes the previous panel, and is multiplied by this one's U.
// A block takes `tall` rows of fragments, and its other warps divide the columns.
template <class Operand>
struct MultiplyTrailing {
  using T = typename Operand::Scalar;
  using Arguments = BandStep<Operand>;
  using PanelRow = typename Arguments::PanelRow;
  static constexpr T kLowered = 1 / Arguments::kUnit;

  using Products = T[kBandWarps][kPanel][kFragment + 1];  // each warp's X'

  DEVICE static void multiply(const Arguments& step, const Lane& lane, int64 matrix, int row,
                              Fragment<T> (&x_transposed)[2]) {
    const int stride = kBandWarps / unsigned(step.tall), end = step.end(), earlier = step.panel - 1;
    const PanelRow* const panel_rows = step.panel_rows(matrix);
    StoredFragment<T>* const fragments = step.problem.square(matrix, row);
    int col = step.top() + lane.warp / unsigned(step.tall);
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= end || col >= end) return;

    Operand left[4];
    if (earlier > 0) Arguments::load_pair(lane, panel_rows[row], earlier, true, left);
    Fragment<T> next = fragments[col].load(lane);
#pragma unroll 1
    for (; col < end; col += stride) {
      Fragment<T> a = next;
      if (col + stride < end) next = fragments[col + stride].load(lane);
      const PanelRow& panel_row = panel_rows[col];
      Operand u[2][1];
      const auto load_u = [&] {
#pragma unroll
        for (int k = 0; k < 2; ++k) u[k][0] = panel_row.u_transposed[k].load_from_global(lane);
      };
      if (Traits<T>::kRegisters == 1) load_u();  // in double, the registers have no room for it yet
      if (earlier > 0) {
        Operand right[4];
        Arguments::load_pair(lane, panel_row, earlier, false, right);
        add_fragment_products(a, left, right, -kLowered);
        fragments[col].store(lane, a);
      }
      if (Traits<T>::kRegisters > 1) load_u();
      const Operand updated[1] = {Operand::of(a)};
      add_fragment_products(x_transposed[0], u[0], updated, kLowered);
      add_fragment_products(x_transposed[1], u[1], updated, kLowered);
    }
  }

  // One half of X, or of X', for the block's row of fragments `own`.
  DEVICE static Fragment<T> gather(const Lane& lane, const Products& products, int tall, int own,
                                   int half, bool transposed) {
    Fragment<T> sum = {};
#pragma unroll 1
    for (int warp = own; warp < kBandWarps; warp += tall) {
#pragma unroll
      for (int e = 0; e < 8; ++e) {
        const int i = sum.row(lane, e), j = sum.col(lane, e);
        sum.entry(e) += products[warp][half * kFragment + (transposed ? i : j)][transposed ? j : i];
      }
    }
    return sum;
  }

  DEVICE static void run(const Arguments& step) {
    const Lane lane;
    const int tall = step.tall, share = blockIdx.x % unsigned(step.shares());
    const int64 matrix = blockIdx.x / unsigned(step.shares());
    const int first = step.top() + share * tall, rows = smaller(tall, step.end() - first);
    Fragment<T> x_transposed[2] = {};
    multiply(step, lane, matrix, first + lane.warp % unsigned(tall), x_transposed);

    Products& products = static_shared<Products>();
#pragma unroll
    for (int e = 0; e < 16; ++e) {
      products[lane.warp][e / 8 * kFragment + Fragment<T>::row(lane, e % 8)]
              [Fragment<T>::col(lane, e % 8)] = x_transposed[e / 8].entry(e % 8);
    }
    __syncthreads();
    PanelRow* const panel_rows = step.panel_rows(matrix) + first;
    const int half = lane.warp % 2, other = lane.warp / 2 % 2;
    if (lane.warp < 4) {
      Fragment<T> z = {};
#pragma unroll 2
      for (int own = 0; own < rows; ++own) {
        const Operand u[1] = {panel_rows[own].u_transposed[other].load_from_global(lane)};
        const Operand x[1] = {Operand::of(gather(lane, products, tall, own, half, true))};
        add_fragment_products(z, x, u, kLowered);
      }
      step.partials(matrix)[share].z[half][other].store(lane, z);
    } else {
#pragma unroll 1
      for (int own = other; own < rows; own += 2) {
        panel_rows[own].x[half].store(lane, gather(lane, products, tall, own, half, false));
      }
    }
  }
};

// Makes W, and updates the first 32 columns of the trailing matrix. Their top is then a part of the
// band, and the rest is the next panel. Before the first panel, this only cuts it out.
template <class Operand>
struct CutPanel {
  using T = typename Operand::Scalar;
  using Arguments = BandStep<Operand>;
  using PanelRow = typename Arguments::PanelRow;
  using Partial = typename Arguments::Partial;

  struct Shared {
    Partial total;
    Stored<Operand> top[2][4];  // [W V] of the first two rows of fragments
  };

  // Each thread sums one run.
  DEVICE static void sum_partials(const Partial* partials, int count, Partial& total) {
    Run<T> sum = {};
#pragma unroll 8
    for (int share = 0; share < count; ++share) {
      const Run<T> run = reinterpret_cast<const Run<T>*>(partials + share)[threadIdx.x];
#pragma unroll
      for (int e = 0; e < 4; ++e) sum.at[e] += run.at[e];
    }
    reinterpret_cast<Run<T>*>(&total)[threadIdx.x] = sum;
  }

  DEVICE static void load_v(const Lane& lane, const PanelRow& panel_row, int panel,
                            Operand (&v)[2]) {
#pragma unroll
    for (int k = 0; k < 2; ++k) v[k] = panel_row.v[panel % 2][k].load_from_global(lane);
  }

  DEVICE static Operand half_of_w(const Lane& lane, Fragment<T> x, const Operand (&v)[2],
                                  const StoredFragment<T> (&z)[2]) {
    const Operand right[2] = {Operand::of(z[0].load(lane)), Operand::of(z[1].load(lane))};
    add_fragment_products(x, v, right, T(-0.5) / Arguments::kUnit);
    return Operand::of(x);
  }

  // Four warps make the halves of W, and two copy V.
  DEVICE static void share_top(const Arguments& step, const Lane& lane, int64 matrix,
                               Shared& shared) {
    const int row = lane.warp / 2 % 2, half = lane.warp % 2;
    const PanelRow& panel_row = step.panel_rows(matrix)[step.top() + row];
    const Fragment<T> x = panel_row.x[half].load(lane);
    Operand v[2];
    load_v(lane, panel_row, step.panel, v);
    sum_partials(step.partials(matrix), step.shares(), shared.total);
    __syncthreads();
    if (lane.warp < 4) {
      shared.top[row][half].store(lane, half_of_w(lane, x, v, shared.total.z[half]));
    } else if (half == 0) {
      shared.top[row][2].store(lane, v[0]);
      shared.top[row][3].store(lane, v[1]);
    }
  }

  DEVICE static void update(const Arguments& step, const Lane& lane, int64 matrix, int row,
                            Fragment<T> (&a)[2]) {
    Shared& shared = static_shared<Shared>();
    PanelRow& panel_row = step.panel_rows(matrix)[smaller(row, step.end() - 1)];
    share_top(step, lane, matrix, shared);
    Operand v[2];
    load_v(lane, panel_row, step.panel, v);
    const Operand left[4] = {v[0], v[1],
                             half_of_w(lane, panel_row.x[0].load(lane), v, shared.total.z[0]),
                             half_of_w(lane, panel_row.x[1].load(lane), v, shared.total.z[1])};
    __syncthreads();
    if (row >= step.end()) return;
#pragma unroll
    for (int col = 0; col < 2; ++col) {
      Operand right[4];
#pragma unroll
      for (int k = 0; k < 4; ++k) right[k] = shared.top[col][k].load(lane, Side::kRight);
      add_fragment_products(a[col], left, right, -1 / Arguments::kUnit);
      panel_row.w[col].store(lane, left[2 + col]);
    }
  }

  DEVICE static void run(const Arguments& step) {
    const LargeProblem<T>& problem = step.problem;
    const Lane lane;
    const auto [matrix, row] = step.place(lane);
    StoredFragment<T>* const fragments =
        problem.square(matrix, smaller(row, step.end() - 1)) + step.top();
    T* const next = problem.reflectors(matrix, (step.panel + 1) * kPanel);
    wait_for_previous_kernel();
    let_next_kernel_start();

    Fragment<T> a[2] = {};
    if (row < step.end()) a[0] = fragments[0].load(lane), a[1] = fragments[1].load(lane);
    if (step.panel > 0) update(step, lane, matrix, row, a);
    if (row < step.top() + 2) {
      fragments[0].store(lane, a[0]);
      fragments[1].store(lane, a[1]);
      return;
    }
#pragma unroll
    for (int e = 0; e < 16; ++e) {
      const int i = row * kFragment + Fragment<T>::row(lane, e % 8);
      const int j = e / 8 * kFragment + Fragment<T>::col(lane, e % 8);
      store_if(i < problem.n, next + j * problem.n + i, a[e / 8].entry(e % 8));
    }
  }
};
