// What the kernels need from their host. module.cpp supplies torch's; the test program its own.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>

namespace torchpool::cpu {

// A callable that is borrowed, and so never allocates.
template <class... Parameters>
class Callback {
 public:
  template <class F>
  Callback(const F& f)
      : f_(&f), call_([](const void* f, Parameters... p) { (*static_cast<const F*>(f))(p...); }) {}

  void operator()(Parameters... arguments) const { call_(f_, arguments...); }

 private:
  const void* f_;
  void (*call_)(const void*, Parameters...);
};

// Less work than this is not worth waking a thread for.
constexpr int64_t kParallelElements = 16 << 10;

int thread_count();

// Calls work(begin, end) on parts of [0, count) that have at least `grain` items.
void parallel_for(int64_t count, int64_t grain, Callback<int64_t, int64_t> work);

// Throws if the user has pressed Ctrl-C. Work that may take long calls it often, on every thread.
void check_interrupt();

// Stores that bypass the caches are not ordered with others, such as those that end a thread's
// work.
inline void finish_streaming() {
  std::atomic_thread_fence(std::memory_order_seq_cst);
}

// Aligned to a cache line. Throws on failure.
void* allocate(size_t bytes);
void release(void* memory);

// A plan gives a thread more scratch than this only for a window that outgrows it.
constexpr int64_t kMaxScratchBytes = 4 << 20;

// Uninitialised memory for one thread.
class Scratch {
 public:
  Scratch() = default;
  Scratch(const Scratch&) = delete;
  ~Scratch() { release(memory_); }

  // The contents are lost if it has to grow.
  template <class T = char>
  T* reserve(size_t count) {
    if (count * sizeof(T) > bytes_) {
      release(memory_);
      memory_ = nullptr;
      memory_ = allocate(bytes_ = count * sizeof(T));
    }
    return static_cast<T*>(memory_);
  }

 private:
  void* memory_ = nullptr;
  size_t bytes_ = 0;
};

}  // namespace torchpool::cpu
