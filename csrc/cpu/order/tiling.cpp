#include "cpu/order/tiling.h"

namespace torchpool::cpu::order {
namespace {

// Some positions of one axis: those of one phase.
struct Stretch {
  int64_t first, count, staged;
};

struct Stretches {
  std::vector<Stretch> list;
  int64_t step, staged_step;
};

// Calls f for each stretch of `run.axis`, at every position of the other axes from kAxis on.
template <int kAxis = 0>
void for_each_run(const Stretches (&axes)[kGridAxes], Run& run, int64_t staged,
                  Callback<const Run&> f) {
  if constexpr (kAxis == kGridAxes) {
    for (const Stretch& stretch : axes[run.axis].list) {
      run.first[run.axis] = stretch.first, run.count = stretch.count;
      run.staged = staged + stretch.staged;
      f(run);
    }
  } else if (kAxis == run.axis) {
    for_each_run<kAxis + 1>(axes, run, staged, f);
  } else {
    for (const Stretch& stretch : axes[kAxis].list) {
      for (int64_t i = 0; i < stretch.count; ++i) {
        run.first[kAxis] = stretch.first + i * axes[kAxis].step;
        for_each_run<kAxis + 1>(axes, run, staged + stretch.staged + i * axes[kAxis].staged_step,
                                f);
      }
    }
  }
}

void for_each_run(const Stretches (&axes)[kGridAxes], int along, Callback<const Run&> f) {
  Run run{{}, along, 0, axes[along].step, 0, axes[along].staged_step};
  for_each_run(axes, run, 0, f);
}

// How many of 0, step, 2 * step, ... lie below `end`.
int64_t steps_below(int64_t end, int64_t step) {
  return end <= 0 ? 0 : (end - 1) / step + 1;
}

Point along(int a, int64_t position) {
  Point point{};
  point[a] = position;
  return point;
}

}  // namespace

Tiling::Tiling(const GridWindow& window, int64_t inner, const Point& group, bool slides,
               int64_t budget, int64_t row, int64_t slack)
    : window(window), inner(inner), channels(slides ? 1 : inner), group(group) {
  const auto whole_groups = [&](int a, int64_t n) { return ceil_div(n, group[a]) * group[a]; };
  for (int a = 0; a < kGridAxes; ++a) {
    period[a] = slides ? 1 : group[a] * window.stride[a];
    results[a] = whole_groups(a, ceil_div(window.axes[a].output, window.spacing[a]));
  }
  if (slides) results[0] = 1;
  // Halves whatever then costs the least: in taps that are staged twice, and in short runs.
  while (true) {
    const Point hull = window.hull(results);
    double size = channels;
    for (int a = 0; a < kGridAxes; ++a)
      size *= period[a] * (cells[a] = ceil_div(hull[a], period[a]));
    if (size <= budget) break;
    int cheapest = -1;
    double least = channels > 1 ? 1.0 * row / channels : 1e30;
    for (int a = 0; a < kGridAxes; ++a) {
      const double extra = window.kernel[a] - window.stride[a] +
                           (a == kColumnAxis ? 1.0 * row * period[a] / channels : 0);
      const double cost = extra / (results[a] * window.stride[a]);
      if (results[a] > group[a] && cost < least) cheapest = a, least = cost;
    }
    if (cheapest >= 0) {
      results[cheapest] = whole_groups(cheapest, ceil_div(results[cheapest], 2));
    } else if (channels > 1) {
      channels = ceil_div(channels, 2);
    } else {
      break;
    }
  }
  for (int64_t a = kGridAxes, input = inner, output = inner; a-- > 0;) {
    input_pitch[a] = input, input *= window.axes[a].input;
    output_pitch[a] = output, output *= window.axes[a].output;
  }
  phase_size = channels;
  for (int a = kGridAxes; a-- > 0; phase_size *= cells[a]) cell_pitch[a] = phase_size;
  // An odd number of lines keeps the
  // phases out of each other's places in the cache.
  phase_size = (ceil_div(phase_size + slack, slack / 2) | 1) * (slack / 2);
}

int64_t Tiling::tiles_along(int a) const {
  return window.spacing[a] *
         ceil_div(ceil_div(window.axes[a].output, window.spacing[a]), results[a]);
}

int64_t Tiling::tile_count() const {
  return tiles_along(0) * tiles_along(1) * tiles_along(2) * tiles_along(3) *
         ceil_div(inner, channels);
}

Tile Tiling::tile(int64_t index) const {
  Tile tile;
  tile.first_channel = index % ceil_div(inner, channels) * channels;
  tile.channels = std::min(channels, inner - tile.first_channel);
  index /= ceil_div(inner, channels);
  for (int a = kGridAxes; a-- > 0; index /= tiles_along(a)) {
    const int64_t i = index % tiles_along(a), spacing = window.spacing[a];
    tile.first[a] = i % spacing + i / spacing * results[a] * spacing;
    tile.count[a] =
        std::min(results[a], steps_below(window.axes[a].output - tile.first[a], spacing));
  }
  return tile;
}

bool Tiling::has_padding(const Tile& tile) const {
  for (int a = 0; a < kGridAxes; ++a) {
    const Axis& axis = window.axes[a];
    const int64_t last = tile.first[a] + (tile.count[a] - 1) * window.spacing[a];
    if (axis.start(tile.first[a]) < 0 || axis.start(last) + axis.span() > axis.input) return true;
  }
  return false;
}

int64_t Tiling::offset(const Point& position) const {
  Point phase, cell;
  for (int a = 0; a < kGridAxes; ++a) {
    phase[a] = position[a] % period[a], cell[a] = position[a] / period[a];
  }
  return flat_index(phase, period) * phase_size + flat_index(cell, cells) * channels;
}

OffsetList Tiling::hull_offsets() const {
  OffsetList offsets;
  for_each_point(window.hull(group), [&](const Point& p) { offsets.push_back(offset(p)); });
  return offsets;
}

OffsetList Tiling::tap_offsets() const {
  const Point hull = window.hull(group);
  const OffsetList points = hull_offsets();
  OffsetList offsets;
  for_each_point(group, [&](Point member) {
    for (int a = 0; a < kGridAxes; ++a) member[a] *= window.stride[a];
    const int32_t* const first = points.data() + flat_index(member, hull);
    window.for_each_tap([&](const Point& tap) { offsets.push_back(first[flat_index(tap, hull)]); });
  });
  return offsets;
}

void Tiling::for_each_cells(const Tile& tile, int64_t width, Callback<int64_t, int64_t> f) const {
  Point rows;
  for (int a = 0; a < kGridAxes; ++a) rows[a] = ceil_div(tile.count[a], group[a]);
  const int64_t length = (rows[kColumnAxis] - 1) * channels + tile.channels;
  rows[kColumnAxis] = 1;
  int64_t begin = 0, end = 0;
  for_each_point(rows, [&](const Point& row) {
    const int64_t first = flat_index(row, cells) * channels;
    if (first > end) f(begin, end), begin = end = first;
    while (end < first + length) end += width;
  });
  f(begin, end);
}

// Runs along W are preferred, since they may be dense.
int Tiling::run_axis() const {
  Point lengths = cells;
  lengths[kColumnAxis] = cells[kColumnAxis] < 4 ? 0 : 8 * cells[kColumnAxis];
  return std::max_element(lengths.begin(), lengths.end()) - lengths.begin();
}

void Tiling::for_each_input_run(const Tile& tile, Callback<const Run&> f) const {
  const Point hull = window.hull(tile.count);
  Stretches axes[kGridAxes];
  for (int a = 0; a < kGridAxes; ++a) {
    const Axis& axis = window.axes[a];
    const int64_t stride = window.stride[a], cycle = std::max(period[a], stride);
    const int64_t step = axes[a].step = cycle / stride * window.spacing[a] * axis.stride;
    axes[a].staged_step = cycle / period[a] * cell_pitch[a];
    for (int64_t p = 0; p < std::min(cycle, hull[a]); ++p) {
      const int64_t x =
          axis.start(tile.first[a] + p / stride * window.spacing[a]) + p % stride * axis.dilation;
      const int64_t begin = steps_below(-x, step);
      const int64_t end =
          std::min(steps_below(hull[a] - p, cycle), steps_below(axis.input - x, step));
      if (begin >= end) continue;
      axes[a].list.push_back({x + begin * step, end - begin, offset(along(a, p + begin * cycle))});
    }
  }
  for_each_run(axes, run_axis(), f);
}

void Tiling::for_each_result_run(const Tile& tile, Callback<const Run&> f) const {
  Stretches axes[kGridAxes];
  for (int a = 0; a < kGridAxes; ++a) {
    axes[a].step = group[a] * window.spacing[a], axes[a].staged_step = cell_pitch[a];
    for (int64_t p = 0; p < std::min(group[a], tile.count[a]); ++p) {
      axes[a].list.push_back({tile.first[a] + p * window.spacing[a],
                              steps_below(tile.count[a] - p, group[a]),
                              flat_index(along(a, p), group) * phase_size});
    }
  }
  for_each_run(axes, run_axis(), f);
}

}  // namespace torchpool::cpu::order
