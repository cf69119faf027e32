// Runs a grid on one host thread, a block at a time, with a fiber for each of its threads.
//
// A warp runs as far as it can before the next one starts, and successive blocks go in opposite
// orders, so a missing barrier reads shared memory too early. Until it is written, that is poisoned
// for AddressSanitizer, and holds garbage for the reads that its 8-byte granules let through.
// This file is compiled without the sanitizers, which do not expect stacks to change.
#include "device.h"

#include <sanitizer/asan_interface.h>
#include <ucontext.h>

#include <cstdio>
#include <cstdlib>

#include "cuda/kernels/launch.cuh"

dim3 threadIdx, blockIdx, blockDim, gridDim;

namespace {

using torchpool::cuda::kWarp;
constexpr unsigned kMaxThreads = 1024;
constexpr size_t kSharedLimit = 48 << 10, kStackBytes = 256 << 10;
constexpr int kGarbage = 0xff;

void require(bool condition, const char* fault) {
  if (condition) return;
  std::fprintf(stderr, "%s, in thread %u of block %u\n", fault, threadIdx.x, blockIdx.x);
  std::abort();
}

alignas(torchpool::cuda::kWideBytes) char guarded[3 * kSharedLimit];
char* const shared = guarded + kSharedLimit;
size_t shared_bytes;

void reset_shared_memory() {
  __asan_unpoison_memory_region(shared, shared_bytes);
  std::memset(shared, kGarbage, shared_bytes);
  __asan_poison_memory_region(shared, shared_bytes);
}

void note_store(void* to, size_t bytes) {
  const size_t offset = reinterpret_cast<uintptr_t>(to) - reinterpret_cast<uintptr_t>(shared);
  if (offset >= shared_bytes) return;
  __asan_unpoison_memory_region(to, std::min(bytes, shared_bytes - offset));
}

// swapcontext makes a system call, which would take most of the time.
using Context = void* [5];

[[gnu::noinline]] void jump(Context to) {
  __builtin_longjmp(to, 1);
}

[[gnu::noinline]] void switch_context(Context from, Context to) {
  if (__builtin_setjmp(from) == 0) jump(to);
}

struct Barrier {
  unsigned arrived = 0, generation = 0;
};

struct Fiber {
  Context context;
  char* stack = nullptr;
  bool finished;
  const Barrier* barrier;
  unsigned generation;  // Of `barrier`, when the fiber arrived.
  unsigned shuffles;
  uint32_t offered[2];  // Alternating, since a lane may be one shuffle ahead of its readers.

  bool can_run() const { return !finished && (!barrier || barrier->generation != generation); }
};

Context scheduler;
Fiber fibers[kMaxThreads];
Barrier block_barrier, warp_barriers[kMaxThreads / kWarp];
void (*thread_body)(const void*);
const void* thread_closure;

Fiber& current() {
  return fibers[threadIdx.x];
}

void fiber_main() {
  for (;;) {
    thread_body(thread_closure);
    current().finished = true;
    switch_context(current().context, scheduler);
  }
}

[[gnu::noinline]] void start(Fiber& fiber) {
  ucontext_t context;
  getcontext(&context);
  fiber.stack = new char[kStackBytes];
  context.uc_stack.ss_sp = fiber.stack;
  context.uc_stack.ss_size = kStackBytes;
  makecontext(&context, fiber_main, 0);
  setcontext(&context);
}

[[gnu::noinline]] void resume(Fiber& fiber) {
  if (__builtin_setjmp(scheduler) == 0) fiber.stack ? jump(fiber.context) : start(fiber);
}

void arrive_and_wait(Barrier& barrier, unsigned expected) {
  current().barrier = &barrier;
  current().generation = barrier.generation;
  if (++barrier.arrived == expected) barrier = {0, barrier.generation + 1};
  switch_context(current().context, scheduler);
}

// Returns whether any thread could run.
bool run_warp(unsigned warp, bool backward) {
  bool ran = false;
  for (unsigned i = 0; i < kWarp; ++i) {
    threadIdx.x = warp * kWarp + (backward ? kWarp - 1 - i : i);
    if (!current().can_run()) continue;
    resume(current());
    ran = true;
  }
  return ran;
}

void run_block(bool backward) {
  for (unsigned t = 0; t < blockDim.x; ++t) {
    fibers[t].finished = false;
    fibers[t].barrier = nullptr;
    fibers[t].shuffles = 0;
  }
  const unsigned warps = blockDim.x / kWarp;
  for (bool ran = true; ran;) {
    ran = false;
    for (unsigned i = 0; i < warps; ++i) {
      while (run_warp(backward ? warps - 1 - i : i, backward)) ran = true;
    }
  }
  for (threadIdx.x = 0; threadIdx.x < blockDim.x; ++threadIdx.x) {
    require(current().finished, "a barrier or shuffle that some threads never reach");
  }
}

}  // namespace

