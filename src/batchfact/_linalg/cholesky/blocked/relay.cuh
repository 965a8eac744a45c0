// Brings what another block is still writing into shared memory, a part at a time.
//
// Waiting for a counter costs the writer a fence and the reader a second trip to memory. Instead,
// the memory is filled with blanks beforehand, and a part is taken as soon as none of its words is
// blank. The counter still ends the wait: a result may look blank, or its tile may be given up.
#pragma once

#include "_device/lane.cuh"

using Piece = Run<unsigned>;
constexpr unsigned kBlankWord = ~0u;

DEVICE void make_blank(void* memory, int bytes) {
#pragma unroll 4
  for (int i = threadIdx.x; i < bytes / int(sizeof(Piece)); i += blockDim.x) {
    static_cast<Piece*>(memory)[i] = {{kBlankWord, kBlankWord, kBlankWord, kBlankWord}};
  }
}

DEVICE int wait_for_more(const int* counter, int known) {
  int seen;
  while ((seen = load_acquire(counter)) <= known) wait_for_change(counter, seen);
  return seen;
}

// By one warp, from shared memory.
DEVICE void publish(const Lane& lane, char* to, const char* from, int begin, int end) {
#pragma unroll 4
  for (int at = begin + lane.index * sizeof(Piece); at < end; at += kWarpSize * sizeof(Piece)) {
    reinterpret_cast<Piece&>(to[at]) = reinterpret_cast<const Piece&>(from[at]);
  }
}

// The whole block makes each call. Parts are ranges of bytes, of at most LARGEST_PART.
template <int THREADS, int LARGEST_PART>
struct Relay {
  char* const to;
  const char* const from;
  const int bytes;
  const int* const counter;  // passes `known` when all is written
  const int known;
  bool is_whole = false;

  // Memory that was not made blank can be taken only in this way.
  DEVICE void await_rest(int begin) {
    wait_for_more(counter, known);
#pragma unroll 2
    for (int at = begin + threadIdx.x * sizeof(Piece); at < bytes; at += kStride) {
      copy_async<sizeof(Piece)>(to + at, from + at, true);
    }
    end_batch_of_copies();
    wait_for_copies(0);
    __syncthreads();
    is_whole = true;
  }

  DEVICE void request(int begin, int end) const {
    if (is_whole) return;
    for_own_pieces(begin, smaller(end, bytes),
                   [&](int at) { copy_async<sizeof(Piece)>(to + at, from + at, true); });
    end_batch_of_copies();
  }

  // For the part that was requested last.
  DEVICE void await(int begin, int end) {
    if (is_whole) return;
    for (int count = known; lacks(begin, end); let_others_run()) {
      if (__syncthreads_or(count > known)) return await_rest(begin);
      request(begin, end);
      if (threadIdx.x == 0) count = *static_cast<const volatile int*>(counter);
    }
  }

 private:
  static constexpr int kStride = THREADS * sizeof(Piece);

  template <class Visit>
  DEVICE static void for_own_pieces(int begin, int end, Visit visit) {
    const int first = begin + afresh(threadIdx.x) * sizeof(Piece);
#pragma unroll
    for (int i = 0; i < ceil_div(LARGEST_PART, kStride); ++i) {
      if (i * kStride < end - first) visit(first + i * kStride);
    }
  }

  DEVICE bool lacks(int begin, int end) const {
    wait_for_copies(0);
    unsigned most = 0;
    for_own_pieces(begin, end, [&](int at) {
      const Piece piece = reinterpret_cast<const Piece&>(to[at]);
      most = max(most, max(max(piece.at[0], piece.at[1]), max(piece.at[2], piece.at[3])));
    });
    return __syncthreads_or(most == kBlankWord);
  }
};
