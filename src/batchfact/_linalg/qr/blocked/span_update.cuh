// A span of four panels applied to columns of any height, which pass by twice:
//   W = V'C                                    over all the rows
//   Y_p = -T_p'(W_p + the sum of V_p'V_q Y_q)  over the panels q before p, for each p in turn
//   C += V Y
// For Q the last panel comes first, and T stands for T'. A warp has 16 columns to itself, and
// computes all three transposed, so that nothing is summed across warps.
//
// `SpanGram` first finds V'V. Where blocks share the rows of a strip, there are three launches:
// kProject, `sum_parts.cuh`, kSubtract.
#pragma once

#include "_linalg/qr/blocked/span_in_double.cuh"
#include "_linalg/qr/blocked/span_in_halves.cuh"

// Does the work with the first products that suit the block's columns.
template <template <class> class Work, bool IS_FAST, typename T, bool ALIGNED>
DEVICE void with_span_products(const SpanArguments<T>& args) {
  const SpanShare<T, ALIGNED> share{args};
  if (args.problem.skips(share.matrix)) return;
  wait_for_previous_kernel();
  if constexpr (IS_FAST) {
    if (!Work<SpanInHalves<ALIGNED, 1, true>>{share}.run()) {
      Work<SpanInHalves<ALIGNED, 2, true>>{share}.run();
    }
  } else {
    if constexpr (Traits<T>::kIsSingle) {
      if (args.problem.first_plain(share.matrix) >= args.first_panel + kSpanPanels) {
        Work<SpanInHalves<ALIGNED, 2, false>>{share}.run();
        return;
      }
    }
    Work<SpanInDouble<T, ALIGNED>>{share}.run();
  }
}

// Each warp leaves its 16 rows of V'V.
template <typename T, bool ALIGNED>
struct SpanGram {
  using Arguments = SpanArguments<T>;

  template <class Products>
  struct Work {
    const SpanShare<T, ALIGNED>& share;

    DEVICE void run() const {
      typename Products::Sums sums;
      const int reach =
          Products{share, *dynamic_shared<typename Products::Shared>()}.find_gram(sums);
      let_next_kernel_start();
      auto& stored = share.template memory_at<StoredSums<T>>(share.args.gram_at)[blockIdx.x];
#pragma unroll
      for (int i = 0; i < kSpanFragments; ++i) {
        if (i / 2 < share.lane.warp / 2) stored.store(i, sums.at[i]);
      }
      if (threadIdx.x == 0) stored.reach() = reach;
    }
  };

  DEVICE static void run(const Arguments& args) {
    with_span_products<Work, false, T, ALIGNED>(args);
  }
};

template <typename T, bool ALIGNED, bool IS_FAST>
struct SpanUpdate {
  using Arguments = SpanArguments<T>;

  template <class Products>
  struct Work {
    using Operand = typename Products::Operand;
    using S = typename Operand::Scalar;
    static constexpr S kUnit = kUnitHeight<Operand>;

    struct Shared {
      typename Products::Shared of_products;
      // Blocks of V'V under the diagonal, and the Ts on it: row by row, and then by fragments.
      Stored<Operand> links[kSpanPanels * (kSpanPanels + 1) / 2][2][2];
    };

    const SpanShare<T, ALIGNED>& share;
    const Arguments& args = share.args;
    const Lane& lane = share.lane;
    Shared& shared = *dynamic_shared<Shared>();

    DEVICE auto& link(int turn, int earlier) const {
      return shared.links[turn * (turn + 1) / 2 + earlier];
    }

