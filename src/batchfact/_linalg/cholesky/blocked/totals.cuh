// Keeps the registers of a tile small while it takes the products of a long row of tiles.
//
// The tensor cores sum a run of columns from zero, and the registers take one run after another. If
// the runs are equal they are all rounded the same way, by an amount that grows with the register.
// So after each group of runs the leading half of every total's bits goes to global memory, and the
// register goes on with the rest. Half is enough, and comes back in one round of loads.
//
// The first and the last tile of the row go into whole totals. The first takes most of a kernel
// matrix away, and the last is on the chain of pivots, where a trip to memory would show.
#pragma once

#include "_blas/tile_product.cuh"

// The leading halves of as many numbers as fill a word.
template <typename T>
struct Leading;

template <>
struct Leading<float> {
  static constexpr int kInWord = 2;

  DEVICE static unsigned of(const float (&x)[2]) {
    return unsigned(__float_as_int(x[0])) >> 16 | (__float_as_int(x[1]) & 0xffff0000);
  }
  DEVICE static float in(unsigned word, int i) {
    return __int_as_float(i == 0 ? word << 16 : word & 0xffff0000);
  }
};

template <>
struct Leading<double> {
  static constexpr int kInWord = 1;

  DEVICE static unsigned of(const double (&x)[1]) { return __double2hiint(x[0]); }
  DEVICE static double in(unsigned word, int) { return __hiloint2double(word, 0); }
};

template <class Operand, int TILE>
struct Totals {
  using T = typename Operand::Scalar;
  using Product = TileProduct<Operand, TILE>;
  using Sums = typename Product::Sums;

  static constexpr int kRunsInTile = Product::kFragments / Product::kDepth;
  // Equal runs cost up to eps / 2 each in a whole total, and as much after one large term in a
  // group. These counts keep that to 6 and 8 of the contract's 10 eps. `tiles.py` has the first
  // too. Large tiles add more rounding of their own, so their groups are shorter.
  static constexpr int kMostWithoutGroups = 12, kGroup = TILE == 128 ? 14 : 16;

  char* const& places;  // in the table of addresses
  const int tiles;      // to the left

  // Does what is due when the sums have taken so many runs.
  DEVICE void after_run(int runs, Sums& sums) const {
    const int first = kRunsInTile, last = (tiles - 1) * kRunsInTile;
    if (!Operand::kIsAccurate || last + kRunsInTile <= kMostWithoutGroups || runs > last) return;
    if (runs != last && runs % unsigned(kGroup) != first) return;

    Piece* const own =
        reinterpret_cast<Place*>(address_in(places))[blockIdx.x][0] + afresh(threadIdx.x);
    if (runs == first) {
      for_each_word<false, true>(own, [&](unsigned& word, int w) { split_anew(word, sums, w); });
    } else if (runs == last) {
      for_each_word<true, false>(own, [&](unsigned word, int w) { take_back(word, sums, w); });
    } else {
      for_each_word<true, true>(own, [&](unsigned& word, int w) { split_anew(word, sums, w); });
    }
  }

 private:
  using Piece = Run<unsigned>;
  static constexpr int kInWord = Leading<T>::kInWord, kPieces = TILE / kInWord / 4;
  using Place = Piece[kPieces][TILE];  // of a block. A thread touches only its own pieces

  template <bool LOADS, bool STORES, class Visit>
  DEVICE static void for_each_word(Piece* own, Visit visit) {
    Piece pieces[kPieces] = {};
#pragma unroll
    for (int p = 0; p < kPieces; ++p) {
      if (LOADS) pieces[p] = own[p * TILE];
    }
#pragma unroll
    for (int p = 0; p < kPieces; ++p) {
#pragma unroll
      for (int i = 0; i < 4; ++i) visit(pieces[p].at[i], 4 * p + i);
      if (STORES) own[p * TILE] = pieces[p];
    }
  }

  DEVICE static T& sum_of(Sums& sums, int w, int i) {
    const int e = w * kInWord + i;
    return sums[e / 16][e / 8 % 2].entry(e % 8);
  }

  DEVICE static void take_back(unsigned word, Sums& sums, int w) {
#pragma unroll
    for (int i = 0; i < kInWord; ++i) sum_of(sums, w, i) += Leading<T>::in(word, i);
  }

  // Two leading halves have an exact difference, unless one is far below the other.
  DEVICE static void split_anew(unsigned& word, Sums& sums, int w) {
    const unsigned before = word;
    T totals[kInWord];
#pragma unroll
    for (int i = 0; i < kInWord; ++i) totals[i] = Leading<T>::in(before, i) + sum_of(sums, w, i);
    word = Leading<T>::of(totals);
#pragma unroll
    for (int i = 0; i < kInWord; ++i) {
      sum_of(sums, w, i) += Leading<T>::in(before, i) - Leading<T>::in(word, i);
    }
  }
};
