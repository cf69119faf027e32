#pragma once

#include <type_traits>

#include "core/window.h"

namespace torchpool {

// For a divisor of moderate size. On a GPU it may be off by two units in the last place, since an
// exact float32 division takes several times the instructions.
template <class V>
TORCHPOOL_INLINE V quick_quotient(V a, V b) {
#ifdef __CUDA_ARCH__
  if constexpr (std::is_same_v<V, float>) return __fdividef(a, b);
#endif
  return a / b;
}

}  // namespace torchpool
