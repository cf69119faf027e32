#include "cuda/plan.h"

#include <utility>

namespace torchpool::cuda {
namespace {

bool is_unused(const Axis& axis) {
  return axis.is_identity() && axis.input == 1;
}

bool is_plain(const Axis& axis) {
  return !axis.adaptive && axis.dilation == 1;
}

int rank(const Geometry& g) {
  return !is_unused(g.axes[0]) ? 3 : !is_unused(g.axes[1]) ? 2 : 1;
}

// Strips run along H, so a lone axis goes there.
Geometry upright(Geometry g) {
  if (rank(g) == 1) std::swap(g.axes[1], g.axes[2]);
  return g;
}

// The largest tile that fits, or none if it would not occupy a warp.
std::optional<Tiling> make_tiling(const Plan& plan, const Traits& traits, const Limits& limits) {
  const Geometry& g = plan.geometry;
  const bool transposed = traits.transposed;
  const int a = kAxes - rank(g);
  const auto units_of = [&](int b) {
    const int64_t length = g.axes[b].targets(transposed);
    return b == 1 ? ceil_div<int64_t>(length + plan.strips.shift, plan.strips.rows) : length;
  };
  const int64_t units = units_of(a), unit_length = a == 1 ? plan.strips.rows : 1;
  int64_t source_pitch = traits.source_size + (traits.reads_taps && !g.index_taps);
  int64_t result_pitch = traits.result_size + (traits.writes_taps && !g.index_taps);
  int64_t unit_items = 1;
  for (int b = a + 1; b < kAxes; ++b) {
    source_pitch *= g.axes[b].sources(transposed);
    result_pitch *= g.axes[b].targets(transposed);
    unit_items *= units_of(b);
  }
  const auto bytes = [&](int64_t count) {
    const int64_t length = std::min(count * unit_length, g.axes[a].targets(transposed));
    const int64_t hull = count >= units ? g.axes[a].sources(transposed)
                                        : g.axes[a].reach(transposed, count * unit_length);
    // Each of up to three buffers is padded at both ends to keep its alignment.
    return std::max<int64_t>(count / units, 1) * (hull * source_pitch + length * result_pitch) +
           6 * kWideBytes;
  };

  const int scratch = plan.walk == Walk::Column ? column_scratch_bytes(traits) : 0;
  const int64_t room = std::min(limits.tile_bytes, kSharedBytes - scratch);
  // A small problem takes small tiles, to reach every multiprocessor.
  const int64_t all_units = plan.outer_per_launch * units;
  const int64_t share = all_units / ceil_div<int64_t>(limits.busy_threads, kStripBlock);
  int64_t count = 0;
  int64_t most =
      std::min({all_units, room, std::max({share, kStripBlock / unit_items, int64_t{1}})});
  while (count < most) {
    const int64_t middle = (count + most + 1) / 2;
    if (bytes(middle) <= room) {
      count = middle;
    } else {
      most = middle - 1;
    }
  }
  if (count * unit_items < kWarp) return std::nullopt;

  const int64_t bands = ceil_div(units, count);
  const int64_t volumes = std::max<int64_t>(count / units, 1), band = ceil_div(units, bands);
  return Tiling{a,
                static_cast<int>(volumes),
                static_cast<int>(band * unit_length),
                static_cast<int>(bands),
                static_cast<int>(volumes * band * unit_items),
                static_cast<int>(bytes(volumes * band))};
}

// Few enough packs that a block spans several columns and finds their shared elements in its L1
// cache, but enough to fill cache lines.
int channel_group(int64_t packs) {
  for (int group = 16; group >= 8; --group) {
    if (packs % group == 0) return group;
  }
  return 0;
}

int column_rows(const Geometry& g, const Limits& limits) {
  const bool few = result_count(g, true) < kMaxColumnRows * limits.busy_threads / 4;
  return few ? 7 : kMaxColumnRows;
}

// The plan with this walk of strips and the best access that is compiled for it, if any is.
std::optional<Plan> with_walk(Plan plan, Walk walk, const Traits& traits, bool vectors,
                              const Limits& limits) {
  const int64_t work = terms(plan.geometry, traits.transposed);
  plan.walk = walk;
  // Any unrolls along W instead, unless it is transposed and so has runs of equal rows to exploit.
  if (walk != Walk::Any || traits.transposed) plan.geometry = upright(plan.geometry);
  for (const Access access : {Access::Channels, Access::Tile, Access::Scalar}) {
    if (!is_compiled(traits, walk, access, plan.window)) continue;
    if (access == Access::Channels && !vectors) continue;
    if (access == Access::Tile && plan.geometry.inner > 1) continue;
    plan.access = access;
    if (access == Access::Channels) {
      plan.strips.lanes = traits.lanes();
      plan.strips.group = channel_group(plan.geometry.inner / traits.lanes());
    }
    if (walk == Walk::Fixed) {
      const int stride = kFixedWindows[plan.window].stride;
      plan.strips.rows = fixed_rows(traits, access, stride);
      plan.strips.shift = traits.transposed ? plan.geometry.axes[1].pad_before % stride : 0;
    } else if (walk == Walk::Any) {
      // Cheap results share the cost of finding their column.
      plan.strips.rows = work == 1 ? 31 : work <= 4 ? 15 : work <= 16 ? 3 : 1;
    } else if (walk == Walk::Line) {
      plan.strips.rows = line_rows(access);
    } else {
      plan.strips.rows = column_rows(plan.geometry, limits);
    }
    if (access != Access::Tile) return plan;
    if (const auto tiling = make_tiling(plan, traits, limits)) {
      plan.tiling = *tiling;
      return plan;
    }
  }
  return std::nullopt;
}

// Whether windows are long runs of memory that lie too far apart for a thread each.
bool has_long_rows(const Geometry& g, const Traits& traits) {
  const Axis& w = g.axes[2];
  return !traits.transposed && g.inner == 1 && w.dilation == 1 && w.longest(false) >= 16 &&
         w.input / w.output >= 16;
}

// None if the problem is better left to teams.
std::optional<Plan> with_strips(Plan plan, const Traits& traits, bool vectors,
                                const Limits& limits) {
  const Geometry& g = plan.geometry;
  const bool transposed = traits.transposed;
  const auto attempt = [&](Walk walk) { return with_walk(plan, walk, traits, vectors, limits); };
  const int64_t work = terms(g, transposed), row_work = g.axes[2].longest(transposed);
  const int64_t items = result_count(g, transposed) / (vectors ? traits.lanes() : 1);
  const bool idle = 2 * items <= limits.busy_threads;

  if (const auto window = fixed_window(g)) {
    plan.window = *window;
    if (const auto fixed = attempt(Walk::Fixed)) return fixed;
  }
  const Axis h = upright(g).axes[1];
  if (traits.reads_taps && !h.adaptive && h.longest(transposed) >= (work > 9 ? 3 : 4)) {
    // A Column reads every window that spans it, even those whose dilation steps over it.
    const int rows = column_rows(g, limits);
    if (h.reach(transposed, rows) <= rows * h.longest(transposed)) return attempt(Walk::Column);
  }
  const int shortest_line = line_rows(Access::Scalar);
  if (rank(g) == 1 && is_plain(h) && h.stride == 1 && work >= shortest_line - 1 &&
      h.targets(transposed) >= shortest_line &&
      work <= (idle ? kMaxChain : kMaxChain * kMaxChain)) {
    return attempt(Walk::Line);
  }
  const bool long_chains = row_work > kMaxChain || work / row_work > kMaxChain;
  if (long_chains || (idle && work >= 32)) return std::nullopt;
  // In a tile, threads that lie a multiple of 4 apart would queue for the same banks.
  const bool spreads_over_banks = rank(g) == 1 && h.stride == h.kernel && h.stride % 4 != 0;
  if (has_long_rows(g, traits) && !spreads_over_banks) return std::nullopt;
  return attempt(Walk::Any);
}

// Doubles the team until no sum is too long, accesses coalesce, and the GPU is busy.
Plan with_team(Plan plan, const Traits& traits, bool vectors, const Limits& limits) {
  const Geometry& g = plan.geometry;
  const auto has = [&](Access access) {
    return plan.offsets_fit && is_compiled(traits, Walk::Team, access);
  };
  int64_t left[kAxes];  // Terms per thread.
  for (int a = 0; a < kAxes; ++a) left[a] = g.axes[a].longest(traits.transposed);
  int& lanes = plan.strips.lanes;
  if (vectors && has(Access::Channels)) {
    plan.access = Access::Channels;
    lanes = traits.lanes();
  } else if (has_long_rows(g, traits) && has(Access::Row)) {
    plan.access = Access::Row;
    left[2] = ceil_div<int64_t>(left[2], traits.lanes());
  }

  constexpr int kCacheLine = 128;
  Team& team = plan.team;
  const int64_t line_elements = std::min(kCacheLine / traits.source_size, kWarp * lanes);
  while ((2 * lanes << team.neighbour_bits) <= std::min(g.inner, line_elements)) {
    ++team.neighbour_bits;
  }
  const int64_t items =
      result_count(g, traits.transposed) / g.outer * plan.outer_per_launch / lanes;
  for (;;) {
    const int64_t rows = left[0] * left[1];
    const int taller = left[0] > left[1] ? 0 : 1;
    const bool scattered = 2 * g.inner <= line_elements && left[2] > 4 &&
                           team.neighbour_bits + team.axis_bits[2] < kWarpBits;
    // Growing past a block costs a second launch.
    const bool fills_block = team.neighbour_bits + team.bits() >= kBlockBits;
    const bool idle =
        items < (limits.busy_threads >> team.bits()) && rows * left[2] > (fills_block ? 32 : 8);
    int a;
    if (left[2] > kMaxChain || scattered) {
      a = 2;
    } else if (rows > kMaxChain) {
      a = taller;
    } else if (idle) {
      a = left[2] > left[taller] ? 2 : taller;
    } else {
      return plan;
    }
    ++team.axis_bits[a];
    left[a] = ceil_div<int64_t>(left[a], 2);
  }
}

}  // namespace

std::optional<int> fixed_window(const Geometry& g) {
  if (g.index_taps || !is_plain(g.axes[0]) || g.axes[0].kernel > 3) return std::nullopt;
  const auto has = [](const Axis& axis, int kernel, int stride) {
    return is_plain(axis) && axis.kernel == kernel && axis.stride == stride;
  };
  for (int i = 0; i < kFixedWindowCount; ++i) {
    const auto [kernel, stride, axes] = kFixedWindows[i];
    if (rank(g) == axes && has(g.axes[2], kernel, stride) &&
        (axes == 1 || has(g.axes[1], kernel, stride))) {
      return i;
    }
  }
  return std::nullopt;
}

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

Plan make_plan(const Geometry& geometry, const Traits& traits, bool aligned, const Limits& limits) {
  Plan plan{simplified(geometry)};
  const Geometry& g = plan.geometry;
  const bool vectors = aligned && g.inner % traits.lanes() == 0;
  plan.offsets_fit = offsets_fit(g, 1, limits);
  plan.outer_per_launch = g.outer;
  if (plan.offsets_fit) {
    const int64_t most = limits.max_offset / (larger_volume(g) * g.inner);
    plan.outer_per_launch = ceil_div(g.outer, ceil_div(g.outer, most));
    if (const auto strips = with_strips(plan, traits, vectors, limits)) return *strips;
  }
  return with_team(plan, traits, vectors, limits);
}

Team merging_team(const Team& team) {
  Team next{team.neighbour_bits};
  int& bits = next.axis_bits[2];
  bits = std::min(team.block_bits(), kBlockBits - team.neighbour_bits);
  while ((int64_t{kMaxChain} << bits) < (int64_t{1} << team.block_bits())) ++bits;
  return next;
}

}  // namespace torchpool::cuda
