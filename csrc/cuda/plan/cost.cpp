#include "cuda/plan/cost.h"

#include <cmath>

namespace torchpool::cuda {
namespace {

constexpr double kBlockSetup = 130;  // Finding its tile.
constexpr double kWarpSetup = 70;
constexpr double kTableEntry = 60;
constexpr double kLocate = 18;  // From a point's number to its addresses.
constexpr double kRun = 6;      // Each run of adjacent memory ends in a line that is partly used.
constexpr double kLatency = 4;  // A step of fewer warps than this takes as long as they would.
constexpr double kTeamSetup = 200;
constexpr double kInFlight =
    20 << 10;  // Bytes that hide the memory's latency from a multiprocessor.

// Moving a thread's bytes, and the arithmetic on them.
double move(int bytes) {
  return 4 + 3 * std::max(bytes / 4, 1);
}

// A block does `each` for some items.
double step(double items, double each) {
  return std::max(items / kWarp + 0.5, kLatency) * each;
}

// Moving one of a tile's boxes to or from a tensor with elements of `size` bytes.
double transfer(const Geometry& g, const Tile& tile, const Extents& box, bool like_input,
                int size) {
  const double points = point_count(box);
  double run = 1;
  for (int d = kTileRank - 1; d >= 0; --d) {
    const int length = box[d] * (d == kChannels ? tile.lanes_along(d) : 1);
    run *= length;
    if (length < tensor_length(g, d, like_input)) break;
  }
  const double each = tile.access == Access::Volumes ? 5 * tile.lanes : move(size * tile.lanes);
  return step(points, each) + kRun * points * tile.lanes / run;
}

double pass_cost(const Axis& axis, const Traits& traits, const TilePass& pass, double read,
                 double write) {
  const double items =
      static_cast<double>(pass.outer) * pass.inner * ceil_div(pass.targets, pass.strip);
  const double each = (pass.strip > 1 ? 2 : 1) * kLocate +
                      (axis.longest(traits.transposed) + pass.strip - 1) * read +
                      pass.strip * write;
  return step(pass.targets + traits.transposed * pass.sources, kTableEntry) + step(items, each);
}

double passes_cost(const Geometry& g, const Traits& traits, const Tile& tile,
                   const PassLayout& layout) {
  const int source_bytes = traits.source_size * tile.lanes;
  double cost =
      kBlock / kWarp * kWarpSetup + step(point_count(tile.sources), kLocate + move(source_bytes));
  for (int a = 0; a < kAxes; ++a) {
    const TilePass& pass = layout.passes[a];
    if (!pass.runs) continue;
    // Short runs of points, with gaps between them, meet in the same banks.
    const double conflicts = pass.inner > 1 && pass.inner % 8 != 0 ? 1 + 1.0 / pass.inner : 1;
    // Each window of a strip tests its weight for a source, and multiplies that.
    const double weighing = traits.weighs_taps ? pass.strip * (2 + tile.lanes) : 0;
    cost += pass_cost(g.axes[a], traits, pass, conflicts * move(layout.state_bytes) + weighing,
                      pass.is_last ? kLocate : move(layout.state_bytes));
  }
  return cost;
}

double scatter_cost(const Geometry& g, const Tile& tile, const ScatterLayout& layout) {
  constexpr double kBarrier = 8;
  // Taps lead to any bank of shared memory, unless the channels keep them apart.
  const double add = tile.sources[kChannels] * tile.lanes % 32 == 0 ? 14 : 20;
  const double follow = g.index_taps ? 20 : 9, warps = layout.threads / kWarp;
  const double per_colour = warps * kBarrier + ceil_div(layout.members * tile.lanes, kWarp) * add;
  // Each round starts with a wait for memory.
  const double round = warps * kWarpSetup +
                       step(point_count(tile.round_sources()), 3 * kLocate + tile.lanes * follow) +
                       layout.colours * per_colour;
  double cost = warps * kWarpSetup + tile.rounds * round +
                step(point_count(tile.targets), kLocate + move(4 * tile.lanes));
  for (int a = 0; a < kAxes; ++a) cost += step(tile.sources[kFirstAxis + a], kTableEntry);
  return cost;
}

}  // namespace

double tile_cost(const Geometry& g, const Traits& traits, const Tile& tile, const Limits& limits) {
  if (!has_few_points(tile)) return INFINITY;
  double cost = kBlockSetup;
  int bytes;
  if (traits.reads_taps) {
    const ScatterLayout layout = scatter_layout(g, traits, tile);
    bytes = layout.bytes;
    if (bytes > limits.shared_bytes) return INFINITY;
    cost += scatter_cost(g, tile, layout);
  } else {
    const PassLayout layout = pass_layout(g, traits, tile);
    bytes = layout.bytes;
    if (bytes > limits.shared_bytes || !can_run(g, traits, tile, layout)) return INFINITY;
    cost += passes_cost(g, traits, tile, layout);
  }
  const bool transposed = traits.transposed;
  const Extents sources = tile.round_sources();
  cost += tile.rounds * transfer(g, tile, sources, !transposed, traits.source_size) +
          transfer(g, tile, tile.targets, transposed, traits.result_size);
  if (traits.reads_taps || traits.writes_taps) {
    cost += tile.rounds *
            transfer(g, tile, transposed ? sources : tile.targets, false, g.index_taps ? 8 : 1);
  }
  // Smaller tiles let more blocks share a multiprocessor, so that some load while others compute.
  const double crowding = 1 + 0.1 * bytes / limits.shared_bytes;
  return cost * crowding * std::max(tile_count(g, traits, tile), limits.busy_threads / kBlock);
}

double team_cost(const Geometry& g, const Traits& traits, Access access, const Team& team,
                 const Limits& limits) {
  const int lanes = traits.lanes(access), channels = access == Access::Channels ? lanes : 1;
  double left[kAxes];  // Terms per thread.
  for (int a = 0; a < kAxes; ++a) {
    const double length = g.axes[a].longest(traits.transposed);
    left[a] = std::ceil(std::ldexp(length / (a == kW ? lanes / channels : 1), -team.axis_bits[a]));
  }
  const double term =
      8 + lanes * ((traits.reads_taps || traits.writes_taps ? 7 : 3) + traits.merge_cost);
  const double rows = left[0] * left[1], row = (access == Access::Row ? 80 : 30) + left[kW] * term;
  const double merge = move(channels * traits.state_size) + channels * traits.merge_cost;
  const double work = kTeamSetup + team.bits() * merge + rows * row;
  // Forward, a thread asks for four terms of a row at once, and for the rest one by one.
  const double trips =
      traits.transposed ? left[kW] : std::floor(left[kW] / 4) + std::fmod(left[kW], 4);
  const double resident_warps = channels > 1 ? 16 : 32;
  // A wide gather of taps is for windows that overlap, so its loads mostly come from the cache.
  const double waits = traits.reads_taps && channels > 1 ? 1 : rows * trips;
  const double thread = std::max(work, waits * traffic_cost(kInFlight) / resident_warps);
  const double threads = std::ldexp(result_count(g, traits.transposed) / channels, team.bits());
  return std::max<double>(threads, limits.busy_threads) / kWarp * thread;
}

double traffic_cost(double bytes) {
  // A large GPU can issue about 11 instructions, in single threads, for each byte.
  return 11 * bytes / kWarp;
}

}  // namespace torchpool::cuda
