#include "cpu/engines/stencil/grid.h"

#include <cmath>
#include <utility>

#include "cpu/runtime.h"

namespace torchpool::cpu {
namespace {

void list_dims(const Problem& problem, Grid& grid) {
  const Geometry& g = problem.geometry;
  const bool is_forward = !problem.transposed;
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
  // Prefetching goes through memory in order, so it has to stop short of large gaps.
  const auto set_pitch = [&](int64_t pitch, int first_dense_dim) {
    if (pitch - source_pitch > source_pitch / 4) {
      grid.first_dense_dim = std::max(grid.first_dense_dim, first_dense_dim);
    }
    source_pitch = pitch;
  };
  for (int a = kW; a >= 0; --a) {
    const int rank = grid.rank;
    set_pitch(problem.source_pitches.axis[a], Grid::kMaxRank);
    add(g.axes[a], rank == 0);
    if (grid.rank > rank) grid.dims[rank].index_pitch = index_pitch;
    if (grid.rank > rank && problem.weights) grid.dims[rank].weights = problem.weights->axes[a];
    tap_pitch *= g.axes[a].kernel, index_pitch *= g.axes[a].input;
  }
  set_pitch(problem.source_pitches.plane, Grid::kMaxRank);
  add(through(problem.planes_per_batch()), false);
  set_pitch(problem.batch_pitch, 1);
  add(through(problem.batches), false);
  grid.source_end = problem.source_end();
  std::reverse(grid.dims, grid.dims + grid.rank);
}

// The buffer's length along a dimension.
int64_t room(const Dim& dim, bool transposed) {
  const Axis& axis = dim.axis;
  if (dim.is_cut()) return dim.tile + dim.halo;
  // The padding after one row is also the padding before the next.
  const int64_t end = dim.tile + dim.lead + dim.halo;
  const int64_t real = transposed ? axis.output : ceil_div(axis.input, axis.stride);
  return std::max({dim.tile, std::min(real, end) - dim.lead, end - std::max<int64_t>(dim.lead, 0)});
}

// What a buffer can count on, beside the tensors that pass through the same caches.
constexpr double kBufferL1Bytes = 12 << 10, kBufferL2Bytes = 64 << 10;

struct Staging {
  double elements;  // In a tile's buffer.
  double tiles;
  double cost;  // Of them all, in vectors' worth of work.
};

Staging estimate(const Grid& grid, int lanes, int cell_bytes) {
  double elements = grid.phases, tiles = 1, runs = 1;
  bool is_broken = false;
  double edge_share = 0;  // Of the tiles, those whose padding differs from the last one's.
  for (int d = grid.rank - 1; d >= 0; --d) {
    const Dim& dim = grid.dims[d];
    const double length = room(dim, grid.transposed);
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
      1 + 0.3 * edge_share + 0.2 * spilled(kBufferL1Bytes) + 1.5 * spilled(kBufferL2Bytes);
  constexpr double kPerRun = 6, kPerTile = 50;
  // Too few tiles leave threads idle.
  const double idle = tiles * elements > 4 * kParallelElements ? 2 : 0;
  return {elements, tiles,
          (tiles + idle) * (elements / lanes * per_vector + runs * kPerRun + kPerTile)};
}

// Halves whichever dimension costs least, for as long as that may lead to a cheaper tile.
Staging choose_tile(Grid& grid, int lanes, int cell_bytes) {
  constexpr double kSmallBytes = 8 << 10;
  Grid trial = grid;
  Staging best = estimate(grid, lanes, cell_bytes);
  for (Staging now = best; now.elements * cell_bytes > kSmallBytes;) {
    int chosen = -1;
    int64_t chosen_length = 0;
    for (int d = 0; d < grid.rank; ++d) {
      Dim& dim = trial.dims[d];
      const int64_t unit = d == grid.rank - 1 ? lanes : 1;
      const int64_t half = ceil_div(dim.tile, 2 * unit) * unit;
      if (half >= dim.tile) continue;
      const int64_t whole = std::exchange(dim.tile, half);
      const Staging cut = estimate(trial, lanes, cell_bytes);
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

Grid make_grid(const Problem& problem, const Traits& traits) {
  const int lanes = traits.lanes;
  Grid grid;
  grid.transposed = problem.transposed, grid.weights = problem.weights;
  list_dims(problem, grid);
  for (const Axis& axis : problem.geometry.axes) grid.phases *= axis.stride;
  const Staging tile = choose_tile(grid, lanes, traits.state_bytes());
  // Each row of a tile is moved in whole vectors, at some fixed cost.
  const Dim& row = grid.lane_dim();
  const double rows = tile.tiles * tile.elements / (row.axis.stride * room(row, grid.transposed));
  const bool has_edges = row.halo > 0 || row.cells * row.axis.stride != row.axis.input ||
                         grid.phases > row.axis.stride;
  const int64_t stride = row.axis.stride;
  const double vectors =
      has_edges ? rows * stride * ceil_div(row.tile, lanes) : tile.tiles * tile.elements / lanes;
  // Narrow lanes have no quick shuffles for a stride of 3.
  const double per_vector = 2 + 2 * traits.read_cost +
                            (stride > kMaxShuffledStride            ? 15 + 1.5 * lanes
                             : stride == 3 && traits.lane_bytes < 4 ? 8
                                                                    : 0);
  grid.cost = vectors * per_vector + (has_edges ? 3 * rows : 0) + 200 * tile.tiles;
  // No buffer of this size would be allowed, and its offsets may overflow.
  if (tile.elements * traits.state_bytes() > kMaxScratchBytes) grid.cost = HUGE_VAL;
  if (grid.cost == HUGE_VAL) return grid;
  grid.tiles = tile.tiles;
  grid.grain = std::ceil(kParallelElements / tile.elements);
  grid.extent = 1;
  int64_t pitch = 1;
  for (int d = grid.rank - 1; d >= 0; --d) {
    Dim& dim = grid.dims[d];
    dim.pitch = pitch;
    pitch *= room(dim, grid.transposed);
    // Vectors that straddle cache lines take twice as long.
    const int64_t aligned = ceil_div(pitch, lanes) * lanes;
    if (d > 0 && aligned - pitch <= pitch / 8) pitch = aligned;
    grid.extent += (dim.tile - 1 + dim.halo) * dim.pitch;
  }
  return grid;
}

}  // namespace torchpool::cpu
