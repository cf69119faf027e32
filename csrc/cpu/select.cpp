#include "cpu/select.h"

#include <cmath>

#include "cpu/engines/fixed/bands.h"
#include "cpu/engines/fixed/windows.h"
#include "cpu/gradients/gradients.h"

namespace torchpool::cpu {
namespace {

// Up to this many terms, taking all axes at once is about as quick as taking them in turn.
constexpr int kFewTerms = 9;

// Whether the reduction's lanes can hold what it keeps in them.
bool is_exact(const Problem& problem, const Traits& traits) {
  const Geometry& g = problem.geometry;
  const auto is_long = [](const Axis& axis) {
    return axis.output > 1 && axis.longest(/*transposed=*/false) > 4 * kMaxChain;
  };
  // float32 has to count a window exactly, and no running sum along an axis may be long.
  if (traits.has_short_sums &&
      (g.kernel_volume() > 1 << 24 || std::any_of(g.axes, g.axes + kAxes, is_long))) {
    return false;
  }
  const bool records_indices = traits.taps == Taps::Recorded && g.index_taps;
  return problem.terms() <= traits.max_terms &&
         (!records_indices || g.input_volume() + traits.lanes <= tap_limit(traits.lane_bytes));
}

// For a reduction that must take all axes at once, and that others could stand in for.
bool suits_one_pass(const Problem& problem, const Traits& traits) {
  const bool fills_lanes = 2 * problem.geometry.inner > traits.lanes;
  if (traits.taps == Taps::Matched) return fills_lanes || problem.is_planar();
  const double terms = problem.terms();
  const bool overlaps = terms * problem.target_count() > 2.0 * problem.source_count();
  return fills_lanes && terms <= (overlaps ? kFewTerms : kMaxChain);
}

// A place in kFixedWindows, or -1.
int fixed_window_of(const Problem& problem, const Traits& traits) {
  if (problem.geometry.index_taps || !Bands::suit(problem, traits)) return -1;
  for (int i = 0; i < kFixedWindowCount; ++i) {
    const FixedWindow& window = kFixedWindows[i];
    if ((traits.fixed_strides & window.stride) != 0 && window.describes(problem.geometry)) return i;
  }
  return -1;
}

// Where neighbours along W lie in the same windows, they are better copied than reduced.
bool pays_to_spread(const Problem& problem, const Traits& traits) {
  const Geometry& g = problem.geometry;
  const Axis& w = g.axes[kW];
  if (!problem.transposed || !traits.is_gradient || !traits.divides) return false;
  bool is_regular = true;
  for (const Axis& axis : g.axes) {
    if (axis.dilation > 1) return false;
    is_regular &= !axis.adaptive && axis.stride <= 2;
  }
  if (problem.terms() > kShortWindowTerms || g.output_volume() * 4 > g.input_volume() ||
      g.inner * traits.element_bytes > kSpreadRowElements / 2) {
    return false;
  }
  // Stretches are listed anew for each piece of a long row, so they have to be long themselves.
  const int64_t shortest = w.input * g.inner > kSpreadRowElements && !w.adaptive ? 16 : 4;
  const bool has_narrow_pixels = g.inner > 1 && g.inner < traits.lanes;
  return w.input * g.inner >= shortest * w.output && (!is_regular || has_narrow_pixels);
}

bool can_stage(const Problem& problem, const Traits& traits) {
  const Geometry& g = problem.geometry;
  if (!traits.has_stencil) return false;
  double terms = 1, phases = 1, last_index = 0;  // Padding included.
  for (const Axis& axis : g.axes) {
    if (axis.adaptive || (phases *= axis.stride) > kMaxChain) return false;
    if (problem.weights != nullptr && axis.kernel > kMaxChain * kMaxChain) return false;
    terms *= ceil_div(axis.kernel, axis.cover_tap_step);
    last_index = last_index * axis.input + axis.span();
  }
  if (!traits.is_separable && terms > kFewTerms) return false;
  // An index tap is counted from its window's start, until the start is added to it.
  if (g.index_taps && (last_index >= tap_limit(traits.lane_bytes) || problem.has_empty_windows())) {
    return false;
  }
  // Lanes along the channels meet no edges, and can read the tensor as it is. Staging them pays
  // only for long windows along one axis, where a tile is one run of memory.
  if (!problem.is_planar()) {
    return g.passes_through(0) && g.passes_through(1) && g.axes[kW].stride == 1 &&
           terms > kFewTerms;
  }
  // Only two phases can be zipped.
  return problem.source_pitches.axis[kW] == 1 && (!problem.transposed || g.axes[kW].stride <= 2);
}

// Costs are estimates in cycles, as in general/cost.cpp, and infinite where an engine cannot serve.

// Also plans the engine.
double price_stencil(Plan& plan, const Traits& traits) {
  if (!can_stage(plan.problem, traits)) return HUGE_VAL;
  plan.grid = make_grid(plan.problem, traits);
  if (plan.grid.cost == HUGE_VAL) return HUGE_VAL;
  const Program& program = plan.program.emplace(plan.grid, traits);
  if (program.size * traits.state_bytes() > kMaxScratchBytes / 2) return HUGE_VAL;
  double terms = 0;
  for (const Program::Step& step : program.steps) terms += step.length * (step.terms.size() + 1.0);
  return plan.grid.cost + plan.grid.tiles * terms / traits.lanes * traits.merge_cost * 0.7;
}

// Clearing the result, then one addition for each source.
double price_scatter(const Problem& problem, const Traits& traits) {
  if (traits.taps != Taps::Matched) return HUGE_VAL;
  const bool is_rounded = traits.element_bytes == 2;
  return problem.target_count() * (is_rounded ? 0.3 : traits.element_bytes / 9.0) +
         problem.source_count() * (is_rounded ? 6 : 5);
}

// A few channels leave lanes idle. A long run of such pixels is taken as rows that fill them.
Problem with_full_rows(Problem problem, const Traits& traits) {
  Geometry& g = problem.geometry;
  const int64_t length = g.axes[kW].input, least = ceil_div(traits.lanes * kGroupLines, g.inner);
  if (problem.is_planar() || least == 1 || length < 256 || !g.is_global() || g.axes[1].input > 1 ||
      !traits.is_separable || problem.weights != nullptr || problem.is_cropped ||
      !problem.has_dense_pixels()) {
    return problem;
  }
  // The width has to divide the run. Memory is read most nearly in order if a row is one group.
  int64_t width = least;
  while (width < 8 * least && length % width != 0) ++width;
  if (length % width != 0) {
    for (width = least; length % width != 0;) --width;
  }
  if (width == 1 || width == length) return problem;
  g.axes[1] = adaptive_axis(length / width, 1), g.axes[kW] = adaptive_axis(width, 1);
  problem.source_pitches.axis[1] = width * g.inner;
  return problem;
}

// The engines that take whatever they can serve, or else General.
Engine select_by_rule(Plan& plan, View<Traits> candidates) {
  const Problem& problem = plan.problem;
  const Geometry& g = problem.geometry;
  const Traits& first = *candidates.first;
  if (problem.weights != nullptr) return Engine::General;
  if (g.is_global() && problem.transposed && first.is_gradient) return Engine::Broadcast;
  const bool holds_taps =
      first.taps == Taps::Unused || g.input_volume() < tap_limit(first.lane_bytes);
  if (g.is_global() && first.has_global && holds_taps) return Engine::Global;
  if (problem.mask.is_shared()) return Engine::AfterExpansion;
  for (const Traits& traits : candidates) {
    plan.fixed_window = is_exact(problem, traits) ? fixed_window_of(problem, traits) : -1;
    plan.candidate = &traits - candidates.first;
    if (plan.fixed_window >= 0) return Engine::Fixed;
  }
  return pays_to_spread(problem, candidates.last[-1]) ? Engine::Spread : Engine::General;
}

void select_by_cost(Plan& plan, const Traits& traits) {
  const Problem& problem = plan.problem;
  plan.engine = Engine::Scatter;
  if (traits.taps == Taps::Matched &&
      (problem.geometry.index_taps || problem.terms() > kShortWindowTerms)) {
    return;
  }
  double least = price_scatter(problem, traits);
  if (const double stencil = price_stencil(plan, traits); stencil < least) {
    least = stencil, plan.engine = Engine::Stencil;
    // A small problem with a good plan has less to gain from another than that takes to make.
    const double vectors = 1.0 * (problem.source_count() + problem.target_count()) / traits.lanes;
    if (least < std::min(8 * vectors * (1 + traits.merge_cost), 3e5)) return;
  }
  const Problem reshaped = with_full_rows(problem, traits);
  plan.general = plan_general(reshaped, traits);
  if (plan.general.cost < least) plan.engine = Engine::General, plan.problem = reshaped;
}

}  // namespace

Plan select(const Problem& problem, View<Traits> candidates) {
  Plan plan{problem};
  plan.engine = select_by_rule(plan, candidates);
  if (plan.engine != Engine::General) return plan;
  const Traits* const chosen =
      std::find_if(candidates.first, candidates.last - 1, [&](const Traits& traits) {
        return is_exact(problem, traits) &&
               (traits.is_separable || suits_one_pass(problem, traits));
      });
  plan.candidate = chosen - candidates.first;
  select_by_cost(plan, *chosen);
  return plan;
}

}  // namespace torchpool::cpu
