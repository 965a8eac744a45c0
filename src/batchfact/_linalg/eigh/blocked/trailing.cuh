// The band reduction's one pass over the trailing matrix (LAPACK's syr2k and symm): it takes the
// previous panel's update, and is multiplied by this one's U. `band.cuh` has the notation.
//
// A block takes `tall` rows of fragments, and its other warps divide the columns.
#pragma once

#include "_linalg/eigh/blocked/band.cuh"

template <class Operand>
struct MultiplyTrailing {
  using T = typename Operand::Scalar;
  using Arguments = BandArguments<T>;
  using Step = BandStep<Operand>;
  using PanelRow = typename Step::PanelRow;
  static constexpr T kLowered = 1 / Step::kUnit;

  using Products = T[kBandWarps][kPanel][kFragment + 1];  // each warp's X'

  // The block's rows of fragments. The pass fills the registers, and is half as slow again unless
  // all of a step's loads fit ahead of its products. So nothing is held through it for later.
  struct Share {
    int64 matrix;
    int index, first, rows;

    DEVICE explicit Share(const Step& step) {
      const unsigned block = afresh(blockIdx.x), shares = step.shares();
      matrix = block / shares;
      index = block % shares;
      first = step.top() + index * step.tall;
      rows = smaller(step.tall, step.end() - first);
    }
  };

  // Equal terms round the same way each time, so a sum in registers takes no more than these.
  static constexpr int kTermsInARun = 16;

  DEVICE static T& own_product(const Lane& lane, Products& products, int e) {
    const int i = e / 8 * kFragment + Fragment<T>::row(lane, e % 8);
    return products[lane.warp][i][Fragment<T>::col(lane, e % 8)];
  }

  // Adds a run's sums to the warp's X', and leaves in their place what that rounded away.
  DEVICE static void end_run(const Lane& lane, Fragment<T> (&run)[2], Products& products) {
#pragma unroll
    for (int e = 0; e < 16; ++e) {
      add_compensated(own_product(lane, products, e), run[e / 8].entry(e % 8));
    }
  }

  DEVICE static void multiply(const Step& step, Products& products) {
    const Lane lane;
    const Share share(step);
    const int64 matrix = share.matrix;
    const int row = share.first + lane.warp % unsigned(step.tall);
    const int stride = kBandWarps / unsigned(step.tall), end = step.end(), earlier = step.panel - 1;
    const PanelRow* const panel_rows = step.panel_rows(matrix);
    StoredFragment<T>* const fragments = step.problem.square(matrix, row);
    int col = step.top() + lane.warp / unsigned(step.tall);
#pragma unroll
    for (int e = 0; e < 16; ++e) own_product(lane, products, e) = 0;
    wait_for_previous_kernel();
    let_next_kernel_start();
    if (row >= end || col >= end) return;

    Operand left[4];
    if (earlier > 0) {
#pragma unroll
      for (int k = 0; k < 4; ++k)
        left[k] = Step::factor(lane, panel_rows[row], earlier, Side::kLeft, k);
    }
    Fragment<T> next = fragments[col].load(lane);
    Fragment<T> x_transposed[2] = {};
#pragma unroll 1
    while (col < end) {
      const int stop = smaller(end, col + kTermsInARun * stride);
#pragma unroll 1
      for (; col < stop; col += stride) {
        Fragment<T> a = next;
        if (col + stride < end) next = fragments[col + stride].load(lane);
        const PanelRow& panel_row = panel_rows[col];
        Operand u[2][1];
        const auto load_u = [&] {
#pragma unroll
          for (int k = 0; k < 2; ++k) u[k][0] = panel_row.u_transposed[k].load_from_global(lane);
        };
        if (Operand::kNeedsScaling) load_u();  // only fp16 operands leave room for it so early
        if (earlier > 0) {
          Step::update(lane, a, left, panel_rows[row], earlier, [&](int k) {
            return Step::factor(lane, panel_row, earlier, Side::kRight, k);
          });
          fragments[col].store(lane, a);
        }
        if (!Operand::kNeedsScaling) load_u();
        const Operand updated[1] = {Operand::of(a)};
        add_fragment_products(x_transposed[0], u[0], updated, kLowered);
        add_fragment_products(x_transposed[1], u[1], updated, kLowered);
      }
      end_run(lane, x_transposed, products);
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

  // Four warps make the block's share of Z, and four store its rows of X.
  DEVICE static void store_x_and_z(const Step& step, const Products& products) {
    const Lane lane;
    const auto [matrix, index, first, rows] = Share(step);
    const int tall = step.tall;
    PanelRow* const panel_rows = step.panel_rows(matrix) + first;
    const int half = lane.warp % 2, other = lane.warp / 2 % 2;
    if (lane.warp < 4) {
      Fragment<T> z = {};
#pragma unroll(Step::kSplitsInUse ? 1 : 2)
      for (int own = 0; own < rows; ++own) {
        const Operand u[1] = {panel_rows[own].u_transposed[other].load_from_global(lane)};
        const Operand x[1] = {Operand::of(gather(lane, products, tall, own, half, true))};
        add_fragment_products(z, x, u, kLowered);
      }
      step.partials(matrix)[index].z[half][other].store(lane, z);
    } else {
#pragma unroll 1
      for (int own = other; own < rows; own += 2) {
        panel_rows[own].x[half].store(lane, gather(lane, products, tall, own, half, false));
      }
    }
  }

  DEVICE static void work(const Step& step) {
    Products& products = static_shared<Products>();
    multiply(step, products);
    __syncthreads();
    store_x_and_z(step, products);
  }

  DEVICE static void run(const Arguments& args) { work_in_range<MultiplyTrailing, Operand>(args); }
};
