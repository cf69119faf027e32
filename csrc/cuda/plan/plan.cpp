#include "cuda/plan/plan.h"

#include <map>
#include <mutex>
#include <optional>

#include "cuda/plan/cost.h"
#include "cuda/plan/tile_search.h"

namespace torchpool::cuda {
namespace {

Plan with_team(Plan plan, const Traits& traits, const Limits& limits) {
  plan.team = make_team(plan.geometry, traits, plan.access, limits);
  plan.cost = team_cost(plan.geometry, traits, plan.access, plan.team, limits);
  return plan;
}

std::optional<Plan> with_tile(Plan plan, const Traits& traits, const Limits& limits, double rival) {
  const auto found = search_tiles(plan.geometry, traits, plan.access, limits, rival);
  if (!found) return std::nullopt;
  plan.tile = found->tile, plan.cost = found->cost;
  return plan;
}

bool allows(const Geometry& g, const Traits& traits, Method method, Access access, bool aligned) {
  // Dilation spreads a scatter's windows so far that a tile may hold little but their ends.
  const bool is_dilated =
      g.axes[0].dilation > 1 || g.axes[1].dilation > 1 || g.axes[2].dilation > 1;
  const bool is_wide_gather =
      traits.reads_taps && method == Method::Teams && access != Access::Scalar;
  if (is_wide_gather && (g.index_taps || !is_dilated)) return false;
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
      if (!is_compiled(traits, method, access) || !allows(whole, traits, method, access, aligned))
        continue;
      // A search takes time. No tile beats the memory, and a scalar costs as much as four bytes.
      const double least =
          traffic_cost(elements * (access == Access::Scalar ? 4 : traits.source_size));
      if (method == Method::Tiles && best->cost < least) continue;
      plan.method = method;
      plan.access = access;
      const auto candidate = method == Method::Teams ? with_team(plan, traits, limits)
                                                     : with_tile(plan, traits, limits, best->cost);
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
  return std::array{axis(g.axes[kW]),
                    axis(g.axes[1]),
                    axis(g.axes[0]),
                    Row{g.outer, g.inner, g.index_taps, aligned, limits.max_offset,
                        limits.busy_threads, limits.shared_bytes, t.merge_cost},
                    Row{static_cast<int>(t.tuning), t.transposed, t.reads_taps, t.writes_taps,
                        t.source_size, t.result_size, t.state_size, t.packs_in_pairs},
                    Row{t.weighs_taps}};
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
  // Not one for each thread: nn.DataParallel makes new threads for every step.
  static std::mutex mutex;
  static auto& plans = *new std::map<std::remove_const_t<decltype(key)>, Plan>;
  const std::lock_guard lock(mutex);
  if (const auto known = plans.find(key); known != plans.end()) return known->second;
  if (plans.size() == kMostPlans) plans.erase(plans.begin());
  return plans[key] = cheapest_plan(g, traits, aligned, limits);
}

Plan make_plan(const Slice& slice, Traits traits, bool aligned, Limits limits) {
  const auto& [g, pitches] = slice;
  int64_t reach = pitches.plane, all_pitches = pitches.plane;
  for (int a = 0; a < kAxes; ++a) {
    reach = std::max(reach, pitches.axis[a] * g.axes[a].input);
    all_pitches |= pitches.axis[a];
  }
  // Gaps make offsets longer than the plan reckons.
  limits.max_offset /= std::max<int64_t>(ceil_div(reach, g.input_volume() * g.inner), 1);
  traits.tuning =
      is_compiled(traits, Method::Teams, Access::Row) ? Tuning::VectorTeams : Tuning::ScalarTeams;
  // Rows with gaps between their elements have no vectors.
  if (g.inner == 1 && pitches.axis[kW] != 1) traits.tuning = Tuning::ScalarTeams;
  aligned &= all_pitches % traits.lanes(Access::Channels) == 0;
  Plan plan = make_plan(g, traits, aligned, limits);
  plan.pitches = pitches;
  return plan;
}

}  // namespace torchpool::cuda
