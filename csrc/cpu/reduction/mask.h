#pragma once

#include "cpu/problem.h"
#include "cpu/simd/memory.h"

namespace torchpool::cpu {

// All ones in the lanes that are present.
template <class V, class Loader>
INLINE BitsOf<V> read_mask(const Loader& loader, const Operands& operands, int64_t at) {
  if (operands.inputs[1].dtype != DType::Bool) return ~BitsOf<V>{};
  const auto* const bytes = static_cast<const uint8_t*>(operands.inputs[1].data);
  return (BitsOf<V>)(loader.template get<SignedOf<V>>(bytes, at) > 0);
}

}  // namespace torchpool::cpu
