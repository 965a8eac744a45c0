// Brings what another block is still writing into shared memory, a part at a time.
//
// Waiting for a counter costs the writer a fence and the reader a second trip to memory. Instead,
// the memory is filled with blanks beforehand, and a part is taken as soon as none of its words is
// blank. The counter still ends the wait: a result may look blank, or its tile may be given up.
// Both sides move words of 32 bits with relaxed accesses, so that none is seen half written.
#pragma once

#include "_blas/operand.cuh"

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
    const Piece piece = reinterpret_cast<const Piece&>(from[at]);
    store_relaxed(reinterpret_cast<unsigned*>(to + at), piece.at);
  }
}

// By one warp, from its registers.
template <class Operand>
DEVICE void publish(const Lane& lane, Stored<Operand>& to, const Operand& operand) {
#pragma unroll
  for (int i = 0; i < Operand::kWords; ++i) {
    unsigned words[sizeof(operand.words[i]) / sizeof(unsigned)];
    memcpy(words, &operand.words[i], sizeof(words));
    store_relaxed(reinterpret_cast<unsigned*>(&to.words[i][lane.index]), words);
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

  DEVICE void await(int begin, int end) {
    if (is_whole) return;
    for (int count = known; !took(begin, end); let_others_run()) {
      if (__syncthreads_or(count > known)) return await_rest(begin);
      if (threadIdx.x == 0) count = *static_cast<const volatile int*>(counter);
    }
  }

 private:
  static constexpr int kStride = THREADS * sizeof(Piece);
  static constexpr int kOwnPieces = ceil_div(LARGEST_PART, kStride);

  // Copies the part as it is now, and says whether none of it was blank.
  DEVICE bool took(int begin, int end) const {
    const int first = begin + afresh(threadIdx.x) * sizeof(Piece);
    Piece pieces[kOwnPieces] = {};
#pragma unroll
    for (int i = 0; i < kOwnPieces; ++i) {
      load_relaxed_if(i * kStride < end - first, pieces[i].at,
                      reinterpret_cast<const unsigned*>(from + first + i * kStride));
    }
    unsigned most = 0;
#pragma unroll
    for (int i = 0; i < kOwnPieces; ++i) {
      const Piece& piece = pieces[i];
      if (i * kStride < end - first) reinterpret_cast<Piece&>(to[first + i * kStride]) = piece;
      most = max(most, max(max(piece.at[0], piece.at[1]), max(piece.at[2], piece.at[3])));
    }
    return !__syncthreads_or(most == kBlankWord);
  }
};
