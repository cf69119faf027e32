// Finds the regular stretches in a row of pixels, which one loop can sweep.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace torchpool::cpu {

// From one item to another that is like it in every other way.
struct Shift {
  int64_t source = 0, target = 0, tap = 0;

  bool operator==(const Shift& other) const {
    return source == other.source && target == other.target && tap == other.tap;
  }
  void operator+=(const Shift& other) {
    source += other.source, target += other.target, tap += other.tap;
  }
};

struct Loop {
  int64_t count = 1;
  Shift shift;
};

struct Segment {
  int64_t first;
  Loop loop;
};

// Segments that hold `count` items, of neighbours or of every period-th item, whichever takes
// fewer. shift(i, j) is empty if the two are not alike.
template <class ShiftBetween>
std::vector<Segment> find_segments(int64_t count, int64_t period, const ShiftBetween& shift) {
  const auto at_step = [&](int64_t step) {
    std::vector<Segment> segments;
    for (int64_t phase = 0; phase < step; ++phase) {
      for (int64_t i = phase; i < count;) {
        Loop& loop = segments.emplace_back(Segment{i, {}}).loop;
        for (i += step; i < count; i += step, ++loop.count) {
          const std::optional<Shift> next = shift(i - step, i);
          if (!next || next->source < 0 || (loop.count > 1 && !(*next == loop.shift))) break;
          loop.shift = *next;
        }
      }
    }
    return segments;
  };
  std::vector<Segment> adjacent = at_step(1);
  if (period == 1 || static_cast<int64_t>(adjacent.size()) <= period) return adjacent;
  std::vector<Segment> periodic = at_step(period);
  return periodic.size() < adjacent.size() ? periodic : adjacent;
}

}  // namespace torchpool::cpu