namespace harness {

std::vector<Launch> launches;
torchpool::cuda::Limits limits;
bool dry_run = false;

}  // namespace harness

namespace torchpool::cuda {

Pack<char, kWideBytes> shared_memory[] = reinterpret_cast<decltype(&shared_memory)>(shared);

cudaStream_t current_stream() {
  return reinterpret_cast<cudaStream_t>(&scheduler);
}

Limits limits() {
  return harness::limits;
}

void check(cudaError_t status) {
  require(status == cudaSuccess, "a launch that a GPU would refuse");
}

Workspace allocate(size_t bytes) {
  if (harness::dry_run) bytes = 1;
  return {std::memset(std::malloc(bytes), kGarbage, bytes), std::free};
}

}  // namespace torchpool::cuda

cudaError_t run_grid(const cudaLaunchConfig_t& config, const void* kernel,
                     void (*thread)(const void*), const void* closure) {
  require(config.stream == torchpool::cuda::current_stream(), "a launch on another stream");
  gridDim = config.gridDim;
  blockDim = config.blockDim;
  if (gridDim.x == 0 || gridDim.x > INT32_MAX || gridDim.y * gridDim.z != 1 || blockDim.x == 0 ||
      blockDim.x > kMaxThreads || blockDim.x % kWarp != 0 ||
      config.dynamicSmemBytes > kSharedLimit) {
    return cudaErrorInvalidConfiguration;
  }
  harness::launches.push_back({kernel, gridDim.x, config.dynamicSmemBytes});
  if (harness::dry_run) return cudaSuccess;

  thread_body = thread;
  thread_closure = closure;
  shared_bytes = config.dynamicSmemBytes;
  __asan_poison_memory_region(guarded, sizeof(guarded));
  static bool backward = false;
  for (blockIdx.x = 0; blockIdx.x < gridDim.x; ++blockIdx.x) {
    reset_shared_memory();
    run_block(backward = !backward);
  }
  return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void* pointer, int value, size_t bytes, cudaStream_t stream) {
  require(stream == torchpool::cuda::current_stream(), "a memset on another stream");
  if (!harness::dry_run) std::memset(pointer, value, bytes);
  return cudaSuccess;
}

void __syncthreads() {
  arrive_and_wait(block_barrier, blockDim.x);
}

uint32_t __shfl_xor_sync(unsigned mask, uint32_t value, int lane_mask) {
  require(mask == ~0u && lane_mask < kWarp, "a shuffle of part of a warp, or beyond one");
  const unsigned slot = current().shuffles++ % 2;
  current().offered[slot] = value;
  arrive_and_wait(warp_barriers[threadIdx.x / kWarp], kWarp);
  return fibers[threadIdx.x ^ lane_mask].offered[slot];
}

// The linker sends the check that precedes each of the kernels' stores through these.
#define WRAP_STORE(bytes)                                \
  extern "C" void __real___asan_store##bytes(void*);     \
  extern "C" void __wrap___asan_store##bytes(void* to) { \
    note_store(to, bytes);                               \
    __real___asan_store##bytes(to);                      \
  }

WRAP_STORE(1)
WRAP_STORE(2)
WRAP_STORE(4)
WRAP_STORE(8)
WRAP_STORE(16)

extern "C" void __real___asan_storeN(void*, size_t);
extern "C" void __wrap___asan_storeN(void* to, size_t bytes) {
  note_store(to, bytes);
  __real___asan_storeN(to, bytes);
}
