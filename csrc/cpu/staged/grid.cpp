#include "cpu/staged/grid.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "cpu/parallel.h"
#include "cpu/types.h"

namespace torchpool::cpu {
namespace {

constexpr double kMaxWaste = 6;  // Staged elements for each real one.

void list_dims(const Operands& operands, Grid& grid) {
  const Geometry& g = operands.geometry;
  const Source& source = operands.source;
  const bool is_forward = grid.direction == Direction::Forward;
  int64_t source_pitch = 1, target_pitch = 1, tap_pitch = 1, index_pitch = 1;
  const auto add = [&](const Axis& axis, bool is_needed) {
    const int64_t first = locate(axis, 0).shift, last = locate(axis, axis.kernel - 1).shift;
    const int64_t cells = is_forward ? axis.output : ceil_div(axis.input, axis.stride);
    if (is_needed || axis.input > 1 || !axis.is_identity()) {
      grid.dims[grid.rank++] = {axis,
                                source_pitch,
                                target_pitch,
                                g.index_taps ? index_pitch * axis.dilation : tap_pitch,
                                0,
                                cells,
                                is_forward ? first : -last,
                                last - first,
                                cells};
    }
    source_pitch *= axis.sources(!is_forward), target_pitch *= axis.targets(!is_forward);
  };
  const auto through = [](int64_t length) { return Axis{length, length}; };
  add(through(g.inner), false);
  source_pitch = source.pixel_pitch;
  for (int a = kW; a >= 0; --a) {
    const int rank = grid.rank;
    add(g.axes[a], rank == 0);
    if (grid.rank > rank) grid.dims[rank].index_pitch = index_pitch;
    tap_pitch *= g.axes[a].kernel, index_pitch *= g.axes[a].input;
  }
  add(through(g.outer / source.batches), false);
  grid.source_end = operands.source_end();
  const auto has_gaps = [](int64_t pitch, int64_t used) { return pitch - used > used / 4; };
  if (source.batches > 1 && has_gaps(source.batch_pitch, source_pitch)) grid.first_dense_dim = 1;
  if (has_gaps(source.pixel_pitch, g.inner)) grid.first_dense_dim = Grid::kMaxRank;
  source_pitch = source.batch_pitch;
  add(through(source.batches), false);
  std::reverse(grid.dims, grid.dims + grid.rank);
}

// The buffer's length along a dimension.
int64_t room(const Dim& dim, Direction direction) {
  const Axis& axis = dim.axis;
  if (direction == Direction::Scatter) {
    const int64_t last = dim.is_cut() ? dim.tile - 1 + dim.lead + dim.halo : axis.output - 1;
    return std::max(axis.start(last) + axis.span(), dim.tile * axis.stride) - scatter_origin(dim);
  }
  if (dim.is_cut()) return dim.tile + dim.halo;
  // The padding after one row is also the padding before the next.
  const int64_t end = dim.tile + dim.lead + dim.halo;
  const int64_t real =
      direction == Direction::Forward ? ceil_div(axis.input, axis.stride) : axis.output;
  return std::max({dim.tile, std::min(real, end) - dim.lead, end - std::max<int64_t>(dim.lead, 0)});
}

// What a buffer can count on, beside the tensors that pass through the same caches.
constexpr double kL1Bytes = 12 << 10, kL2Bytes = 64 << 10;

struct Estimate {
  double elements;  // In a tile's buffer.
  double tiles;
  double cost;  // Of them all, in vectors' worth of work.
};

Estimate estimate(const Grid& grid, int lanes, int cell_bytes) {
  double elements = grid.phases, tiles = 1, runs = 1;
  bool is_broken = false;
  double edge_share = 0;  // Of the tiles, those whose padding differs from the last one's.
  for (int d = grid.rank - 1; d >= 0; --d) {
    const Dim& dim = grid.dims[d];
    const double length = room(dim, grid.direction);
    elements *= length;
    tiles *= ceil_div(dim.cells, dim.tile);
    if (is_broken) runs *= dim.tile * dim.axis.stride;
    is_broken |= dim.is_cut();
    if (dim.is_cut() && dim.halo > 0 && edge_share == 0)
      edge_share = std::min(3.0 * dim.tile / dim.cells, 1.0);
  }
  // The share of a buffer that has spilled from this much of a cache.
  const auto spilled = [&](double bytes) {
    return std::max(1 - bytes / (elements * cell_bytes), 0.0);
  };
  const double per_vector =
      1 + 0.3 * edge_share + 0.2 * spilled(kL1Bytes) + 1.5 * spilled(kL2Bytes);
  constexpr double kPerRun = 6, kPerTile = 50;
  // Too few tiles leave threads idle.
  const double idle = tiles * elements > 4 * kParallelElements ? 2 : 0;
  return {elements, tiles,
          (tiles + idle) * (elements / lanes * per_vector + runs * kPerRun + kPerTile)};
}

// Halves whichever dimension costs least, for as long as that may lead to a cheaper tile.
Estimate choose_tile(Grid& grid, int lanes, int cell_bytes) {
  constexpr double kSmallBytes = 8 << 10;
  Grid trial = grid;
  Estimate best = estimate(grid, lanes, cell_bytes);
  for (Estimate now = best; now.elements * cell_bytes > kSmallBytes;) {
    int chosen = -1;
    int64_t chosen_length = 0;
    for (int d = 0; d < grid.rank; ++d) {
      Dim& dim = trial.dims[d];
      const int64_t unit = d == grid.rank - 1 ? lanes : 1;
      const int64_t half = ceil_div(dim.tile, 2 * unit) * unit;
      if (half >= dim.tile) continue;
      const int64_t whole = std::exchange(dim.tile, half);
      const Estimate cut = estimate(trial, lanes, cell_bytes);
      dim.tile = whole;
      if (chosen < 0 || cut.cost < now.cost) chosen = d, chosen_length = half, now = cut;
      // Planes can be parted at no cost, so look no further.
      if (chosen == d && dim.axis.is_identity()) break;
    }
    if (chosen < 0 || now.cost > 2 * best.cost) break;
    trial.dims[chosen].tile = chosen_length;
    if (now.cost < best.cost) best = now, grid = trial;
  }
  return best;
}

}  // namespace

int64_t scatter_origin(const Dim& dim) {
  const int64_t first_window = dim.is_cut() ? dim.lead : 0;
  return std::min<int64_t>(dim.axis.start(first_window), 0);
}

std::optional<Grid> make_grid(const Operands& operands, Direction direction, int lanes,
                              int cell_bytes) {
  const Geometry& g = operands.geometry;
  if (std::any_of(g.axes, g.axes + kAxes, [](const Axis& axis) { return axis.adaptive; }))
    return std::nullopt;
  Grid grid;
  grid.direction = direction;
  list_dims(operands, grid);
  if (direction != Direction::Scatter) {
    for (const Axis& axis : g.axes) grid.phases *= axis.stride;
  }
  const Estimate tile = choose_tile(grid, lanes, cell_bytes);
  const double real =
      static_cast<double>(g.outer) * g.inner * std::max(g.input_volume(), g.output_volume());
  if (tile.elements * tile.tiles > kMaxWaste * real || tile.elements > INT32_MAX) {
    return std::nullopt;
  }
  grid.tiles = tile.tiles;
  grid.grain = std::ceil(kParallelElements / tile.elements);
  grid.extent = 1;
  int64_t pitch = 1;
  for (int d = grid.rank - 1; d >= 0; --d) {
    Dim& dim = grid.dims[d];
    dim.pitch = pitch;
    pitch *= room(dim, direction);
    // Vectors that straddle cache lines take twice as long.
    const int64_t aligned = ceil_div(pitch, lanes) * lanes;
    if (d > 0 && aligned - pitch <= pitch / 8) pitch = aligned;
    grid.extent += (dim.tile - 1 + dim.halo) * dim.pitch;
  }
  if (direction == Direction::Scatter) grid.extent = pitch;
  return grid;
}

}  // namespace torchpool::cpu
