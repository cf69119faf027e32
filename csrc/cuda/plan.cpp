#include "cuda/plan.h"

#include <map>
#include <optional>

#include "cuda/cost.h"

namespace torchpool::cuda {
namespace {

// Searches for the cheapest tile with one access.
class TileSearch {
 public:
  TileSearch(const Plan& plan, const Traits& traits, const Limits& limits)
      : plan_(plan), traits_(traits), limits_(limits) {
    // Long stride-1 windows are feasible only in strips.
    Extents smallest = {1, 1, 1, 1, 1};
    for (int a = 0; a < kAxes; ++a) {
      if (plan.geometry.axes[a].longest(traits.transposed) <= kMaxChain) continue;
      smallest[kFirstAxis + a] = std::min<int64_t>(kShortStrip, length(kFirstAxis + a));
    }
    if (!consider(smallest)) return;
    grow(smallest, kChannels, /*is_whole=*/true);
    // Those steps may have left some room.
    for (int d = kVolumes; d < kChannels; ++d) {
      Extents targets = best->tile.targets;
      do targets[d] += 1 + targets[d] / 16;
      while (consider(targets));
    }
  }

  std::optional<Plan> best;

 private:
  int64_t length(int dimension) const {
    return tensor_length(plan_.geometry, dimension, traits_.transposed);
  }

  // Returns whether the tile is feasible.
  bool consider(const Extents& targets) {
    const Geometry& g = plan_.geometry;
    plan_.tile = make_tile(g, traits_, plan_.access, targets);
    for (int d = 0; d < kTileRank; ++d) {
      if (targets[d] * plan_.tile.lanes_along(d) > length(d)) return false;
    }
    if (!is_feasible(g, traits_, plan_.tile, limits_)) {
      plan_.tile.rounds = most_rounds(g, traits_, plan_.tile);
      if (plan_.tile.rounds == 1 || !is_feasible(g, traits_, plan_.tile, limits_)) return false;
    }
    plan_.cost = tile_cost(g, traits_, plan_.tile, limits_);
    if (!best || plan_.cost < best->cost) best = plan_;
    return true;
  }

  // Tries the larger extents of this dimension and of those before it. Each is about a third more
  // than the last, and cuts the tensor evenly. A tile takes more volumes only if it has whole ones.
  void grow(Extents targets, int dimension, bool is_whole) {
    if (dimension == kVolumes && !is_whole) return;
    const int64_t vectors = ceil_div(length(dimension), plan_.tile.lanes_along(dimension));
    do {
      const int64_t count = ceil_div(vectors, targets[dimension]);
      if (dimension > kVolumes) grow(targets, dimension - 1, is_whole && count == 1);
      if (count == 1) return;
      int64_t extent = ceil_div(vectors, count * 3 / 4);
      // Channels that do not fill whole lines of shared memory would meet in its banks.
      if (dimension == kChannels)
        extent = std::min(vectors, extent < 8 ? 2 * targets[dimension] : ceil_div(extent, 8) * 8);
      targets[dimension] = std::min<int64_t>(extent, kMaxTilePoints + 1);
    } while (consider(targets));
  }

  Plan plan_;
  const Traits& traits_;
  const Limits& limits_;
};

Plan with_team(Plan plan, const Traits& traits, const Limits& limits) {
  plan.team = make_team(plan.geometry, traits, plan.access, limits);
  plan.cost = team_cost(plan.geometry, traits, plan.access, plan.team, limits);
  return plan;
}

bool allows(const Geometry& g, const Traits& traits, Access access, bool aligned) {
  if (access == Access::Channels) return aligned && g.inner % traits.lanes(access) == 0;
  return access != Access::Row || (g.inner == 1 && g.axes[kW].dilation == 1);
}

Plan cheapest_plan(const Geometry& whole, const Traits& traits, bool aligned,
                   const Limits& limits) {
  Plan plan{whole, offsets_fit(whole, 1, limits), Method::Teams, Access::Scalar};
  if (!plan.offsets_fit) return with_team(plan, traits, limits);
  const int64_t launches =
      ceil_div(whole.outer, limits.max_offset / (larger_volume(whole) * whole.inner));
  plan.geometry.outer = ceil_div(whole.outer, launches);

  const double elements = result_count(plan.geometry, false) + result_count(plan.geometry, true);
  std::optional<Plan> best;
  for (const Method method : {Method::Teams, Method::Tiles}) {
    for (const Access access : {Access::Channels, Access::Volumes, Access::Row, Access::Scalar}) {
      if (!is_compiled(traits, method, access) || !allows(whole, traits, access, aligned)) continue;
      // A search takes time. No tile beats the memory, and a scalar costs as much as four bytes.
      const double least =
          traffic_cost(elements * (access == Access::Scalar ? 4 : traits.source_size));
      if (method == Method::Tiles && best->cost < least) continue;
      plan.method = method;
      plan.access = access;
      const auto candidate = method == Method::Teams ? with_team(plan, traits, limits)
                                                     : TileSearch(plan, traits, limits).best;
      if (candidate && (!best || candidate->cost < best->cost)) best = candidate;
    }
  }
  best->cost *= launches;
  return *best;
}

// Everything that a plan depends on.
auto plan_key(const Geometry& g, const Traits& t, bool aligned, const Limits& limits) {
  const auto axis = [](const Axis& a) {
    return std::array<int64_t, 8>{a.input,    a.output,     a.kernel,    a.stride,
                                  a.dilation, a.pad_before, a.pad_after, a.adaptive};
  };
  using Row = decltype(axis(g.axes[0]));
  return std::array{axis(g.axes[kW]), axis(g.axes[1]), axis(g.axes[0]),
                    Row{g.outer, g.inner, g.index_taps, aligned, limits.max_offset,
                        limits.busy_threads, limits.shared_bytes, t.merge_cost},
                    Row{static_cast<int>(t.tuning), t.transposed, t.reads_taps, t.writes_taps,
                        t.source_size, t.result_size, t.state_size, t.packs_in_pairs}};
}

}  // namespace

bool offsets_fit(const Geometry& g, int64_t outer, const Limits& limits) {
  for (const Axis& axis : g.axes) {
    // Strips and teams look past the last window.
    const int64_t reach = axis.adaptive ? axis.input * axis.output
                                        : axis.input + axis.pad_before + axis.pad_after +
                                              32 * (axis.stride + axis.dilation);
    if (std::max(reach, axis.span()) > limits.max_offset) return false;
  }
  return outer * larger_volume(g) * g.inner <= limits.max_offset;
}

Plan make_plan(const Geometry& g, const Traits& traits, bool aligned, const Limits& limits) {
  // The search takes longer than a launch, and programs repeat their shapes.
  constexpr size_t kMostPlans = 4096;
  const auto key = plan_key(g, traits, aligned, limits);
  thread_local std::map<std::remove_const_t<decltype(key)>, Plan> plans;
  if (const auto known = plans.find(key); known != plans.end()) return known->second;
  if (plans.size() == kMostPlans) plans.clear();
  return plans[key] = cheapest_plan(g, traits, aligned, limits);
}

}  // namespace torchpool::cuda
