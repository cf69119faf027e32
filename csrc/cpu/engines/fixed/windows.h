// The windows that have kernels of their own: the few that most models use.
#pragma once

#include "cpu/problem.h"

namespace torchpool::cpu {

constexpr int kMaxFixedKernel = 3;

// The same along H and W. Along D it has `depth` taps, and does not overlap.
struct FixedWindow {
  int kernel, stride, padding, depth = 1;

  // Every window must have a cell, so tap `padding` is always real.
  bool describes(const Geometry& g) const {
    const auto fits = [this](const Axis& axis) {
      return !axis.adaptive && axis.kernel == kernel && axis.stride == stride &&
             axis.pad_before == padding && axis.dilation == 1 &&
             (axis.output - 1) * stride < axis.input;
    };
    const Axis& d = g.axes[0];
    return fits(g.axes[1]) && fits(g.axes[kW]) &&
           (depth == 1 ? d.is_identity() : fits(d) && d.input == d.output * depth);
  }
};

constexpr FixedWindow kFixedWindows[] = {{2, 2, 0}, {2, 2, 0, 2}, {3, 2, 0}, {3, 2, 1}, {3, 1, 1}};
constexpr int kFixedWindowCount = sizeof(kFixedWindows) / sizeof(FixedWindow);

}  // namespace torchpool::cpu
