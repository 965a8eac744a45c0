// Sums an array over the blocks of a cluster, with no fence: each block is sent a slice of every
// block's array, and sends that slice of the sum to all. A block sends the next round's slices only
// when it has all of this round's sums, so nothing is overwritten before it was read.
#pragma once

#include "_device/lane.cuh"

template <typename T, int RUNS>
struct ClusterSum {
  static constexpr int kMostParts = 8;

  Run<T> slices[RUNS + kMostParts];
  Mailbox for_slices, for_sums;

  DEVICE void open() {
    if (threadIdx.x == 0) for_slices.open(), for_sums.open();
    cluster_meet();
  }

  DEVICE static void send(Mailbox& mailbox, int peer, Run<T>& place, const Run<T>& run) {
#pragma unroll
    for (int e = 0; e < 4; e += 2) {
      mailbox.send(peer, reinterpret_cast<T(&)[2]>(place.at[e]), run.at[e], run.at[e + 1]);
    }
  }

  // total[i] = the sum of own(i) over the blocks, for i < runs. Rounds count from zero, and the
  // block must pass a barrier between two.
  template <class Own>
  DEVICE void add(int parts, int round, int runs, Own own, Run<T> (&total)[RUNS]) {
    parts = afresh(parts);
    const unsigned part = blockIdx.x % unsigned(parts), each = ceil_div(runs, parts);
    const int count = smaller(each, runs - part * each);
    if (threadIdx.x == 0) {
      for_slices.expect(parts * count * sizeof(Run<T>));
      for_sums.expect(runs * sizeof(Run<T>));
    }
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < runs; i += blockDim.x) {
      send(for_slices, i / each, slices[part * each + i % each], own(i));
    }
    if (threadIdx.x < count) {
      for_slices.wait(round);
      const Run<T> sum =
          sum_of<T>(parts, [&](int peer) { return slices[peer * each + threadIdx.x]; });
#pragma unroll 1
      for (int peer = 0; peer < parts; ++peer)
        send(for_sums, peer, total[part * each + threadIdx.x], sum);
    }
    for_sums.wait(round);
  }
};
