#include <stdexcept>

#include "core/kernels.h"

namespace torchpool {

void Kernels::mode_pool(const Geometry&, DType, Footprint, const void*, Mask, void*) const {
  throw std::logic_error("mode pooling has no kernel yet");
}

}  // namespace torchpool
