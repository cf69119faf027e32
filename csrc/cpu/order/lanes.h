// What the kernels share that have a window in each lane.
#pragma once

#include "cpu/order/stage.h"

namespace torchpool::cpu::order {

// A window with absent elements has a lower rank. They are the greatest, so they sort last.
template <class K>
class LaneRanks {
  using V = Vec<K>;
  using Counts = Vec<std::conditional_t<sizeof(K) == 1, uint8_t, K>>;

 public:
  explicit LaneRanks(const Stage<K>& stage)
      : stage_(stage), witnesses_(stage.tiling.hull_offsets()) {
    // Padding cannot reach a box without taking one of these corners.
    if (stage.operands.mask() == nullptr) witnesses_ = {witnesses_.front(), witnesses_.back()};
    for (int64_t count = 1; count <= stage.tap_count; ++count) {
      least_counts_.resize(stage.query.rank(count) + 1, count);
    }
  }

  int64_t top() const { return least_counts_.size() - 1; }

  // Whether the groups of so many vectors of cells lack no element.
  template <int kVectors>
  INLINE bool are_whole(int64_t cell) const {
    if (stage_.present == nullptr) return true;
    for (const int32_t offset : witnesses_) {
      V all = ~V{};
      unroll<kVectors>(
          [&](int i) INLINED { all &= load<V>(stage_.present + cell + offset + i * kLanesOf<V>); });
      if (!Isa::is_zero(all ^ 1)) return false;
    }
    return true;
  }

  // A member's results, from at(rank), which gives each lane's key of that rank.
  template <class At>
  INLINE V pick(int64_t member, int64_t cell, const At& at) const {
    const int32_t* const offsets = stage_.tap_offsets.data() + member * stage_.tap_count;
    Counts counts{};
    for (int64_t i = 0; i < stage_.tap_count; ++i) {
      counts += load<Counts>(stage_.present + cell + offsets[i]);
    }
    V result{}, is_short = ~V{};
    for (int64_t rank = top(); rank >= 0; --rank) {
      result = Isa::select(is_short, at(rank), result);
      is_short = (V)(counts < splat<Counts>(least_counts_[rank]));
      if (Isa::is_zero(is_short)) return result;
    }
    return Isa::select(is_short, splat<V>(stage_.encoding.empty()), result);
  }

 private:
  const Stage<K>& stage_;
  OffsetList witnesses_;
  std::vector<int32_t> least_counts_;  // That have each rank.
};

// For each lane of a block of cells, writes the place of the first present tap that holds the
// lane's result, or -1. With kSeeksNan it is the last NaN's, and lanes without one keep theirs.
template <bool kSeeksNan, class K>
INLINE void search_taps(const Stage<K>& stage, int64_t member, int64_t cell) {
  using V = Vec<K>;
  using Places = Vec<int32_t, std::min(kLanesOf<V>, kLanesOf<Vec<int32_t>>)>;
  constexpr int kLanes = kLanesOf<V>, kPart = 127;  // What the narrowest lanes can count.
  const int count = stage.tap_count;
  const int32_t* const offsets = stage.tap_offsets.data() + member * count;
  const int64_t at = member * stage.tiling.phase_size + cell;
  int32_t* const taps = stage.taps + at;
  const K* const keys = stage.keys + cell;
  V wanted[kBlockVectors], pending[kBlockVectors], has_greatest{};
  unroll<kBlockVectors>([&](int v) INLINED {
    const V results = load<V>(stage.results + at + v * kLanes);
    wanted[v] = kSeeksNan ? splat<V>(stage.encoding.kNan) : results;
    has_greatest |= (V)(wanted[v] == stage.encoding.greatest());
    pending[v] = ~V{};
    // An extremum has found its NaNs, and a value needs its tap only for the sign of a zero.
    if (kSeeksNan && stage.query.quantile->is_extremum) pending[v] = (V)(results == wanted[v]);
    if (!kSeeksNan && !stage.query.needs_taps) pending[v] = (V)(results == stage.encoding.zero());
  });
  // No other key can be mistaken for an absent one.
  const uint8_t* const present =
      stage.present && !Isa::is_zero(has_greatest) ? stage.present + cell : nullptr;
  for (int begin = 0; begin < count; begin += kPart) {
    const int end = std::min(count, begin + kPart);
    V found[kBlockVectors] = {}, nearness{};  // 1 for the part's last tap.
    for (int i = end; i-- > begin;) {
      const int32_t offset = offsets[kSeeksNan ? count - 1 - i : i];
      nearness += 1;
      unroll<kBlockVectors>([&](int v) INLINED {
        V matches = (V)(load<V>(keys + offset + v * kLanes) == wanted[v]);
        if (present != nullptr) matches &= -load<V>(present + offset + v * kLanes);
        found[v] = Isa::select(matches, nearness, found[v]);
      });
    }
    K lanes[kBlockVectors * kLanes];
    V any_pending{};
    unroll<kBlockVectors>([&](int v) INLINED {
      store(lanes + v * kLanes, found[v] & pending[v]);
      any_pending |= pending[v] &= (V)(found[v] == 0);
    });
    for (int i = 0; i < kBlockVectors * kLanes; i += kLanesOf<Places>) {
      const Places near = load<Places>(lanes + i);
      const Places before = kSeeksNan || begin > 0 ? load<Places>(taps + i) : ~Places{};
      store(taps + i, near > 0 ? (kSeeksNan ? count - 1 - end + near : end - near) : before);
    }
    if (Isa::is_zero(any_pending)) return;
  }
}

// From the results. The last NaN wins, whatever they say.
template <class K>
void find_taps(const Stage<K>& stage) {
  constexpr int kWidth = kBlockVectors * kLanesOf<Vec<K>>;
  const int64_t members = volume_of(stage.tiling.group);
  stage.tiling.for_each_cells(stage.tile, kWidth, [&](int64_t begin, int64_t end) {
    for (int64_t cell = begin; cell < end; cell += kWidth) {
      if (stage.tap_count > kMaxByteTaps) check_interrupt();
      for (int64_t member = 0; member < members; ++member) {
        search_taps<false>(stage, member, cell);
        if (stage.has_nan) search_taps<true>(stage, member, cell);
      }
    }
  });
}

}  // namespace torchpool::cpu::order
