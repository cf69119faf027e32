// What torch gives the kernels in the real module: threads and memory.
#include <cstdlib>
#include <new>
#include <thread>
#include <vector>

#include "cpu/runtime.h"

namespace torchpool::cpu {
namespace {

thread_local bool is_worker = false;

}  // namespace

int thread_count() {
  return 3;
}

void parallel_for(int64_t count, int64_t grain, Callback<int64_t, int64_t> work) {
  const int64_t parts = std::min<int64_t>(thread_count(), (count + grain - 1) / grain);
  if (parts <= 1 || is_worker) return work(0, count);
  std::vector<std::thread> threads;
  for (int64_t i = 0; i < parts; ++i) {
    threads.emplace_back([=] {
      is_worker = true;
      work(count * i / parts, count * (i + 1) / parts);
    });
  }
  for (std::thread& thread : threads) thread.join();
}

void check_interrupt() {}

void* allocate(size_t bytes) {
  return operator new(bytes, std::align_val_t{64});
}

void release(void* memory) {
  operator delete(memory, std::align_val_t{64});
}

}  // namespace torchpool::cpu
