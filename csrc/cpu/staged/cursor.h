// Walks a grid's tiles, and lists the runs of memory that move between each and its buffer.
#pragma once

#include <array>
#include <cmath>
#include <vector>

#include "cpu/lookahead.h"
#include "cpu/staged/grid.h"

namespace torchpool::cpu {

// Two nested loops over runs of adjacent elements, with offsets in a tensor and in a block.
struct Sheet {
  struct Loop {
    int64_t count = 1, tensor = 0, buffer = 0;
  };

  int64_t phase;  // Of a run's first element. The last dimension's phases follow it.
  int64_t tensor, buffer;
  Loop outer, inner;
  int64_t run;

  // From the first run to the last, in the tensor.
  int64_t last() const {
    return (outer.count - 1) * outer.tensor + (inner.count - 1) * inner.tensor;
  }
};

// How many vectors cover the runs.
inline int64_t count_vectors(const std::vector<Sheet>& sheets, int64_t lanes) {
  int64_t count = 0;
  for (const Sheet& sheet : sheets)
    count += sheet.outer.count * sheet.inner.count * ceil_div(sheet.run, lanes);
  return count;
}

// Calls f(offset in the tensor, offset in the block) for each run.
template <class F>
inline __attribute__((always_inline)) void for_each_run(const Sheet& sheet, int64_t origin,
                                                        const F& f) {
  const Sheet::Loop outer = sheet.outer, inner = sheet.inner;
  int64_t tensor = origin + sheet.tensor, buffer = sheet.buffer;
  for (int64_t i = outer.count; i > 0; --i, tensor += outer.tensor, buffer += outer.buffer) {
    int64_t t = tensor, b = buffer, j = inner.count;
    do {
      f(t, b);
      t += inner.tensor, b += inner.buffer;
    } while (--j > 0);
  }
}

class Cursor {
 public:
  // What the offsets of sheets count from. A source's may lie in the padding.
  struct Origin {
    int64_t source = 0, target = 0, index = 0;
  };

  // Elements of a tensor that the tiles to come will need, and that it is this one's turn to fetch.
  struct Share {
    int64_t first = 0, size = 0;
  };

  explicit Cursor(const Grid& grid);

  // Returns whether this tile differs from the last in more than its origin.
  bool seek(int64_t tile);

  // The window at cell 0 of the buffer along a dimension. It need not exist.
  int64_t first_window(int d) const {
    return first_[d] + (grid_.direction == Direction::Forward ? 0 : grid_.dims[d].lead);
  }

  Origin origin;
  std::vector<Sheet> sources, targets;
  Share source_share, target_share;

 private:
  using Place = std::array<int64_t, Grid::kMaxRank>;  // A tile's first cell.

  Place place_of(int64_t tile) const;
  int64_t kind_along(int d) const;
  Share group_at(const Place& place, bool of_sources) const;
  void list_sheets(bool of_sources, std::vector<Sheet>& sheets) const;

  const Grid& grid_;
  // Tiles that are at the same place up to this dimension make a group, whose memory has no gaps.
  int group_dim_ = 0;
  int64_t group_size_ = 1;
  bool is_placed_ = false;
  Place first_{}, kind_{};
};

// Fetches a share of a tensor in `turns` even steps.
template <class T>
Lookahead fetching(const T* data, Cursor::Share share, double turns) {
  return {reinterpret_cast<uintptr_t>(data) + share.first * sizeof(T),
          static_cast<int64_t>(std::ceil(share.size * sizeof(T) / std::max(turns, 1.0)))};
}

}  // namespace torchpool::cpu
