// Arithmetic on byte taps, which count a kernel's positions in row-major order.
#pragma once

#include "cpu/simd.h"

namespace torchpool::cpu {

// tap = (z * kh + y) * kw + x, so what is linear in x, y and z is so in tap, tap / kw and z.
class TapParts {
 public:
  using Taps = Vec<uint32_t>;

  // A linear function of the position, in wrapping arithmetic.
  template <class Index>
  struct Weights {
    Index per_tap, per_row, per_slab;
  };

  TapParts(uint32_t kd, uint32_t kh, uint32_t kw)
      : kh_(kh),
        kw_(kw),
        by_kh_(ceil_div(1 << 16, kh)),
        by_kw_(ceil_div(1 << 16, kw)),
        is_deep_(kd > 1) {}

  template <class Index>
  Weights<Index> weights(Index per_z, Index per_y, Index per_x) const {
    return {per_x, per_y - kw_ * per_x, per_z - kh_ * per_y};
  }

  template <class Index>
  TORCHPOOL_INLINE auto weigh(Taps tap, Weights<Index> weights) const {
    using Indices = Vec<Index, kLanesOf<Taps>>;
    const Taps row = tap * by_kw_ >> 16;
    Indices sum = convert<Indices>(tap) * weights.per_tap + convert<Indices>(row) * weights.per_row;
    if (is_deep_) sum += convert<Indices>(row * by_kh_ >> 16) * weights.per_slab;
    return sum;
  }

 private:
  uint32_t kh_, kw_;
  uint32_t by_kh_, by_kw_;  // Reciprocals, which are exact for bytes.
  bool is_deep_;
};

}  // namespace torchpool::cpu
