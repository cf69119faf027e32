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
  explicit LaneRanks(const Stage<K>& stage) : stage_(stage) {
    for (int64_t count = 1; count <= stage.tap_count; ++count) {
      least_counts_.resize(stage.query.rank(count) + 1, count);
    }
  }

  int64_t top() const { return least_counts_.size() - 1; }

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
  std::vector<int32_t> least_counts_;  // That have each rank.
};

// For each lane of a member's cells, writes the place of the first present tap that holds its
// `wanted` key or, with direction -1, of the last. Leaves the others as they are.
template <class K>
INLINE void search_taps(const Stage<K>& stage, int64_t member, int64_t cell, Vec<K> wanted,
                        int direction) {
  using V = Vec<K>;
  using Places = Vec<int32_t, std::min(kLanesOf<V>, kLanesOf<Vec<int32_t>>)>;
  constexpr int kPart = 127;  // What the narrowest lanes can count.
  const int count = stage.tap_count, first = direction > 0 ? 0 : count - 1;
  const int32_t* const offsets = stage.tap_offsets.data() + member * count + first;
  int32_t* const taps = stage.taps + member * stage.tiling.phase_size + cell;
  const K* const keys = stage.keys + cell;
  // Only the greatest key and an empty window can be mistaken.
  const bool may_be_absent =
      stage.present != nullptr && !Isa::is_zero(wanted == stage.encoding.greatest());
  V pending = ~V{};
  for (int begin = 0; begin < count && !Isa::is_zero(pending); begin += kPart) {
    const int length = std::min(kPart, count - begin);
    V found{}, nearness{};  // 1 for the part's last tap.
    for (int i = begin + length; i-- > begin;) {
      const int32_t offset = offsets[i * direction];
      V matches = (V)(load<V>(keys + offset) == wanted);
      if (may_be_absent) matches &= -load<V>(stage.present + cell + offset);
      nearness += 1;
      found = Isa::select(matches, nearness, found);
    }
    K lanes[kLanesOf<V>];
    store(lanes, found & pending);
    pending &= (V)(found == 0);
    for (int i = 0; i < kLanesOf<V>; i += kLanesOf<Places>) {
      const Places near = load<Places>(lanes + i);
      const Places place = direction > 0 ? begin + length - near : first - begin - length + near;
      store(taps + i, near > 0 ? place : load<Places>(taps + i));
    }
  }
}

// From the results. The last NaN wins, whatever they say.
template <class K>
void find_taps(const Stage<K>& stage) {
  using V = Vec<K>;
  const Tiling& tiling = stage.tiling;
  const int64_t members = volume_of(tiling.group);
  tiling.for_each_cells(stage.tile, kLanesOf<V>, [&](int64_t cell) {
    for (int64_t member = 0; member < members; ++member) {
      const int64_t at = member * tiling.phase_size + cell;
      std::memset(stage.taps + at, -1, kLanesOf<V> * sizeof(int32_t));
      search_taps(stage, member, cell, load<V>(stage.results + at), 1);
      if (stage.has_nan) search_taps(stage, member, cell, splat<V>(stage.encoding.kNan), -1);
    }
  });
}

}  // namespace torchpool::cpu::order
