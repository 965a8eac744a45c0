// Runs a CUDA kernel on the CPU. Clusters run one after another; each of their threads is a fiber
// that runs until it must wait for others. Running the fibers in both orders exposes a missing
// sync. Shared memory starts as NaN and ends at an unmapped page.
#pragma once

#include <setjmp.h>
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#define __global__
#define __device__
#define __host__
#define __grid_constant__
#define __launch_bounds__(...)

using std::copysign, std::fabs, std::fma, std::fmax, std::fmin, std::max;

struct Index {
  unsigned x;
};
static Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr int kLanes = 32;
constexpr size_t kStackBytes = 128 << 10;
constexpr unsigned kMostRounds = 1 << 20;  // or threads that poll could hide a deadlock

// Memory that is followed by a page which faults.
class Guarded {
 public:
  explicit Guarded(size_t bytes) : bytes_(bytes) {
    const size_t page = sysconf(_SC_PAGESIZE);
    mapped_ = (bytes + page - 1) / page * page + page;
    base_ = static_cast<char*>(
        mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    mprotect(base_ + mapped_ - page, page, PROT_NONE);
    data_ = base_ + mapped_ - page - bytes;
  }
  Guarded(const Guarded&) = delete;
  ~Guarded() { munmap(base_, mapped_); }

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

  const Guarded& of_block(unsigned rank) {
    while (blocks_.size() <= rank)
      blocks_.emplace_back(std::make_unique<Guarded>(bytes_))->poison();
    return *blocks_[rank];
  }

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

static jmp_buf scheduler;
static std::function<void()> kernel;
static std::vector<Fiber> fibers;
static std::vector<Warp> warps;
static std::vector<Block> blocks;
static Barrier cluster_barrier;
static unsigned round;                 // of the scheduler, over all the warps
static unsigned current, first_block;  // the running fiber, and its cluster's first block
static std::vector<std::unique_ptr<SharedMemory>> static_shared_memory;
static SharedMemory* dynamic_shared_memory;

inline unsigned rank_in_cluster() { return blockIdx.x - first_block; }

inline void sleep_while(const unsigned& watched, unsigned value) {
  fibers[current].watched = &watched;
  fibers[current].asleep_at = value;
  if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
  fibers[current].watched = nullptr;
}

// The last to arrive yields too, so that threads always resume in the scheduler's order.
inline void wait(Barrier& barrier, int expected) {
  const unsigned generation = barrier.generation;
  if (++barrier.arrived == expected) barrier = {0, generation + 1};
  sleep_while(barrier.generation, generation);
}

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

inline void fiber_main() {
  kernel();
  fibers[current].finished = true;
  _longjmp(scheduler, 1);
}

// ucontext only starts a fiber: switching by it would cost a system call each time.
__attribute__((noinline)) inline void step(unsigned fiber, char* stack) {
  current = fiber;
  threadIdx.x = fiber % blockDim.x;
  blockIdx.x = first_block + fiber / blockDim.x;
  if (_setjmp(scheduler)) return;
  if (fibers[fiber].started) _longjmp(fibers[fiber].resume, 1);
  fibers[fiber].started = true;
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack = {stack, 0, kStackBytes};
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

// Each warp goes as far as it can before the next one moves. Returns false on a deadlock.
inline bool run_cluster(unsigned size, char* stacks, bool reversed) {
  const unsigned threads = size * blockDim.x;
  fibers.assign(threads, {});
  warps.assign(threads / kLanes, {});
  blocks.assign(size, {});
  cluster_barrier = {};
  for (unsigned block = 0; block < size; ++block) {
    dynamic_shared_memory->of_block(block).poison();
    for (const auto& memory : static_shared_memory) memory->of_block(block).poison();
  }
  round = 0;
  for (bool cluster_moved = true; cluster_moved && round < kMostRounds; ++round) {
    cluster_moved = false;
    for (unsigned first = 0; first < threads; first += kLanes) {
      for (bool warp_moved = true; warp_moved;) {
        warp_moved = false;
        for (unsigned turn = first; turn < first + kLanes; ++turn) {
          const unsigned fiber = reversed ? threads - 1 - turn : turn;
          if (!fibers[fiber].can_run()) continue;
          step(fiber, stacks + fiber * kStackBytes);
          warp_moved = cluster_moved = true;
        }
      }
    }
  }
  for (const Fiber& fiber : fibers) {
    if (!fiber.finished) return false;
  }
  return true;
}

template <typename Arguments>
bool launch(void (*function)(Arguments), const void* packed, unsigned grid, unsigned threads,
            unsigned cluster, unsigned shared_bytes, bool reversed) {
  Arguments arguments;
  memcpy(&arguments, packed, sizeof(Arguments));
  kernel = [&] { function(arguments); };
  const Guarded stacks(cluster * threads * kStackBytes);
  SharedMemory shared(shared_bytes);
  dynamic_shared_memory = &shared;
  blockDim.x = threads;
  gridDim.x = grid;
  for (unsigned turn = 0; turn < grid; turn += cluster) {
    first_block = reversed ? grid - cluster - turn : turn;
    if (!run_cluster(cluster, stacks.data(), reversed)) return false;
  }
  return true;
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
  return emulator::offer(value)(lane / width * width + source % width);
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

inline double __hiloint2double(int high, int low) {
  return emulator::same_bits<double>(uint64_t(high) << 32 | uint32_t(low));
}
