// A slab is ROWS rows of a matrix and 128 bytes' worth of its columns, in shared memory. It moves
// to and from a matrix with any strides, and gives the tensor cores their operands.
#pragma once

#include "_device/lane.cuh"
#include "_device/tile.cuh"

// Part of a matrix in global memory, as lines of entries.
template <class Start>
struct Lines {
  Start start;  // start(line, present) finds a line, and says whether the matrix has it
  int64 step;   // within a line
  int length;
  bool in_pieces;  // lines are whole pieces of 16 bytes, aligned and with no gaps
  bool crosswise;  // lines are nearer to each other than their own entries are
};

// `between` is the step from a line to the next, and n the order of the matrix.
template <class Start, typename T>
DEVICE Lines<Start> lines_of(Start start, const T* corner, int64 between, int64 step, int length,
                             int n) {
  const bool aligned = (int64(corner) / int(sizeof(T)) | between | n) % (16 / int(sizeof(T))) == 0;
  return {start, step, length, aligned && step == 1, between < step};
}

// The rows or the columns of a matrix of order n, from one of its entries on.
template <bool BY_ROWS, typename T>
DEVICE auto lines_from(const T* matrix, const Layout& layout, int n, int top, int column) {
  const T* const corner = matrix + top * layout.row_stride + column * layout.col_stride;
  const int64 between = BY_ROWS ? layout.row_stride : layout.col_stride;
  const int64 step = BY_ROWS ? layout.col_stride : layout.row_stride;
  const auto start = [=, count = n - (BY_ROWS ? top : column)](int line, bool& present) {
    present = line < count;
    return corner + unsigned(line) * between;
  };
  return lines_of(start, corner, between, step, n - (BY_ROWS ? column : top), n);
}

template <typename T, int ROWS, bool BY_ROWS>
struct alignas(16) Slab {
  static constexpr int kDepth = 32 / Traits<T>::kRegisters, kPiece = 4 / Traits<T>::kRegisters;
  static constexpr int kLines = BY_ROWS ? ROWS : kDepth, kLength = BY_ROWS ? kDepth : ROWS;
  struct alignas(16) Piece {
    T at[kPiece];
  };

  // The padding puts the entries of an operand in different banks.
  T lines[kLines][kLength + (BY_ROWS ? 4 : 2 * kPiece)];

  DEVICE T& at(int i, int k) { return BY_ROWS ? lines[i][k] : lines[k][i]; }
  DEVICE const T& at(int i, int k) const { return BY_ROWS ? lines[i][k] : lines[k][i]; }

  // 16 rows and 8 columns, in the order of the left operand of `mma`.
  DEVICE Run<T> operand(const Lane& lane, int top, int left) const {
    Run<T> entries;
    if constexpr (BY_ROWS && Traits<T>::kIsSingle) {
      unsigned words[4];
      const T& row = at(top + lane.index % 16, left + lane.index / 16 * 4);
      load_matrices(words, reinterpret_cast<const unsigned*>(&row));
#pragma unroll
      for (int e = 0; e < 4; ++e) entries.at[e] = __int_as_float(words[e]);
    } else {
#pragma unroll
      for (int e = 0; e < 4; ++e) {
        entries.at[e] = at(top + lane.g + e % 2 * 8, left + lane.t + e / 2 * 4);
      }
    }
    return entries;
  }

  DEVICE Run<T> run_at(int i, int k) const {
    if constexpr (BY_ROWS) return reinterpret_cast<const Run<T>&>(at(i, k));
    return {{at(i, k), at(i, k + 1), at(i, k + 2), at(i, k + 3)}};
  }

  // What the matrix lacks becomes zero.
  template <int THREADS, class From>
  DEVICE void fetch(int rank, const From& from) {
    for_each<THREADS>(rank, from, [](auto& own, const T* entry, bool present) {
      copy_async<sizeof(own)>(&own, entry, present);
    });
  }

  // The same at a fraction of the instructions, if the matrix has it all and in pieces.
  template <int THREADS, class Start>
  DEVICE void fetch_whole(int rank, Start start) {
    constexpr int kAlong = kLength / kPiece;
    const int first = unsigned(rank) % kAlong * kPiece;
#pragma unroll
    for (int done = 0; done < kLines; done += THREADS / kAlong) {
      const int line = done + unsigned(rank) / kAlong;
      copy_async<16>(&lines[line][first], start(line, first), true);
    }
  }

  template <int THREADS, class To>
  DEVICE void store(int rank, const To& to) {
    for_each<THREADS>(rank, to,
                      [](auto& own, T* entry, bool present) { put(own, entry, present); });
  }

 private:
  DEVICE static void put(T own, T* entry, bool present) { store_if(present, entry, own); }
  DEVICE static void put(Piece own, T* entry, bool present) {
    float words[4];
    memcpy(words, &own, sizeof(own));
    store_if(present, reinterpret_cast<float*>(entry), words);
  }

  // ALONG threads share a line, and each moves a Unit at a time.
  template <int THREADS, int ALONG, class Unit, class Matrix, class Move>
  DEVICE void in_units(int rank, const Matrix& matrix, int64 step, Move move) {
    constexpr int kEntries = sizeof(Unit) / sizeof(T), kAtOnce = THREADS / ALONG;
    constexpr int kUnrolled = kEntries > 1 ? kLines : 8 * ALONG / kLength + 1;
    static_assert(kLines % kAtOnce == 0);
    const int first = rank % ALONG * kEntries;
#pragma unroll kUnrolled
    for (int done = 0; done < kLines; done += kAtOnce) {
      const int line = done + rank / ALONG;
      bool present;
      auto* entry = matrix.start(line, present) + first * step;
      const int reach = present ? matrix.length - first : 0;
#pragma unroll
      for (int j = 0; j < kLength; j += ALONG * kEntries, entry += ALONG * kEntries * step) {
        move(reinterpret_cast<Unit&>(lines[line][first + j]), entry, j < reach);
      }
    }
  }

  template <int THREADS, class Matrix, class Move>
  DEVICE void for_each(int rank, const Matrix& matrix, Move move) {
    constexpr int kFewest = larger(4, THREADS / kLines);
    if (matrix.in_pieces) {
      in_units<THREADS, kLength / kPiece, Piece>(rank, matrix, 1, move);
    } else if (matrix.crosswise) {
      in_units<THREADS, kFewest, T>(afresh(rank), matrix, matrix.step, move);
    } else {
      in_units<THREADS, larger(kFewest, 8), T>(afresh(rank), matrix, matrix.step, move);
    }
  }
};
