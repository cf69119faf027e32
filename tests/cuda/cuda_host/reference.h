// The elements of every window, by definition. It reads an axis's sizes and none of its rules.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/kernels.h"
#include "core/padding.h"

namespace harness {

struct Element {
  int64_t index;            // Within the volume, or the axis.
  int64_t kernel_position;  // Row-major.
};

struct WindowElements {
  std::vector<Element> real = {{0, 0}};  // In row-major order.
  int64_t with_padding = 1;
};

inline WindowElements window_elements(const torchpool::Axis& axis, int64_t i) {
  WindowElements window{{}, 0};
  if (axis.adaptive) {
    // x is in bin i if [x, x + 1) / input overlaps [i, i + 1) / output.
    for (int64_t x = 0; x < axis.input; ++x) {
      if ((x + 1) * axis.output > i * axis.input && x * axis.output < (i + 1) * axis.input) {
        window.real.push_back({x, 0});
      }
    }
    window.with_padding = window.real.size();
    return window;
  }
  const int64_t start = i * axis.stride - axis.pad_before;
  const int64_t last = std::min(start + (axis.kernel - 1) * axis.dilation, axis.input - 1);
  for (int64_t x = std::max<int64_t>(start, 0); x <= last; ++x) {
    if ((x - start) % axis.dilation == 0) window.real.push_back({x, (x - start) / axis.dilation});
  }
  window.with_padding =
      std::min(axis.kernel, (axis.input + axis.pad_after - 1 - start) / axis.dilation + 1);
  return window;
}

// The flat position that `x` stands for in this row, or -1 for a zero. So is all of row -1.
inline int64_t padding_source(torchpool::PaddingMode mode, int64_t row, int64_t x, int64_t length) {
  using torchpool::PaddingMode;
  while (x < 0 || x >= length) {
    if (mode == PaddingMode::Zeros) return -1;
    if (mode == PaddingMode::Circular) x += x < 0 ? length : -length;
    if (mode == PaddingMode::Symmetric) x = x < 0 ? -1 - x : 2 * length - 1 - x;
    if (mode == PaddingMode::Reflect) x = x < 0 ? -x : 2 * length - 2 - x;
    if (mode == PaddingMode::Replicate || length == 1) x = std::clamp<int64_t>(x, 0, length - 1);
  }
  return row < 0 ? -1 : row * length + x;
}

// Weights that are exact in any type, of which some are 0.
class DrawnWeights : public torchpool::Weights {
 public:
  template <class Below>
  DrawnWeights(const torchpool::Geometry& g, const Below& below) {
    scale = (1 + below(3)) / 2.0;
    for (int a = 0; a < torchpool::kAxes; ++a) {
      const int64_t kernel = g.axes[a].kernel;
      for (int64_t j = 0; j < kernel; ++j) {
        lists_[a].push_back(kernel == 1 ? 1 : std::ldexp(below(4), -1 - std::ilogb(kernel)));
      }
      axes[a] = lists_[a].data();
    }
  }

  double of(const Element& element) const {
    double weight = scale;
    int64_t rest = element.kernel_position;
    for (int a = torchpool::kW; a >= 0; rest /= lists_[a--].size()) {
      weight *= lists_[a][rest % lists_[a].size()];
    }
    return weight;
  }

 private:
  std::vector<double> lists_[torchpool::kAxes];
};

// The windows of one volume, in row-major order.
inline std::vector<WindowElements> all_windows(const torchpool::Geometry& g) {
  std::vector<WindowElements> windows(1);
  for (const torchpool::Axis& axis : g.axes) {
    std::vector<WindowElements> longer;
    for (const WindowElements& outer : windows) {
      for (int64_t i = 0; i < axis.output; ++i) {
        const WindowElements inner = window_elements(axis, i);
        longer.push_back({{}, outer.with_padding * inner.with_padding});
        for (const Element& a : outer.real) {
          for (const Element& b : inner.real) {
            longer.back().real.push_back({a.index * axis.input + b.index,
                                          a.kernel_position * axis.kernel + b.kernel_position});
          }
        }
      }
    }
    windows = std::move(longer);
  }
  return windows;
}

}  // namespace harness
