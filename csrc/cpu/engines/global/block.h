// A few vectors of sources with their mask, which a reduction may read more than once.
#pragma once

#include "cpu/simd/memory.h"
#include "cpu/simd/prefetch.h"

namespace torchpool::cpu {

template <class V>
struct Block {
  using Bits = BitsOf<V>;
  static constexpr int kRoom = 32;

  int size;
  V count;  // Of each lane's present elements.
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

  INLINE V if_present(int i, V v) const { return keep(is_present[i], v); }

  // 0 in a lane that has none.
  INLINE V first_present() const {
    V first{};
    Bits lacks = ~Bits{};
    for (int i = 0; i < size && !Isa::is_zero(lacks); ++i) {
      first = Isa::select(is_present[i] & lacks, value(i), first), lacks &= ~is_present[i];
    }
    return first;
  }

  // A statistic's state, one element at a time.
  template <class S>
  INLINE typename S::State merged_by(const S& statistic) const {
    typename S::State state{};
    for (int i = 0; i < size; ++i) {
      const V x = if_present(i, value_with_prefetch(i));
      state = statistic.merge(state, statistic.of(if_present(i, splat<V>(1)), x));
    }
    return state;
  }
};

}  // namespace torchpool::cpu
