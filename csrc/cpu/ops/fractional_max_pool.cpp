#include <stdexcept>

#include "core/kernels.h"

namespace torchpool {

void Kernels::fractional_max_pool(const FractionalGeometry&, DType, const void*, const void*, void*,
                                  int64_t*) const {
  throw std::logic_error("fractional pooling has no kernel yet");
}

void Kernels::fractional_scatter(const FractionalGeometry&, DType, const void*, const int64_t*,
                                 void*) const {
  throw std::logic_error("fractional pooling has no kernel yet");
}

}  // namespace torchpool
