#include "cuda/plan/ranked_tile.h"

#include <cmath>

namespace torchpool::cuda {
namespace {

// Instructions of a thread, rounded from the compiled loops.
constexpr double kPerDirectTap = 25, kPerSource = 50, kPerRow = 100, kPerResult = 100;
constexpr double kPerLevel = 14, kPerSearchStep = 4, kPerWord = 8, kPerRank = 7, kPerKey = 3;

int64_t results_in_line(const Axis& axis) {
  return ceil_div(axis.output, axis.cover_step);
}

int64_t tiles_along(const Axis& axis, int count) {
  if (count == 1) return axis.output;
  return axis.cover_step * ceil_div(results_in_line(axis), count);
}

// For one volume and channel.
double tile_cost(const Geometry& g, const RankedTile& tile) {
  double tiles = 1;
  int results = 1;
  for (int a = 0; a < kAxes; ++a) {
    tiles *= tiles_along(g.axes[a], tile.counts[a]);
    results *= tile.counts[a];
  }
  const int levels = tile.is_sorted ? std::ilogb(tile.capacity) : 0;
  const double source = kPerSource + levels * (kPerLevel + kPerSearchStep * (levels + 1) / 2);
  const double result =
      kPerResult + tile.set_words() * kPerWord + tile.taps * (tile.is_sorted ? kPerRank : kPerKey);
  // Threads that take no results still hold their share of the GPU.
  return tiles * (tile.capacity * source + tile.sides[0] * tile.sides[1] * kPerRow +
                  ceil_div(results, tile.selectors) * tile.threads() * result);
}

// Visits a few shapes along axis `a` and those after it, for tiles with this `room` for sources.
template <class Visit>
void for_each_shape(const Geometry& g, RankedTile& tile, int a, int room, const Visit& visit) {
  if (a == kAxes) return visit();
  const Axis& axis = g.axes[a];
  int64_t longest = room;
  for (int later = a + 1; later < kAxes; ++later) longest /= g.axes[later].kernel;
  if (longest < axis.kernel) return;
  const int64_t line = results_in_line(axis);
  const int most = std::min(line, (longest - axis.kernel) / axis.cover_tap_step + 1);
  for (int count = most; count > 0; count = a == kW ? 0 : count * 4 / 5) {
    count = tile.counts[a] = ceil_div(line, ceil_div(line, count));
    tile.sides[a] = (count - 1) * axis.cover_tap_step + axis.kernel;
    for_each_shape(g, tile, a + 1, room / tile.sides[a], visit);
  }
}

// Returns whether they fit.
bool list_runs(const Geometry& g, Footprint footprint, RankedTile& tile) {
  const int height = g.axes[1].kernel, width = g.axes[2].kernel;
  int end = -1;
  for (int row = 0; row < g.axes[0].kernel * height; ++row) {
    const int first = (row / height * tile.sides[1] + row % height) * tile.sides[2];
    for (int x = 0; x < width; ++x) {
      if (!footprint.has(row * width + x)) continue;
      if (first + x != end) {
        if (tile.run_count == RankedTile::kMaxRuns) return false;
        tile.runs[tile.run_count++] = {static_cast<uint16_t>(first + x), 0};
      }
      ++tile.runs[tile.run_count - 1].length;
      end = first + x + 1;
    }
  }
  return true;
}

}  // namespace

std::optional<RankedTile> plan_ranked_tile(const Geometry& g, Footprint footprint, int key_size,
                                           double passes, const Limits& limits) {
  constexpr int kMaxCapacity = RankedTile::kMaxThreads * RankedTile::kSourcesPerThread;
  if (g.kernel_volume() > kMaxCapacity) return std::nullopt;
  RankedTile tile{};
  tile.is_sorted = passes > 1;
  for (int t = 0; t < g.kernel_volume(); ++t) tile.taps += footprint.has(t);

  std::optional<RankedTile> best;
  double least = passes * kPerDirectTap * terms(g, /*transposed=*/false) * g.output_volume();
  tile.capacity = kWarp * RankedTile::kSourcesPerThread;
  for (; tile.capacity <= kMaxCapacity; tile.capacity *= 2) {
    tile.selectors = tile.threads();
    while (tile.selectors > 0 && tile.shared_bytes(key_size) > limits.shared_bytes) {
      tile.selectors -= kWarp;
    }
    if (tile.selectors == 0) break;
    for_each_shape(g, tile, 0, tile.capacity, [&] {
      if (const double cost = tile_cost(g, tile); cost < least) least = cost, best = tile;
    });
  }
  return best && list_runs(g, footprint, *best) ? best : std::nullopt;
}

}  // namespace torchpool::cuda
