// A few vectors of sources with their mask, which a reduction may read more than once.
#pragma once

#include <limits>

#include "cpu/simd/memory.h"
#include "cpu/simd/prefetch.h"

namespace torchpool::cpu {

template <class V>
struct Block {
  using Bits = BitsOf<V>;
  static constexpr int kRoom = 32;

  int count;
  const LaneOf<V>* data;
  const int64_t* offsets;
  int64_t ahead;  // How many elements further on the next block lies.
  const Bits* is_present;
  const int64_t* pixels;  // Of each vector's first lane,
  Bits lane_taps;         // and what the other lanes add to that.

  INLINE V value(int i) const { return load<V>(data + offsets[i]); }

  // For one of a reduction's passes.
  INLINE V value_with_prefetch(int i) const {
    prefetch(data + offsets[i], ahead);
    return value(i);
  }
};

// Counts in the last bits of a power of two, which saves converting integers of any width.
template <class V>
class PresenceCount {
 public:
  INLINE void add(BitsOf<V> is_present) { bits_ -= is_present; }
  INLINE V total() const { return (V)bits_ - kWhole; }

 private:
  static constexpr LaneOf<V> kWhole = 1 / std::numeric_limits<LaneOf<V>>::epsilon();
  BitsOf<V> bits_ = (BitsOf<V>)splat<V>(kWhole);
};

}  // namespace torchpool::cpu
