// Room for a reduction's states, with values and taps apart so that a load can start anywhere.
#pragma once

#include <memory>

#include "cpu/simd.h"

namespace torchpool::cpu {

template <class R>
class Scratch {
 public:
  using Tap = LaneOf<typename R::Bits>;

  Scratch() = default;
  explicit Scratch(int64_t size)
      : vectors_(ceil_div(size, R::kLanes) + kSlackVectors),
        memory_(new typename R::V[vectors_ * (R::kKeepsTaps || R::kReadsTaps ? 2 : 1)]) {}

  int64_t size() const { return vectors_ * R::kLanes; }
  auto* values() const { return reinterpret_cast<typename R::Lane*>(memory_.get()); }
  Tap* taps() const { return reinterpret_cast<Tap*>(memory_.get() + vectors_); }

 private:
  static constexpr int kSlackVectors = 2;  // A whole vector can be moved at any element.
  int64_t vectors_ = 0;
  std::unique_ptr<typename R::V[]> memory_;
};

}  // namespace torchpool::cpu
