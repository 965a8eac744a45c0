// What the kernels of tiled Cholesky are given first. `problem.py` packs it.
#pragma once

#include "_device/tile.cuh"

// A pass is one try. Later ones, in more precision or with jitter, take what the one before failed
// on.
struct CholeskyPass {
  int next_ticket;
  int any_failed;
};

template <typename T>
struct CholeskyProblem {
  struct Table {
    const T* input;
    T* factors;
    int* info;
    T* jitters;     // null unless they were asked for
    T* scales;      // n for each matrix
    int* counters;  // every `pass`, and then `counters_of` each matrix in each pass
    char* leaves;
    char* operands;
  };

  const Table* table;
  int64 n, tiles;  // along a side
  int64 band;      // the columns of tiles that are drawn together
  int64 relays;    // tiles on the chain take each step as it is done; see `relay.cuh`
  int64 upper;
  int64 passes, this_pass;
  double jitter;
  Layout layout;  // of the transpose, when the upper triangle is the named one

  DEVICE const T* input(int64 matrix) const {
    return address_in(table->input) + layout.offset(matrix);
  }
  DEVICE T* factor(int64 matrix) const { return address_in(table->factors) + matrix * n * n; }
  DEVICE T* scales(int64 matrix) const { return address_in(table->scales) + matrix * n; }

  DEVICE CholeskyPass& pass(int index) const {
    return reinterpret_cast<CholeskyPass*>(address_in(table->counters))[index];
  }

  // The finished tiles of each row of tiles, and then whether the matrix failed.
  DEVICE int* counters_of(int pass_index, int64 matrix) const {
    return reinterpret_cast<int*>(&pass(passes)) +
           (pass_index * layout.count + matrix) * (tiles + 1);
  }
  DEVICE int* failed(int pass_index, int64 matrix) const {
    return counters_of(pass_index, matrix) + tiles;
  }

  DEVICE bool is_last_pass() const { return this_pass + 1 == passes; }
  DEVICE bool has_work() const { return this_pass == 0 || pass(this_pass - 1).any_failed; }
  DEVICE bool takes(int64 matrix) const { return this_pass == 0 || *failed(this_pass - 1, matrix); }
};
