#pragma once

#include "cpu/problem.h"
#include "cpu/simd/memory.h"

namespace torchpool::cpu {

// All ones in the lanes that are present.
template <class V, class Loader>
INLINE BitsOf<V> read_mask(const Loader& loader, const Operands& operands, int64_t at) {
  const auto* const bytes = static_cast<const uint8_t*>(operands.inputs[1].data);
  return (BitsOf<V>)(loader.template get<SignedOf<V>>(bytes, at) > 0);
}

// What the average of a window's present elements divides by. It is never 0.
template <class V>
INLINE V count_present(V count, V absent) {
  return count == absent ? splat<V>(1) : count - absent;
}

}  // namespace torchpool::cpu
