#pragma once

#include "cpu/simd/memory.h"
#include "cpu/simd/prefetch.h"

namespace torchpool::cpu {

// Writes `size` elements, whose vector at x is lanes_at(x).
template <class T, class LanesAt>
INLINE void write_run(T* to, int64_t size, bool streams, const LanesAt& lanes_at) {
  constexpr int kLanes = kLanesOf<Vec<T>>;
  if (streams) {
    for (int64_t x = 0; x < size; x += kLanes) Isa::stream(to + x, lanes_at(x));
    return;
  }
  for_each_vector<kLanes>(size, [&](int64_t x, int count) INLINED {
    prefetch_ahead_of(to + x);
    store(to + x, lanes_at(x), count);
  });
}

}  // namespace torchpool::cpu
