// Walks a grid's tiles, and lists the runs of memory that move between each and its buffer.
#pragma once

#include <array>
#include <vector>

#include "cpu/engines/stencil/program.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {

// Two nested loops over runs of adjacent elements, with offsets in a tensor and in a block.
struct Runs {
  struct Loop {
    int64_t count = 1, tensor = 0, buffer = 0;
  };

  int64_t phase;  // Of a run's first element. The last dimension's phases follow it.
  int64_t tensor, buffer;
  Loop outer, inner;
  int64_t length;

  // From the first run to the last, in the tensor.
  int64_t last() const {
    return (outer.count - 1) * outer.tensor + (inner.count - 1) * inner.tensor;
  }
};

// Calls f(offset in the tensor, offset in the block) for each run.
template <class F>
inline __attribute__((always_inline)) void for_each_run(const Runs& runs, int64_t origin,
                                                        const F& f) {
  const Runs::Loop outer = runs.outer, inner = runs.inner;
  int64_t tensor = origin + runs.tensor, buffer = runs.buffer;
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
  // What the offsets of runs count from. A source's may lie in the padding.
  struct Origin {
    int64_t source = 0, target = 0, index = 0;
  };

  // Elements of a tensor that the tiles to come will need, and that it is this one's turn to fetch.
  struct Upcoming {
    int64_t first = 0, size = 0;
  };

  explicit Cursor(const Grid& grid);

  // Returns whether this tile differs from the last in more than its origin.
  bool seek(int64_t tile);

  // The window at cell 0 of the buffer along a dimension. It need not exist.
  int64_t first_window(int d) const {
    return first_[d] + (grid_.transposed ? grid_.dims[d].lead : 0);
  }

  // Calls read(runs, is_clear) for all sources. Runs are clear if whole vectors of `lanes` cells
  // can be loaded from them without passing the tensor's end.
  void for_each_source(int lanes, Callback<const Runs&, bool> read) const;

  // The real sources of each phase, as calls of f(phase, offset in its block, count).
  void for_each_real_run(Callback<int64_t, int64_t, int64_t> f) const;

  // Fills a block with a number for each window: the product of each dimension's `share`, which is
  // given the dimension and the cell, or their sum if `adds`.
  template <class T, class Share>
  void tabulate(T* block, bool adds, const Share& share) const;

  // Between the sources that go to one block.
  int64_t source_stride() const { return grid_.transposed ? 1 : grid_.lane_dim().axis.stride; }

  Origin origin;
  std::vector<Runs> sources, targets;
  Upcoming upcoming_sources, upcoming_targets;

 private:
  using Place = std::array<int64_t, Grid::kMaxRank>;  // A tile's first cell.

  Place place_of(int64_t tile) const;
  int64_t kind_along(int d) const;
  Upcoming group_at(const Place& place, bool of_sources) const;
  void list_runs(bool of_sources, std::vector<Runs>& list) const;

  const Grid& grid_;
  // Tiles that are at the same place up to this dimension make a group, whose memory has no gaps.
  int group_dim_ = 0;
  int64_t group_size_ = 1;
  bool is_placed_ = false;
  Place first_{}, kind_{};
};

// Memory is kept busy by fetching for the tiles to come at an even rate. The program fetches as
// much of both tensors as matches its part of the time, and each transfer the rest of its own
// tensor.
struct Turns {
  double reads, writes;               // Of the transfers' loops.
  double reading, reducing, writing;  // In which each stage would fetch all that is upcoming.
};

Turns count_turns(const Cursor& cursor, const Program& program, int lanes, int fields);

template <class T, class Share>
void Cursor::tabulate(T* block, bool adds, const Share& share) const {
  block[0] = adds ? 0 : 1;
  int64_t filled = 1;
  for (int d = grid_.rank - 1; d >= 0; --d) {
    const Dim& dim = grid_.dims[d];
    int64_t cells = dim.tile + (grid_.transposed ? dim.halo : 0);
    // The padding that ends one row also starts the next.
    if (d > 0) cells = std::min(cells, grid_.dims[d - 1].pitch / dim.pitch);
    for (int64_t cell = cells - 1; cell >= 0; --cell) {
      const T own = share(d, cell);
      T* const to = block + cell * dim.pitch;
      for (int64_t i = 0; i < filled; ++i) to[i] = adds ? block[i] + own : block[i] * own;
    }
    filled += (cells - 1) * dim.pitch;
  }
}

}  // namespace torchpool::cpu
