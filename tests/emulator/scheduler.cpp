// The parts of `cuda.h` that do not depend on the kernel. They are compiled once, and linked into
// each kernel's library.
#include <sys/mman.h>
#include <ucontext.h>
#include <unistd.h>

#include <functional>

#include "cuda.h"

Index threadIdx, blockIdx, blockDim, gridDim;

namespace emulator {

constexpr size_t kStackBytes = 128 << 10;
constexpr unsigned kMostRounds = 1 << 20;  // or threads that poll could hide a deadlock

std::vector<Fiber> fibers;
std::vector<Warp> warps;
std::vector<Block> blocks;
Barrier cluster_barrier;
unsigned round, current, first_block;
std::vector<std::unique_ptr<SharedMemory>> static_shared_memory;
SharedMemory* dynamic_shared_memory;

static jmp_buf scheduler;
static std::function<void()> kernel;

Guarded::Guarded(size_t bytes) : bytes_(bytes) {
  const size_t page = sysconf(_SC_PAGESIZE);
  mapped_ = (bytes + page - 1) / page * page + page;
  base_ = static_cast<char*>(
      mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(base_ + mapped_ - page, page, PROT_NONE);
  data_ = base_ + mapped_ - page - bytes;
}

Guarded::~Guarded() { munmap(base_, mapped_); }

const Guarded& SharedMemory::of_block(unsigned rank) {
  while (blocks_.size() <= rank) blocks_.emplace_back(std::make_unique<Guarded>(bytes_))->poison();
  return *blocks_[rank];
}

SharedMemory* new_static_shared_memory(size_t bytes) {
  return static_shared_memory.emplace_back(std::make_unique<SharedMemory>(bytes)).get();
}

void start_copy(void* to, const void* from, int bytes) {
  fibers[current].copies.push_back({to, from, bytes, fibers[current].batches});
  memset(to, 0xff, bytes);
}

void land_copies(int pending) {
  Fiber& fiber = fibers[current];
  auto copy = fiber.copies.begin();
  for (; copy != fiber.copies.end() && copy->batch < fiber.batches - pending; ++copy) {
    copy->from ? memcpy(copy->to, copy->from, copy->bytes) : memset(copy->to, 0, copy->bytes);
  }
  fiber.copies.erase(fiber.copies.begin(), copy);
}

void sleep_while(const unsigned& watched, unsigned value) {
  fibers[current].watched = &watched;
  fibers[current].asleep_at = value;
  if (!_setjmp(fibers[current].resume)) _longjmp(scheduler, 1);
  fibers[current].watched = nullptr;
}

// The last to arrive yields too, so that threads always resume in the scheduler's order.
void wait(Barrier& barrier, int expected) {
  const unsigned generation = barrier.generation;
  if (++barrier.arrived == expected) barrier = {0, generation + 1};
  sleep_while(barrier.generation, generation);
}

void fiber_main() {
  kernel();
  fibers[current].finished = true;
  _longjmp(scheduler, 1);
}

// ucontext only starts a fiber: switching by it would cost a system call each time.
__attribute__((noinline)) void step(unsigned fiber, char* stack) {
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
bool run_cluster(unsigned size, char* stacks, bool reversed) {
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

bool launch(void (*function)(const void*), const void* arguments, unsigned grid, unsigned threads,
            unsigned cluster, unsigned shared_bytes, bool reversed) {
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
