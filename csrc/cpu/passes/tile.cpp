#include "cpu/passes/tile.h"

#include <algorithm>
#include <cmath>

#include "cpu/types.h"

namespace torchpool::cpu {
namespace {

Pitches dense_pitches(const int64_t (&lengths)[kAxes], int64_t pixel) {
  const int64_t row = lengths[2] * pixel, slab = lengths[1] * row;
  return {lengths[0] * slab, {slab, row, pixel}};
}

// Tiles are numbered by group of planes, then by place in the volume, then by channels.
struct Numbering {
  int64_t planes_per_batch, groups_per_batch, along[kAxes + 1], places = 1;

  Numbering(const Problem& problem, const Plan& plan)
      : planes_per_batch(problem.geometry.outer / problem.source.batches),
        groups_per_batch(ceil_div(planes_per_batch, plan.planes)) {
    for (int a = 0; a < kAxes; ++a) {
      places *= along[a] = ceil_div(problem.mapping(a).targets(), plan.tile.length[a]);
    }
    along[kInner] = ceil_div(problem.geometry.inner, plan.tile.length[kInner]);
  }
  int64_t per_group() const { return places * along[kInner]; }
};

}  // namespace

Tiles::Tiles(const Problem& problem, const Plan& plan) : problem_(problem), plan_(plan) {
  const Geometry& g = problem.geometry;
  make_span_tables(g, problem.transposed, tables_);
  int64_t sources[kAxes], targets[kAxes];
  for (int a = 0; a < kAxes; ++a) {
    sources[a] = problem.mapping(a).sources();
    targets[a] = problem.mapping(a).targets();
  }
  source_pitches_ = dense_pitches(sources, problem.source.pixel_pitch);
  target_pitches_ = dense_pitches(targets, g.inner);
  source_end = problem.source_end();
  const bool is_only_tile = count(problem, plan) == 1;
  for (Pass& pass : passes) pass.is_only_tile = is_only_tile;
}

int64_t Tiles::count(const Problem& problem, const Plan& plan) {
  const Numbering numbering(problem, plan);
  return problem.source.batches * numbering.groups_per_batch * numbering.per_group();
}

bool Tiles::has_w_as_channels(int s) const {
  const Step& step = plan_.steps[s];
  return problem_.is_planar() && !step.reduces[kW];
}

const Tiles::Divisors& Tiles::divisors_of(int s) const {
  if (problem_.divides_sources() && s == 0) return source_divisors_;
  return s == plan_.step_count - 1 ? target_divisors_ : no_divisors_;
}

void Tiles::list_divisors(int a) {
  const SpanTable& table = tables_[a];
  const Axis& axis = table.mapping().axis;
  const Divisor divisor = problem_.divisor;
  const auto list = [&](std::vector<double>& divisors, int64_t begin, int64_t size) {
    divisors.resize(size);
    for (int64_t i = 0; i < size; ++i) {
      divisors[i] = divisor.fixed != 0
                        ? (a == kW ? divisor.fixed : 1)
                        : std::max<int64_t>(divisor.count(axis.window(begin + i)), 1);
    }
  };
  if (problem_.divides_sources()) {
    list(source_divisors_[a], table.origin(), table.extent());
  } else {
    list(target_divisors_[a], table.begin(), table.size());
  }
}

void Tiles::lay_out_passes() {
  int64_t lengths[kAxes];
  for (int a = 0; a < kAxes; ++a) lengths[a] = tables_[a].extent();
  Pitches source = source_pitches_;
  for (int s = 0; s < plan_.step_count; ++s) {
    Pass& pass = passes[s];
    for (int a = 0; a < kAxes; ++a) {
      const bool reduces = plan_.steps[s].reduces[a];
      if (reduces) lengths[a] = tables_[a].size();
      pass.length[a] = lengths[a];
      pass.table[a] = reduces ? &tables_[a] : nullptr;
      pass.divisors[a] = divisors_of(s)[a].empty() ? nullptr : divisors_of(s)[a].data();
    }
    pass.source = source;
    pass.target = target_pitches_;
    if (s < plan_.step_count - 1) {
      pass.target = dense_pitches(lengths, plan_.tile.length[kInner]);
      scratch_size[s % 2] = std::max(scratch_size[s % 2], pass.target.plane * plan_.planes);
    }
    source = pass.target;
    pass.channel_divisors = nullptr;
    if (has_w_as_channels(s)) pass.take_w_as_channels();
    if (plan_.steps[s].method != Method::Scan) pass.list_rows();
  }
}

// How often a kernel advances its lookaheads in a tile.
double Tiles::turns(int s) const {
  const Pass& pass = passes[s];
  const Method method = plan_.steps[s].method;
  const bool counts_sources = method == Method::Wide || method == Method::Blocked;
  double turns = pass.planes;
  for (int a = 0; a < kAxes; ++a) {
    const bool has_lanes = a == kW && problem_.is_planar() && !has_w_as_channels(s);
    int64_t length = pass.length[a];
    if (counts_sources && pass.table[a]) {
      turns *= length;
      length = pass.table[a]->spans()[length / 2].count;
    }
    turns *= has_lanes ? ceil_div(length, problem_.lanes) : length;
  }
  return turns * ceil_div(pass.channels, problem_.lanes);
}

Tiles::Reach Tiles::reach(bool of_sources) const {
  constexpr int64_t kMaxLeadBytes = 1 << 20;  // Further ahead, it would leave the cache again.
  const Pitches& pitch = of_sources ? source_pitches_ : target_pitches_;
  // `run` elements hold the tile, and a window spreads over `lead`.
  int64_t run = problem_.is_planar() ? 1 : passes[0].channels, lead = 0;
  const int size = problem_.element_bytes;
  // A scan fetches for itself.
  const bool is_slice = of_sources && plan_.steps[0].method != Method::Scan &&
                        (pitch.axis[kW] - problem_.geometry.inner) * size >= kLineBytes;
  const int64_t sparsity = is_slice ? pitch.axis[kW] / run : 1;
  if (is_slice) run = pitch.axis[kW];
  bool has_gaps = false;
  const auto extend = [&](int64_t count, int64_t apart) {
    if (count <= 1) return;
    has_gaps |= apart - run > run / 8;
    run = count * apart;
  };
  for (int a = kW; a >= 0; --a) {
    extend(of_sources ? tables_[a].extent() : tables_[a].size(), pitch.axis[a]);
    const int64_t rows =
        of_sources && a < kW && plan_.steps[0].reduces[a] ? tables_[a].mapping().reach(1) : 1;
    if (rows > 1) lead = rows * pitch.axis[a];
  }
  extend(passes[0].planes, pitch.plane);
  const uintptr_t first =
      of_sources ? reinterpret_cast<uintptr_t>(problem_.source.data) + source_offset * size
                 : reinterpret_cast<uintptr_t>(problem_.output) + target_offset * size;
  if (has_gaps || lead * size / sparsity > kMaxLeadBytes) return {first, 0};
  if (!is_slice) return {first + lead * size + kLeadBytes, run * size};
  return {first + (lead + lead_of(pitch.axis[kW], passes[0].channels)) * size, run * size, true};
}

void Tiles::aim() {
  const auto paced = [&](int s, uintptr_t first, double bytes) {
    return Lookahead{first, std::lround(bytes / std::max(turns(s), 1.0))};
  };
  Reach sources = reach(true);
  passes[0].slice_ahead = {};
  if (sources.is_slice) {
    const int64_t channels = passes[0].channels, size = problem_.element_bytes;
    const int64_t bytes = std::exchange(sources.bytes, 0);
    passes[0].slice_ahead = {paced(0, sources.first, bytes * ceil_div(channels, problem_.lanes)),
                             sources.first, sources.first + bytes, source_pitches_.axis[kW] * size,
                             channels * size};
  }
  // If the tile is small, later steps help to fetch the next one's sources, and so keep memory
  // busy.
  const auto weight = [&](int s) {
    const bool helps = sources.bytes <= 2 * kLeadBytes && plan_.steps[s].method != Method::Scan;
    return s == 0 ? plan_.steps[s].cost + 1 : helps ? plan_.steps[s].cost : 0;
  };
  double total = 0;
  for (int s = 0; s < plan_.step_count; ++s) total += weight(s);
  uintptr_t next = sources.first;
  for (int s = 0; s < plan_.step_count; ++s) {
    const double bytes = sources.bytes * weight(s) / total;
    passes[s].source_ahead =
        paced(s, std::exchange(next, next + static_cast<int64_t>(bytes)), bytes);
    // Scratch is in cache already, so this rests on something that is too.
    passes[s].target_ahead = {reinterpret_cast<uintptr_t>(this), 0};
  }
  if (plan_.streams) return;
  const Reach targets = reach(false);
  passes[plan_.step_count - 1].target_ahead =
      paced(plan_.step_count - 1, targets.first, targets.bytes);
}

// Returns whether the passes were laid anew.
bool Tiles::seek(int64_t place, const int64_t* along) {
  bool changed[kAxes], is_all_padding = false;
  for (int a = kW; a >= 0; place /= along[a--]) {
    const int64_t first = place % along[a] * plan_.tile.length[a];
    changed[a] = tables_[a].seek(
        first, std::min(plan_.tile.length[a], problem_.mapping(a).targets() - first));
    is_all_padding |= tables_[a].extent() == 0;
  }
  bool any_changed = false;
  for (int a = 0; a < kAxes; ++a) {
    // Otherwise the passes would still go through the other axes' sources.
    if (is_all_padding && !problem_.geometry.passes_through(a)) tables_[a].clear();
    if (!changed[a] && !is_all_padding) continue;
    if (problem_.divides) list_divisors(a);
    any_changed = true;
  }
  if (any_changed) lay_out_passes();
  return any_changed;
}

void Tiles::for_each(int64_t begin, int64_t end, c10::function_ref<void(bool)> visit) {
  const Numbering n(problem_, plan_);
  const int64_t first_group = begin / n.per_group(), last_group = (end - 1) / n.per_group();
  // A planar tile's layout costs as much as a few of its rows, so each is used for all planes in
  // turn. For other tiles, the order of memory matters more.
  if (!problem_.is_planar() && n.places > 1 && first_group < last_group) {
    for (int64_t group = first_group; group <= last_group; ++group) {
      for_each(std::max(begin, group * n.per_group()), std::min(end, (group + 1) * n.per_group()),
               visit);
    }
    return;
  }
  const bool is_one_group = first_group == last_group;
  const int64_t last_place =
      is_one_group ? (end - 1) % n.per_group() / n.along[kInner] : n.places - 1;
  for (int64_t place = is_one_group ? begin % n.per_group() / n.along[kInner] : 0;
       place <= last_place; ++place) {
    bool is_placed = false, changed = false;
    for (int64_t group = first_group; group <= last_group; ++group) {
      const int64_t first_tile = group * n.per_group() + place * n.along[kInner];
      for (int64_t block = std::max<int64_t>(begin - first_tile, 0);
           block < std::min(n.along[kInner], end - first_tile); ++block) {
        if (!std::exchange(is_placed, true)) changed = seek(place, n.along);
        const int64_t batch = group / n.groups_per_batch;
        const int64_t plane = group % n.groups_per_batch * plan_.planes;
        const int64_t channel = block * plan_.tile.length[kInner];
        source_offset =
            batch * problem_.source.batch_pitch + plane * source_pitches_.plane + channel;
        target_offset = (batch * n.planes_per_batch + plane) * target_pitches_.plane + channel;
        first_index = 0;
        for (int a = 0; a < kAxes; ++a) {
          source_offset += tables_[a].origin() * source_pitches_.axis[a];
          target_offset += tables_[a].begin() * target_pitches_.axis[a];
          first_index += tables_[a].tap_origin();
        }
        for (int s = 0; s < plan_.step_count; ++s) {
          passes[s].planes = std::min(plan_.planes, n.planes_per_batch - plane);
          if (has_w_as_channels(s)) continue;
          passes[s].channels =
              std::min(plan_.tile.length[kInner], problem_.geometry.inner - channel);
        }
        visit(std::exchange(changed, false));
      }
    }
  }
}

}  // namespace torchpool::cpu
