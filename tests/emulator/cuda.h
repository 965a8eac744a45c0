// Runs a CUDA kernel on the CPU. Clusters run one after another; each of their threads is a fiber
// that runs until it must wait for others. Running the fibers in both orders exposes a missing
// sync. Shared memory starts as NaN and ends at an unmapped page.
#pragma once

#include <setjmp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <type_traits>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)

using std::copysign, std::fabs, std::fma, std::fmax, std::fmin, std::max, std::min;
using std::exp, std::expm1, std::frexp, std::ldexp, std::log, std::log1p, std::pow;

struct Index {
  unsigned x;
};
extern Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int kLanes = 32;

// Memory that is followed by a page which faults.
class Guarded {
 public:
  explicit Guarded(size_t bytes);
  Guarded(const Guarded&) = delete;
  ~Guarded();

  char* data() const { return data_; }
  bool holds(const char* address) const { return data_ <= address && address < data_ + bytes_; }
  void poison() const { memset(data_, 0xff, bytes_); }

 private:
  size_t bytes_, mapped_;
  char *base_, *data_;
};

// One piece of shared memory, for each block of a cluster.
class SharedMemory {
 public:
  explicit SharedMemory(size_t bytes) : bytes_(bytes) {}

  const Guarded& of_block(unsigned rank);

 private:
  size_t bytes_;
  std::vector<std::unique_ptr<Guarded>> blocks_;
};

struct Barrier {
  int arrived = 0;
  unsigned generation = 0;
};

struct Offer {
  alignas(8) char bytes[48];
};

struct Warp {
  Barrier barrier;
  Offer offered[2][kLanes];  // alternate, so a lane that runs ahead spoils nothing
};

struct Block {
  Barrier barrier;
  bool votes[2];
};

struct Copy {
  void* to;
  const void* from;
  int bytes, batch;
};

struct Fiber {
  std::vector<Copy> copies;  // asynchronous, and not yet landed
  int batches = 0;
  jmp_buf resume;
  bool started = false, finished = false;
  const unsigned* watched = nullptr;  // the fiber sleeps while this is `asleep_at`
  unsigned asleep_at = 0;

  bool can_run() const { return !finished && (!watched || *watched != asleep_at); }
};

extern std::vector<Fiber> fibers;
extern std::vector<Warp> warps;
extern std::vector<Block> blocks;
extern Barrier cluster_barrier;
extern unsigned round;                 // of the scheduler, over all the warps
extern unsigned current, first_block;  // the running fiber, and its cluster's first block
extern std::vector<std::unique_ptr<SharedMemory>> static_shared_memory;
extern SharedMemory* dynamic_shared_memory;

SharedMemory* new_static_shared_memory(size_t bytes);

// A copy spoils its destination at once, and lands only when it is waited for. No source means
// zeros.
void start_copy(void* to, const void* from, int bytes);
void land_copies(int pending);

void sleep_while(const unsigned& watched, unsigned value);
void wait(Barrier& barrier, int expected);

// Returns false on a deadlock.
bool launch(void (*function)(const void*), const void* arguments, unsigned grid, unsigned threads,
            unsigned cluster, unsigned shared_bytes, bool reversed);

inline unsigned rank_in_cluster() { return blockIdx.x - first_block; }

// Returns a function that gives any lane's value.
template <typename T>
auto offer(const T& value) {
  static_assert(sizeof(T) <= sizeof(Offer));
  Warp& warp = warps[current / kLanes];
  Offer* const offered = warp.offered[warp.barrier.generation % 2];
  memcpy(&offered[current % kLanes], &value, sizeof(T));
  wait(warp.barrier, kLanes);
  return [offered](int lane) -> const T& { return *reinterpret_cast<T*>(&offered[lane]); };
}

template <typename To, typename From>
To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

}  // namespace emulator

inline void __syncthreads() {
  emulator::wait(emulator::blocks[emulator::rank_in_cluster()].barrier, blockDim.x);
}

inline bool __syncthreads_or(bool vote) {
  emulator::Block& block = emulator::blocks[emulator::rank_in_cluster()];
  bool& any = block.votes[block.barrier.generation % 2];
  any = vote || (any && block.barrier.arrived > 0);
  __syncthreads();
  return any;
}

inline void __syncwarp() { emulator::offer(0); }

template <typename T>
T __shfl_sync(unsigned, T value, int source, int width = emulator::kLanes) {
  const int lane = threadIdx.x % emulator::kLanes;
  return emulator::offer(value)(lane / width * width + unsigned(source) % width);
}

template <typename T>
T __shfl_xor_sync(unsigned mask, T value, int flip) {
  return __shfl_sync(mask, value, threadIdx.x % emulator::kLanes ^ flip);
}

inline bool __any_sync(unsigned, bool vote) {
  const auto vote_of = emulator::offer(vote);
  for (int lane = 0; lane < emulator::kLanes; ++lane) {
    if (vote_of(lane)) return true;
  }
  return false;
}

template <typename Integer>
Integer __reduce_max_sync(unsigned, Integer value) {
  const auto value_of = emulator::offer(value);
  for (int lane = 0; lane < emulator::kLanes; ++lane) value = std::max(value, value_of(lane));
  return value;
}

template <typename Integer>
Integer __reduce_min_sync(unsigned mask, Integer value) {
  return ~__reduce_max_sync(mask, Integer(~value));
}

template <typename T>
T atomicAdd(T* address, T value) {
  return (*address += value) - value;
}

template <typename T>
void atomicMax(T* address, T value) {
  if (value > *address) *address = value;
}

template <typename T>
void atomicMin(T* address, T value) {
  if (value < *address) *address = value;
}

template <typename T>
T atomicCAS(T* address, T expected, T value) {
  const T found = *address;
  if (found == expected) *address = value;
  return found;
}

template <typename T>
T __ldg(const T* address) {
  return *address;
}

inline float __int_as_float(int bits) { return emulator::same_bits<float>(bits); }
inline int __float_as_int(float x) { return emulator::same_bits<int>(x); }
inline int __double2hiint(double x) { return emulator::same_bits<uint64_t>(x) >> 32; }
inline int __double2loint(double x) { return emulator::same_bits<uint64_t>(x); }
inline double rsqrt(double x) { return 1 / std::sqrt(x); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }

inline double __hiloint2double(int high, int low) {
  return emulator::same_bits<double>(uint64_t(high) << 32 | uint32_t(low));
}
