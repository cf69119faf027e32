// How the windows are cut into tiles, and where a tile's elements and results lie once it is
// staged.
//
// Vector kernels take a *group* of neighbouring windows in each lane. For them each axis is split
// into phases: the position p lies in *cell* p / period of phase p % period, where the period is
// the distance between two groups. So a tap of a member of the group is at the same offset from
// every cell, and lanes run along the cells. The channels are innermost, and count as cells too.
// Kernels that slide one window take one channel, and one phase.
#pragma once

#include <vector>

#include "cpu/order/grid.h"
#include "cpu/runtime.h"

namespace torchpool::cpu::order {

using OffsetList = std::vector<int32_t>;

// Windows of one class.
struct Tile {
  Point first, count;
  int64_t first_channel, channels;
};

// `count` pixels along one axis, in a tensor and in the staged tile.
struct Run {
  Point first;
  int axis;
  int64_t count, step;
  int64_t staged, staged_step;
};

struct Tiling {
  // A tile has about `budget` staged elements, and rows of at least `row` if it can. Kernels may
  // read and write `slack` cells past the last of each phase.
  Tiling(const GridWindow&, int64_t inner, const Point& group, bool slides, int64_t budget,
         int64_t row, int64_t slack);

  int64_t tile_count() const;
  Tile tile(int64_t index) const;  // It may have no window.
  bool has_padding(const Tile&) const;

  int64_t staged_size() const { return volume_of(period) * phase_size; }
  int64_t results_size() const { return volume_of(group) * phase_size; }
  int64_t offset(const Point& position) const;

  // Of each tap, for one member after the other; and of each point of the group's hull.
  OffsetList tap_offsets() const;
  OffsetList hull_offsets() const;

  // The tile's real elements, and its results.
  int run_axis() const;
  void for_each_input_run(const Tile&, Callback<const Run&>) const;
  void for_each_result_run(const Tile&, Callback<const Run&>) const;

  // Calls f(begin, end) for stretches of cells that cover those with results. Their lengths are
  // multiples of `width`.
  void for_each_cells(const Tile&, int64_t width, Callback<int64_t, int64_t> f) const;

  GridWindow window;
  int64_t inner, channels;  // Of the tensor, and of a tile.
  Point group, period;
  Point results, cells;  // Of a whole tile.
  Point cell_pitch, input_pitch, output_pitch;
  int64_t phase_size;  // With the slack.

 private:
  int64_t tiles_along(int a) const;
};

}  // namespace torchpool::cpu::order
