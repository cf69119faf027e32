// The taps of a sliding window, on a grid from which dilation and skipped elements are gone.
#pragma once

#include <array>

#include "core/kernels.h"

namespace torchpool::cpu::order {

// The planes, then D, H and W. The planes are an axis whose kernel is 1.
constexpr int kGridAxes = 1 + kAxes;
constexpr int kRowAxis = kGridAxes - 2, kColumnAxis = kGridAxes - 1;
using Point = std::array<int64_t, kGridAxes>;

inline int64_t volume_of(const Point& lengths) {
  return lengths[0] * lengths[1] * lengths[2] * lengths[3];
}

// Calls f(point) for each point of a box, in row-major order.
template <class F>
void for_each_point(const Point& lengths, const F& f) {
  for (Point p{}; p[0] < lengths[0]; ++p[0]) {
    for (p[1] = 0; p[1] < lengths[1]; ++p[1]) {
      for (p[2] = 0; p[2] < lengths[2]; ++p[2]) {
        for (p[3] = 0; p[3] < lengths[3]; ++p[3]) f(p);
      }
    }
  }
}

inline int64_t flat_index(const Point& p, const Point& lengths) {
  return ((p[0] * lengths[1] + p[1]) * lengths[2] + p[2]) * lengths[3] + p[3];
}

// With dilation, only every `spacing`-th window shares taps with a given one. Such windows form a
// class, and on its grid each has adjacent taps and lies `stride` after the one before.
struct GridWindow {
  GridWindow(const Geometry& g, Footprint footprint)
      : axes{sliding_axis(g.outer, g.outer, 1, 1, 1, 0, 0), g.axes[0], g.axes[1], g.axes[2]},
        footprint(footprint) {
    for (int a = 0; a < kGridAxes; ++a) {
      kernel[a] = axes[a].kernel;
      const bool overlaps =
          axes[a].cover_tap_step < kernel[a] && axes[a].cover_step < axes[a].output;
      spacing[a] = overlaps ? axes[a].cover_step : 1;
      stride[a] = overlaps ? axes[a].cover_tap_step : kernel[a];
    }
  }

  bool has(const Point& tap) const { return footprint.has(flat_index(tap, kernel)); }

  template <class F>
  void for_each_tap(const F& f) const {
    for_each_point(kernel, [&](const Point& tap) {
      if (has(tap)) f(tap);
    });
  }

  int64_t tap_count() const {
    const int64_t volume = volume_of(kernel);
    return volume -
           (footprint.bytes ? std::count(footprint.bytes, footprint.bytes + volume, 0) : 0);
  }

  // Whether the next window along an axis (direction 1), or the one before (-1), lacks this tap.
  bool is_unshared(Point tap, int a, int direction) const {
    tap[a] -= direction * stride[a];
    return tap[a] < 0 || tap[a] >= kernel[a] || !has(tap);
  }

  // The lengths that this many windows cover.
  Point hull(Point windows) const {
    for (int a = 0; a < kGridAxes; ++a) windows[a] = (windows[a] - 1) * stride[a] + kernel[a];
    return windows;
  }

  Axis axes[kGridAxes];
  Footprint footprint;
  Point kernel, spacing, stride;
};

}  // namespace torchpool::cpu::order
