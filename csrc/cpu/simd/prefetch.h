// Software prefetch. The hardware's loses its way when a kernel visits several rows at once, and
// rests while a kernel works in its scratch.
#pragma once

#include "cpu/problem.h"
#include "cpu/simd/simd.h"

namespace torchpool::cpu {

// The address is not a pointer, because it may lie outside the tensor.
INLINE void prefetch(uintptr_t address) {
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

template <class T>
INLINE void prefetch(const T* data, int64_t at) {
  prefetch(reinterpret_cast<uintptr_t>(data) + at * sizeof(T));
}

// For a kernel that is itself in address order, but too busy to keep many accesses in flight.
INLINE void prefetch_ahead_of(const void* p) {
  prefetch(reinterpret_cast<uintptr_t>(p) + kPrefetchLeadBytes / 4);
}

// A loader and a storer that only asks for the lines of kCount elements.
template <int kCount = 1>
struct Prefetching {
  template <class V, class T>
  INLINE V get(const T* data, int64_t at) const {
    unroll<ceil_div(kCount * sizeof(T), kLineBytes)>(
        [&](int line) INLINED { prefetch(data, at + line * (kLineBytes / sizeof(T))); });
    return V{};
  }
  template <class T, class V>
  INLINE void put(T* data, int64_t at, V, int first_lane = 0) const {
    if (first_lane == 0) get<V>(data, at);
  }
};

// Goes through memory in address order, `step` bytes at each turn of some loop.
struct Lookahead {
  uintptr_t next = 0;
  int64_t step = 0;

  template <int kLines>
  INLINE void advance() {
    for (int line = 0; line < kLines; ++line) prefetch(next + kLineBytes * line);
    next += step;
  }

  // For a kernel that does not know its step when compiled.
  INLINE void advance() {
    for (int64_t byte = 0; byte < step; byte += kLineBytes) {
      prefetch(next + byte);
      asm volatile("");  // GCC deletes a loop that does nothing but prefetch.
    }
    next += step;
  }
};

}  // namespace torchpool::cpu
