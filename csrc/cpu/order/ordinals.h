// Quantiles and modes of any window. The tile is sorted once, and each element replaced by its
// *ordinal*, its place in that order (Weiss 2025). One window then winds through the tile, and is
// told only of the ordinals that leave and enter it.
#pragma once

#include <numeric>

#include "cpu/order/stage.h"

namespace torchpool::cpu::order {

class Ordinals {
 public:
  // Equal keys keep their order, which is that of a window's taps.
  template <class K>
  void sort(const Stage<K>& stage) {
    const K* const keys = stage.keys;
    const int64_t size = stage.tiling.staged_size();
    sorted_ = scratch_[0].reserve<Entry>(2 * size);
    at = scratch_[1].reserve<uint32_t>(size);
    absent = ceil_div(size, kBlock) * kBlock;
    if (stage.present != nullptr) std::fill_n(at, size, absent);
    K least = std::numeric_limits<K>::max(), most = std::numeric_limits<K>::min();
    const Point hull = stage.tiling.window.hull(stage.tile.count);
    Entry* next = sorted_;
    for_each_point({hull[0], hull[1], hull[2], 1}, [&](const Point& row) {
      const uint32_t begin = flat_index(row, stage.tiling.cells), end = begin + hull[3];
      for (uint32_t i = begin; i < end; ++i) {
        least = std::min(least, keys[i]), most = std::max(most, keys[i]);
        next->offset = i;
        next += stage.present == nullptr || stage.present[i];
      }
    });
    count = next - sorted_;
    // Only the highest 32 bits that differ are sorted by radix. They seldom leave ties.
    const auto above_least = [least](K key) { return static_cast<uint64_t>(key) - least; };
    const int bits = 64 - __builtin_clzll(above_least(most) | 1), dropped = std::max(0, bits - 32);
    for (Entry* e = sorted_; e < next; ++e) e->rank = above_least(keys[e->offset]) >> dropped;
    sort_by_radix(bits - dropped, sorted_ + size);
    if (dropped > 0) sort_ties(keys);
    for (uint32_t i = 0, first = 0; i < count; ++i) {
      first = keys[sorted_[i].offset] == keys[sorted_[i - (i > 0)].offset] ? first : i;
      sorted_[i].rank = first, at[sorted_[i].offset] = i;
    }
    const auto is_nan = [&](Entry e) {
      return stage.has_nan && keys[e.offset] == stage.encoding.kNan;
    };
    nans = std::partition_point(sorted_, sorted_ + count, is_nan) - sorted_;
  }

  uint32_t offset_of(uint32_t ordinal) const { return sorted_[ordinal].offset; }
  uint32_t first_equal(uint32_t ordinal) const { return sorted_[ordinal].rank; }

  static constexpr uint32_t kBlock = 1024;
  uint32_t* at;     // Each staged element's ordinal.
  uint32_t count;   // Of present elements.
  uint32_t nans;    // They come first.
  uint32_t absent;  // The ordinal of all that are, which starts a block of its own.

 private:
  struct Entry {
    uint32_t rank, offset;
  };

  void sort_by_radix(int bits, Entry* spare) {
    constexpr int kMostDigitBits = 11;
    const int passes = ceil_div(bits, count < 2048 ? 8 : kMostDigitBits),
              width = ceil_div(bits, passes);
    const uint32_t mask = (1 << width) - 1;
    for (int shift = 0; shift < bits; shift += width) {
      uint32_t starts[1 << kMostDigitBits];
      std::fill_n(starts, mask + 1, 0);
      const Entry* const end = sorted_ + count;
      for (const Entry* e = sorted_; e < end; ++e) ++starts[e->rank >> shift & mask];
      std::exclusive_scan(starts, starts + mask + 1, starts, 0u);
      for (const Entry* e = sorted_; e < end; ++e) spare[starts[e->rank >> shift & mask]++] = *e;
      std::swap(sorted_, spare);
    }
  }

  template <class K>
  void sort_ties(const K* keys) {
    const auto is_less = [keys](Entry a, Entry b) { return keys[a.offset] < keys[b.offset]; };
    for (Entry *begin = sorted_, *end = begin + 1; begin < sorted_ + count; begin = end++) {
      while (end < sorted_ + count && end->rank == begin->rank) ++end;
      if (!std::is_sorted(begin, end, is_less)) std::stable_sort(begin, end, is_less);
    }
  }

  Entry* sorted_;
  Scratch scratch_[2];
};

// A window's path: back and forth along the axis on which the fewest taps change.
class Path {
 public:
  explicit Path(const Tiling& tiling) : tiling_(tiling) {
    const GridWindow& window = tiling.window;
    for (int a = 0; a < kGridAxes; ++a) {
      if (tiling.results[a] == 1) continue;
      window.for_each_tap([&](const Point& tap) {
        const int32_t offset = flat_index(tap, tiling.cells);
        if (window.is_unshared(tap, a, 1)) back_[a].push_back(offset);
        if (window.is_unshared(tap, a, -1)) front_[a].push_back(offset);
      });
    }
    std::stable_sort(axes_, axes_ + kGridAxes, [&](int a, int b) {
      return back_[a].size() - 1 < back_[b].size() - 1;  // An axis without moves comes last.
    });
  }

  // Calls change(start, offsets, sign) as taps enter and leave, and finish(start, result) for each
  // window. `start` is the offset of its first position.
  template <class Change, class Finish>
  INLINE void follow(const Tile& tile, const OffsetList& taps, const Change& change,
                     const Finish& finish) const {
    Point left = tile.count, direction{1, 1, 1, 1};
    int64_t start = 0, result = 0;
    for (const OffsetList* entering = &taps;;) {
      change(start, *entering, 1);
      finish(start, result);
      int a = axes_[0];
      for (int i = 1; --left[a] == 0; a = axes_[i++]) {
        if (i == kGridAxes) return;
        left[a] = tile.count[a], direction[a] = -direction[a];
        check_interrupt();
      }
      change(start, direction[a] > 0 ? back_[a] : front_[a], -1);
      entering = direction[a] > 0 ? &front_[a] : &back_[a];
      result += direction[a] * tiling_.cell_pitch[a];
      start += direction[a] * tiling_.cell_pitch[a] * tiling_.window.stride[a];
    }
  }

  size_t fewest_changes() const { return back_[axes_[0]].size(); }

 private:
  const Tiling& tiling_;
  OffsetList back_[kGridAxes], front_[kGridAxes];
  int axes_[kGridAxes] = {3, 2, 1, 0};
};

}  // namespace torchpool::cpu::order
