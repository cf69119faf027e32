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
    const int count = stage_.tap_count;
    stage_.tiling.for_each_cells(stage_.tile, kLanesOf<V>, [&](int64_t cell) {
      V keys[kMostPairTaps], votes[kMostPairTaps];
      V mode = splat<V>(stage_.encoding.empty()), most{};
      // The last tap that holds a value counts them all. An absent one has no vote.
      for (int i = 0; i < count; ++i) {
        const int64_t at = cell + stage_.tap_offsets[i];
        const V key = keys[i] = load<V>(stage_.keys + at);
        V equal = votes[i] = stage_.present ? load<V>(stage_.present + at) : splat<V>(1);
#pragma GCC unroll 2
        for (int j = 0; j < i; ++j) equal += (V)(keys[j] == key) & votes[j];
        const V wins = (V)((equal > most) | ((equal == most) & (key < mode)));
        mode = Isa::select(wins, key, mode), most = Isa::select(wins, equal, most);
      }
      store(stage_.results + cell, mode);
    });
  }

 private:
  Stage<K>& stage_;
};

}  // namespace torchpool::cpu::order
