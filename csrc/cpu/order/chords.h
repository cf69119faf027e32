// The least key over a footprint, whose rows are cut into *chords* of adjacent taps. The running
// minima of 1, 2, 4, ... keys are made in turn, and two of them cover a chord (Urbach and
// Wilkinson 2008).
#pragma once

#include "cpu/order/lanes.h"

namespace torchpool::cpu::order {

template <class K>
class Chords {
  using V = Vec<K>;
  static constexpr int kLanes = kLanesOf<V>;

 public:
  explicit Chords(Stage<K>& stage) : stage_(stage) {
    OffsetList taps = stage.tap_offsets;
    std::sort(taps.begin(), taps.end());
    for (size_t begin = 0, end = 1; begin < taps.size(); begin = end++) {
      while (end < taps.size() && taps[end] == taps[end - 1] + stage.tiling.channels) ++end;
      const size_t level = 63 - __builtin_clzll(end - begin), last = end - (size_t{1} << level);
      levels_.resize(std::max(levels_.size(), level + 1));
      levels_[level].push_back(taps[begin]);
      if (last != begin) levels_[level].push_back(taps[last]);
    }
  }

  void run() {
    const int64_t size = stage_.tiling.staged_size();
    K* const longer = scratch_.reserve<K>(size);
    const K* minima = stage_.keys;
    bool is_first = true;
    for (size_t level = 0; level < levels_.size(); ++level) {
      if (level > 0) {
        const int64_t shift = stage_.tiling.channels << (level - 1);
        for (int64_t i = 0; i + shift + kLanes <= size; i += kLanes) {
          store(longer + i, Isa::smaller(load<V>(minima + i), load<V>(minima + i + shift)));
        }
        minima = longer;
      }
      if (!levels_[level].empty()) fold(minima, levels_[level], std::exchange(is_first, false));
    }
    if (stage_.taps != nullptr) find_taps(stage_);
  }

 private:
  void fold(const K* minima, const OffsetList& offsets, bool is_first) {
    constexpr int kWidth = kBlockVectors * kLanes;
    stage_.tiling.for_each_cells(stage_.tile, kWidth, [&](int64_t begin, int64_t end) {
      K* const results = stage_.results;
      const K *const keys = minima, *const start = is_first ? keys + offsets[0] : results;
      const int32_t *const first = offsets.data(), *const last = first + offsets.size();
      for (int64_t cell = begin; cell < end; cell += kWidth) {
        if (last - first > kMaxByteTaps) check_interrupt();
        V least[kBlockVectors];
        unroll<kBlockVectors>([&](int i)
                                  INLINED { least[i] = load<V>(start + cell + i * kLanes); });
        for (const int32_t* offset = first; offset < last; ++offset) {
          const K* const tap = keys + cell + *offset;
          unroll<kBlockVectors>(
              [&](int i) INLINED { least[i] = Isa::smaller(least[i], load<V>(tap + i * kLanes)); });
        }
        unroll<kBlockVectors>([&](int i) INLINED { store(results + cell + i * kLanes, least[i]); });
      }
    });
  }

  Stage<K>& stage_;
  std::vector<OffsetList> levels_;  // Where each length of minima is read.
  Scratch scratch_;
};

}  // namespace torchpool::cpu::order