    // Each warp brings its row of fragments. A barrier must follow.
    DEVICE void fetch_links() const {
      const int turn = lane.warp / 2, half = lane.warp % 2;
      const StoredSums<T>& gram = share.gram();
      const T* const triangle = args.problem.triangle(share.matrix, share.panel(turn));
      Fragment<S> row[kSpanFragments];
#pragma unroll
      for (int k = 0; k < kSpanFragments - 2; ++k) {
        if (k / 2 < turn) row[k] = gram.template fragment<S>(k);
      }
#pragma unroll
      for (int i = 0; i < 16; ++i) {
        const int own = kFragment * half + Fragment<S>::row(lane, i % 8);
        const int other = kFragment * (i / 8) + Fragment<S>::col(lane, i % 8);
        row[kSpanFragments - 2 + i / 8].entry(i % 8) =
            triangle[args.forms_q ? other * kPanel + own : own * kPanel + other];
      }
#pragma unroll
      for (int k = 0; k < kSpanFragments; ++k) {
        const bool is_of_t = k >= kSpanFragments - 2;
        if (!is_of_t && k / 2 >= turn) continue;
        link(turn, is_of_t ? turn : k / 2)[half][k % 2].store(lane,
                                                              Operand::of(row[k].times(kUnit)));
      }
    }

    DEVICE void add_linked(Fragment<S> (&sums)[2], const Operand* y, int turn, int earlier,
                           S factor) const {
      const auto right = [&](int half, int k) {
        return link(turn, earlier)[half][k].load(lane, Side::kRight);
      };
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        if constexpr (Traits<S>::kRegisters == 1) {
          add_fragment_products(sums[half], {y[0], y[1]}, {right(half, 0), right(half, 1)}, factor);
        } else {
#pragma unroll
          for (int k = 0; k < 2; ++k) {
            __syncwarp();  // loads that went ahead of this would overflow the registers
            add_fragment_products(sums[half], {y[k]}, {right(half, k)}, factor);
          }
        }
      }
    }

    DEVICE void substitute(const SpanSums<S>& w, const S (&units)[2],
                           Operand (&y)[kSpanFragments]) const {
#pragma unroll
      for (int turn = 0; turn < kSpanPanels; ++turn) {
        Fragment<S> sums[2], found[2] = {};
#pragma unroll
        for (int i = 0; i < 16; ++i) {
          const S scale = Operand::kNeedsScaling ? inverse_binade(units[i / 2 % 2]) : 1;
          sums[i / 8].entry(i % 8) = w.at[2 * turn + i / 8].entry(i % 8) * scale;
        }
#pragma unroll
        for (int earlier = 0; earlier < kSpanPanels; ++earlier) {
          if (earlier < turn) add_linked(sums, y + 2 * earlier, turn, earlier, 1 / kUnit);
        }
        const Operand whole[2] = {Operand::of(sums[0]), Operand::of(sums[1])};
        add_linked(found, whole, turn, turn, -1 / kUnit);
        y[2 * turn] = Operand::of(found[0]), y[2 * turn + 1] = Operand::of(found[1]);
      }
    }

    // Returns whether it is done. Rough products leave columns that are too large as they were.
    DEVICE bool run() const {
      Products products{share, shared.of_products};
      StoredSums<T>* const stored = share.template memory_at<StoredSums<T>>(args.sums_at);
      SpanSums<S> w;
      if (!products.open()) return false;
      if (args.kind == UpdatePass::kSubtract) {
        fetch_links();
        __syncwarp();
        stored[blockIdx.x - share.part].load(w);
      } else {
        products.project(w, [&] {
          if (args.kind == UpdatePass::kWhole) fetch_links();
        });
      }
      const S shares = args.kind == UpdatePass::kProject ? args.parts : 1;
      const bool fits = shares * w.squares[0] <= 1 && shares * w.squares[1] <= 1;
      if (__syncthreads_or(Products::kIsRough && !fits)) return false;
      if (args.kind == UpdatePass::kProject) return stored[blockIdx.x].store(w), true;
      const S units[2] = {products.unit_for(w.one_norms[0]), products.unit_for(w.one_norms[1])};
      Operand y[kSpanFragments];
      substitute(w, units, y);
      products.subtract(y, units);
      return true;
    }
  };

  DEVICE static void run(const Arguments& args) {
    with_span_products<Work, IS_FAST, T, ALIGNED>(args);
  }
};
