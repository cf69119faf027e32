#include "cpu/tile.h"

#include <algorithm>
#include <cmath>

#include "cpu/types.h"

namespace torchpool::cpu {
namespace {

constexpr int kW = kAxes - 1;
constexpr int kInner = kAxes;

Pitches dense_pitches(const int64_t (&lengths)[kAxes], int64_t pixel) {
  const int64_t row = lengths[2] * pixel, slab = lengths[1] * row;
  return {lengths[0] * slab, {slab, row, pixel}};
}

// Tiles are numbered by group of planes, then by place in the volume, then by channels.
struct Numbering {
  int64_t planes_per_batch, groups_per_batch, along[kAxes + 1], places = 1;

  Numbering(const Problem& problem, const Plan& plan, const Source& source)
      : planes_per_batch(problem.geometry.outer / source.batches),
        groups_per_batch(ceil_div(planes_per_batch, plan.planes)) {
    for (int a = 0; a < kAxes; ++a) {
      places *= along[a] = ceil_div(problem.mapping(a).targets(), plan.tile.length[a]);
    }
    along[kInner] = ceil_div(problem.geometry.inner, plan.tile.length[kInner]);
  }
  int64_t per_group() const { return places * along[kInner]; }
};

}  // namespace

Tiles::Tiles(const Problem& problem, const Plan& plan, const Source& source, const Divisor* divisor)
    : problem_(problem), plan_(plan), source_(source), divisor_(divisor) {
  const Geometry& g = problem.geometry;
  make_span_tables(g, problem.transposed, tables_);
  int64_t sources[kAxes], targets[kAxes];
  for (int a = 0; a < kAxes; ++a) {
    sources[a] = problem.mapping(a).sources();
    targets[a] = problem.mapping(a).targets();
  }
  source_pitches_ = dense_pitches(sources, source.pixel_pitch);
  target_pitches_ = dense_pitches(targets, g.inner);
  source_end = (source.batches - 1) * source.batch_pitch +
               g.outer / source.batches * source_pitches_.plane - source.pixel_pitch + g.inner;
}

int64_t Tiles::count(const Problem& problem, const Plan& plan, const Source& source) {
  const Numbering numbering(problem, plan, source);
  return source.batches * numbering.groups_per_batch * numbering.per_group();
}

bool Tiles::has_w_as_channels(int s) const {
  const Step& step = plan_.steps[s];
  return problem_.is_planar() && !step.reduces[kW] && step.method != Method::Direct;
}

const Tiles::Divisors& Tiles::divisors_of(int s) const {
  if (problem_.divides_sources && s == 0) return source_divisors_;
  return s == plan_.step_count - 1 ? target_divisors_ : no_divisors_;
}

void Tiles::list_divisors(int a) {
  const SpanTable& table = tables_[a];
  const Axis& axis = table.mapping().axis;
  const auto list = [&](std::vector<double>& divisors, int64_t begin, int64_t size) {
    divisors.resize(size);
    for (int64_t i = 0; i < size; ++i) {
      // Transposed, divisors are only listed by target if all windows have the same.
      const int64_t window = begin < 0 ? 0 : begin + i;
      divisors[i] = divisor_->fixed != 0
                        ? (a == kW ? divisor_->fixed : 1)
                        : std::max<int64_t>(divisor_->count(axis.window(window)), 1);
    }
  };
  if (problem_.divides_sources) {
    list(source_divisors_[a], table.origin(), table.extent());
  } else {
    list(target_divisors_[a], problem_.transposed ? -1 : table.begin(), table.size());
  }
}

void Tiles::lay_out_passes() {
  int64_t lengths[kAxes];
  for (int a = 0; a < kAxes; ++a) lengths[a] = tables_[a].extent();
  for (int s = 0; s < plan_.step_count; ++s) {
    Pass& pass = passes[s];
    for (int a = 0; a < kAxes; ++a) {
      const bool reduces = plan_.steps[s].reduces[a];
      if (reduces) lengths[a] = tables_[a].size();
      pass.length[a] = lengths[a];
      pass.table[a] = reduces ? &tables_[a] : nullptr;
      pass.divisors[a] = divisors_of(s)[a].empty() ? nullptr : divisors_of(s)[a].data();
    }
    pass.source = s == 0 ? source_pitches_ : passes[s - 1].target;
    pass.target = target_pitches_;
    if (s < plan_.step_count - 1) {
      pass.target = dense_pitches(lengths, plan_.tile.length[kInner]);
      scratch_size[s % 2] = std::max(scratch_size[s % 2], pass.target.plane * plan_.planes);
    }
    pass.channel_divisors = nullptr;
    if (has_w_as_channels(s)) {
      pass.channels = std::exchange(pass.length[kW], 1);
      pass.divisors[kW] = nullptr;
    }
    if (plan_.steps[s].method != Method::Scan) pass.list_rows();
  }
}

// How often a kernel advances its lookaheads in a tile.
double Tiles::turns(const Pass& pass, Method method) const {
  const bool counts_sources = method == Method::Wide || method == Method::Blocked;
  double turns = pass.planes;
  for (int a = 0; a < kAxes; ++a) {
    const bool has_lanes = a == kW && problem_.is_planar();
    int64_t length = pass.length[a];
    if (counts_sources && pass.table[a]) {
      turns *= length;
      length = pass.table[a]->spans()[length / 2].count;
    }
    turns *= has_lanes ? ceil_div(length, problem_.lanes) : length;
  }
  return turns * ceil_div(pass.channels, problem_.lanes);
}

void Tiles::aim(const void* output, int element_size) {
  constexpr int64_t kMaxLeadBytes = 1 << 20;  // Further ahead, it would leave the cache again.
  const int last = plan_.step_count - 1;
  const auto through = [&](const void* data, int64_t offset, const Pitches& pitch, bool is_source) {
    const int s = is_source ? 0 : last;
    const Pass& pass = passes[s];
    // `run` elements hold the tile, and a window spreads over `lead`.
    int64_t run = problem_.is_planar() ? 1 : pass.channels, lead = 0;
    bool has_gaps = false;
    const auto extend = [&](int64_t count, int64_t apart) {
      if (count <= 1) return;
      has_gaps |= apart - run > run / 8;
      run = count * apart;
    };
    for (int a = kW; a >= 0; --a) {
      extend(is_source ? tables_[a].extent() : tables_[a].size(), pitch.axis[a]);
      const int64_t rows = is_source && a < kW && pass.table[a] ? tables_[a].mapping().reach(1) : 1;
      if (rows > 1) lead = rows * pitch.axis[a];
    }
    extend(pass.planes, pitch.plane);
    const uintptr_t first = reinterpret_cast<uintptr_t>(data) + offset * element_size;
    if (has_gaps || lead * element_size > kMaxLeadBytes) return Lookahead{first, 0};
    const double step = run * element_size / std::max(turns(pass, plan_.steps[s].method), 1.0);
    return Lookahead{first + lead * element_size + kLeadBytes, std::lround(step)};
  };
  // Scratch is in cache already, so those rest on something that is too.
  const Lookahead idle{reinterpret_cast<uintptr_t>(this), 0};
  for (int s = 0; s <= last; ++s) passes[s].source_ahead = passes[s].target_ahead = idle;
  passes[0].source_ahead = through(source_.data, source_offset, source_pitches_, true);
  passes[last].target_ahead = through(output, target_offset, target_pitches_, false);
}

void Tiles::for_each(int64_t begin, int64_t end, c10::function_ref<void(bool)> visit) {
  const Numbering n(problem_, plan_, source_);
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
        if (!std::exchange(is_placed, true)) {
          for (int64_t a = kW, rest = place; a >= 0; rest /= n.along[a--]) {
            const int64_t first = rest % n.along[a] * plan_.tile.length[a];
            const int64_t left = problem_.mapping(a).targets() - first;
            if (!tables_[a].seek(first, std::min(plan_.tile.length[a], left))) continue;
            if (divisor_ != nullptr) list_divisors(a);
            changed = true;
          }
          if (changed) lay_out_passes();
        }
        const int64_t batch = group / n.groups_per_batch;
        const int64_t plane = group % n.groups_per_batch * plan_.planes;
        const int64_t channel = block * plan_.tile.length[kInner];
        source_offset = batch * source_.batch_pitch + plane * source_pitches_.plane + channel;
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
