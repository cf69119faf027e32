// The mode of small windows, one in each lane, by comparing every pair of taps.
#pragma once

#include "cpu/order/stage.h"

namespace torchpool::cpu::order {

template <class K>
class Pairs {
  using V = Vec<K>;

 public:
  explicit Pairs(Stage<K>& stage) : stage_(stage) {}

  void run() {
    stage_.tiling.for_each_cells(stage_.tile, kLanesOf<V>, [&](int64_t begin, int64_t end) {
      for (int64_t cell = begin; cell < end; cell += kLanesOf<V>) {
        store(stage_.results + cell, stage_.present ? modes<true>(cell) : modes<false>(cell));
      }
    });
  }

 private:
  // The last tap that holds a value counts them all. An absent one has no vote.
  template <bool kHasAbsent>
  INLINE V modes(int64_t cell) const {
    V keys[kMostPairTaps], votes[kMostPairTaps];
    V mode = splat<V>(stage_.encoding.empty()), most{};
    for (int i = 0, count = stage_.tap_count; i < count; ++i) {
      const int64_t at = cell + stage_.tap_offsets[i];
      const V key = keys[i] = load<V>(stage_.keys + at);
      V equal = kHasAbsent ? votes[i] = load<V>(stage_.present + at) : splat<V>(1);
      for (int j = 0; j < i; ++j)
        equal += kHasAbsent ? (V)(keys[j] == key) & votes[j] : -(V)(keys[j] == key);
      // A smaller value wins a tie.
      const V wins = (V)(equal > most + (V)(key < mode));
      mode = Isa::select(wins, key, mode), most = Isa::select(wins, equal, most);
    }
    return mode;
  }

  Stage<K>& stage_;
};

}  // namespace torchpool::cpu::order
