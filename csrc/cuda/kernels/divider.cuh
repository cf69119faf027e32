// Division of a non-negative number by one that is known before the launch.
#pragma once

#include "cuda/kernels/elements.cuh"

namespace torchpool::cuda {

template <class Int>
class Divider {
 public:
  Divider() = default;

  // For int32, 2^32 + magic_ is just above 2^(32 + shift_) / divisor.
  explicit Divider(int64_t divisor) : divisor_(static_cast<Int>(divisor)) {
    if constexpr (sizeof(Int) == 4) {
      while ((int64_t{1} << shift_) < divisor) ++shift_;
      magic_ = static_cast<uint32_t>((uint64_t{1} << (32 + shift_)) / divisor + 1);
    }
  }

  __host__ TORCHPOOL_DEVICE Int divisor() const { return divisor_; }

  // Returns the remainder and leaves the quotient in `n`.
  TORCHPOOL_DEVICE Int peel(Int& n) const {
    const Int whole = n;
    if constexpr (sizeof(Int) == 4) {
      const uint32_t bits = n;
      n = (static_cast<uint32_t>(uint64_t{bits} * magic_ >> 32) + bits) >> shift_;
    } else {
      n /= divisor_;
    }
    return whole - n * divisor_;
  }

 private:
  Int divisor_ = 1;
  uint32_t magic_ = 0;
  int shift_ = 0;
};

}  // namespace torchpool::cuda
