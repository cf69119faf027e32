// Asks for memory in address order, ahead of a kernel that visits it a few rows at a time. The
// hardware's prefetcher loses its way in such a pattern, and the kernel then waits on every row.
#pragma once

#include <algorithm>
#include <cstdint>

namespace torchpool::cpu {

// How far ahead: enough to cover the latency of memory, and little beside L2.
constexpr int64_t kLeadBytes = 16 << 10;

constexpr int kLineBytes = 64;

struct Lookahead {
  uintptr_t next = 0;  // Not a pointer, because it runs past the tensor's end.
  int64_t step = 0;    // The bytes that the kernel gets through with each vector.

  template <int kLines>
  __attribute__((always_inline)) void advance() {
    for (int line = 0; line < kLines; ++line) {
      __builtin_prefetch(reinterpret_cast<const void*>(next + kLineBytes * line), 0, 2);
    }
    next += step;
  }

  // For a kernel that does not know its step when compiled.
  __attribute__((always_inline)) void advance() {
    for (int64_t byte = 0; byte < step; byte += kLineBytes) Lookahead{next + byte}.advance<1>();
    next += step;
  }
};

inline void prefetch_run(const void* p, int64_t bytes) {
  const auto begin = reinterpret_cast<uintptr_t>(p);
  for (Lookahead line{begin & -kLineBytes, kLineBytes}; line.next < begin + bytes;) {
    line.advance<1>();
    asm volatile("");  // GCC deletes a loop that does nothing but prefetch.
  }
}

// The same for a slice of the channels, which leaves the rest of each pixel alone.
struct SliceLookahead {
  Lookahead due;                 // Its step is for all the vectors of a pixel.
  uintptr_t pixel = 0, end = 0;  // The pace is an estimate, so `end` bounds the work.
  int64_t pitch = 0, bytes = 0;

  bool is_aimed() const { return bytes > 0; }

  void advance(int64_t pixels) {
    for (due.next += pixels * due.step; pixel < std::min(due.next, end); pixel += pitch) {
      prefetch_run(reinterpret_cast<const void*>(pixel), bytes);
    }
  }
};

// Element `at` may lie past the tensor's end.
template <class T>
inline __attribute__((always_inline)) void prefetch(const T* data, int64_t at) {
  Lookahead{reinterpret_cast<uintptr_t>(data) + at * sizeof(T)}.advance<1>();
}

// How many elements ahead to fetch when reading only some `channels` of each pixel: whole pixels.
constexpr int64_t lead_of(int64_t pixel, int64_t channels) {
  constexpr int64_t kElements = 1024;
  return (kElements + channels - 1) / channels * pixel;
}

// For a kernel that is itself in address order, but too busy to keep many loads in flight.
inline __attribute__((always_inline)) void prefetch_ahead_of(const void* p) {
  Lookahead{reinterpret_cast<uintptr_t>(p) + kLeadBytes / 4}.advance<1>();
}

}  // namespace torchpool::cpu
