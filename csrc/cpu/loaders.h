// Ways to fill a vector's lanes with adjacent elements, starting at element `at`.
#pragma once

#include "cpu/simd.h"

namespace torchpool::cpu {

struct Contiguous {
  template <class V, class T>
  TORCHPOOL_INLINE V get(const T* data, int64_t at) const {
    return load<V>(data + at);
  }
};

// Reads nothing from element `end` on.
struct Bounded {
  int64_t end;

  template <class V, class T>
  TORCHPOOL_INLINE V get(const T* data, int64_t at) const {
    if (__builtin_expect(at + kLanesOf<V> <= end, true)) return load<V>(data + at);
    return load_first<V>(data + at, std::max<int64_t>(end - at, 0));
  }
};

}  // namespace torchpool::cpu
