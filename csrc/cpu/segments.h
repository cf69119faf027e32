// Finds the regular stretches in a list of rows, columns or pixels, which one loop can sweep.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <vector>

namespace torchpool::cpu {

// From one item to another that is like it in every other way.
struct Shift {
  int64_t source = 0, target = 0, tap = 0;

  bool operator!=(const Shift& other) const {
    return source != other.source || target != other.target || tap != other.tap;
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

// Appends segments that hold items [begin, end), of neighbours or of every period-th item,
// whichever takes fewer. shift(i, j) is empty if the two are not alike.
template <class ShiftBetween>
void append_segments(std::vector<Segment>& segments, int64_t begin, int64_t end, int64_t period,
                     const ShiftBetween& shift) {
  const auto append = [&](int64_t step) {
    for (int64_t phase = begin; phase < begin + step; ++phase) {
      for (int64_t i = phase; i < end;) {
        Segment& segment = segments.emplace_back(Segment{i, {}});
        for (i += step; i < end; i += step, ++segment.loop.count) {
          const std::optional<Shift> next = shift(i - step, i);
          if (!next || next->source < 0 ||
              (segment.loop.count > 1 && *next != segment.loop.shift)) {
            break;
          }
          segment.loop.shift = *next;
        }
      }
    }
    return segments.size();
  };
  const size_t before = segments.size(), middle = append(1);
  if (period == 1 || static_cast<int64_t>(middle - before) <= period) return;
  const size_t after = append(period);
  if (after - middle < middle - before) {
    segments.erase(segments.begin() + before, segments.begin() + middle);
  } else {
    segments.resize(middle);
  }
}

}  // namespace torchpool::cpu
