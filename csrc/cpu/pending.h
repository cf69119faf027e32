// Additions at scattered addresses that wait to be made.
#pragma once

#include "cpu/lookahead.h"
#include "cpu/simd.h"

namespace torchpool::cpu {

// Neighbouring windows often share a winner, and an addition to the same address as the last has to
// wait for it, so they are made in an order that keeps those apart.
template <class Sum, class Index>
struct Pending {
  static constexpr int kCapacity = 1024, kStreams = 4;
  Index offsets[kCapacity + kMaxLanes];
  Sum values[kCapacity + kMaxLanes];
  int size = 0;
  Lookahead ahead;  // Advanced once for every kStreams additions.

  __attribute__((noinline)) void add_to(Sum* sums) {
    const int64_t length = size / kStreams;
    Lookahead own = ahead;
    for (int64_t i = 0; i < length; ++i) {
      size_t at[kStreams];
      unroll<kStreams>([&](int s) TORCHPOOL_INLINE_LAMBDA { at[s] = offsets[s * length + i]; });
      unroll<kStreams>([&](int s)
                           TORCHPOOL_INLINE_LAMBDA { sums[at[s]] += values[s * length + i]; });
      own.advance<1>();
    }
    for (int i = length * kStreams; i < size; ++i) sums[offsets[i]] += values[i];
    size = 0;
    ahead = own;
  }
};

}  // namespace torchpool::cpu
