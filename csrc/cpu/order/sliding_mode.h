// A window's count of each of the tile's values, as the leaves of a tournament.
#pragma once

#include "cpu/order/ordinals.h"

namespace torchpool::cpu::order {

template <class K>
class SlidingMode {
 public:
  explicit SlidingMode(Stage<K>& stage) : stage_(stage), path_(stage.tiling) {}

  void run() {
    ordinals_.sort(stage_);
    // The values are numbered in ascending order. A score has the count in its high half, and in
    // its low half what breaks ties.
    values_.clear();
    for (uint32_t i = 0; i < ordinals_.count; ++i) {
      const uint32_t offset = ordinals_.offset_of(i);
      if (ordinals_.first_equal(i) == i) values_.push_back(stage_.keys[offset]);
      ordinals_.at[offset] = values_.size() - 1;
    }
    const uint32_t leaves = values_.size();
    scores_.assign(2 * leaves + 2, 0);
    uint64_t* const scores = scores_.data();
    for (uint32_t value = 0; value < leaves; ++value) scores[leaves + value] = ~value;
    const auto change = [&](int64_t start, const OffsetList& offsets, int64_t sign) INLINED {
      for (const int32_t offset : offsets) {
        const uint32_t value = ordinals_.at[start + offset];
        if (value == ordinals_.absent) continue;
        uint32_t node = leaves + value;
        for (uint64_t best = scores[node] += sign * (int64_t{1} << 32); node > 1; node /= 2) {
          scores[node / 2] = best = std::max(best, scores[node ^ 1]);
        }
      }
    };
    path_.follow(stage_.tile, stage_.tap_offsets, change, [&](int64_t, int64_t result) INLINED {
      const uint32_t winner = ~scores[1];
      stage_.results[result] = scores[1] >> 32 == 0 ? stage_.encoding.empty() : values_[winner];
    });
  }

 private:
  Stage<K>& stage_;
  const Path path_;
  Ordinals ordinals_;
  std::vector<K> values_;
  std::vector<uint64_t> scores_;
};

}  // namespace torchpool::cpu::order
