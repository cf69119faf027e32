// What a kernel knows of a problem: plain sizes, with no trace of rank or layout.
#pragma once

#include <cstdint>

#include "core/window.h"

namespace torchpool {

constexpr int kAxes = 3;
constexpr int kW = kAxes - 1;

// A tap records which element won a window. It has one of two forms:
//  - uint8, the row-major position within the kernel, or kNoTap if the window has no real element;
//  - int64, the flat index within one D x H x W input volume, or kNoIndex.
// The first serves only sliding windows of up to kMaxByteTaps taps, and the second any window.
constexpr int kMaxByteTaps = 255;
constexpr uint8_t kNoTap = 255;
constexpr int64_t kNoIndex = -1;

// Every tensor is outer x D x H x W x inner in memory. Channels-first has inner = 1, channels-last
// has inner = C, and the leading axes of 1d and 2d problems have length 1.
struct Geometry {
  int64_t outer = 1;
  Axis axes[kAxes];
  int64_t inner = 1;
  bool index_taps = false;  // Taps are int64 indices.

  int64_t input_volume() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t output_volume() const { return axes[0].output * axes[1].output * axes[2].output; }

  // Padding included. For adaptive windows it is a bound.
  double kernel_volume() const { return 1.0 * axes[0].kernel * axes[1].kernel * axes[2].kernel; }

  bool is_global() const { return axes[0].is_whole() && axes[1].is_whole() && axes[2].is_whole(); }

  // Whether an axis has no say in any value or tap.
  bool passes_through(int a) const {
    return axes[a].is_identity() && (axes[a].input == 1 || !index_taps);
  }
};

// What an average divides by.
struct Divisor {
  int64_t fixed = 0;  // Replaces the count unless 0.
  bool count_padding = false;

  // One axis's share of the count.
  template <class Int>
  TORCHPOOL_HOST_DEVICE Int count(const Window<Int>& window) const {
    return count_padding ? window.padded_count : window.count;
  }
};

// The same problem, on the same memory and with the same taps, in as few axes as possible.
// Unused axes come first. `pixels_are_dense` is false if there are gaps between runs of `inner`.
inline Geometry simplified(Geometry g, bool pixels_are_dense = true) {
  Axis* const axes = g.axes;
  const auto drop = [axes](int a) {
    for (; a > 0; --a) axes[a] = axes[a - 1];
    axes[0] = Axis{};
  };
  for (int i = 1; i < kAxes && g.passes_through(2) && (pixels_are_dense || axes[2].input == 1);
       ++i) {
    g.inner *= axes[2].input;
    drop(2);
  }
  for (int a = 0; a < kAxes - 1 && g.passes_through(a); ++a) {
    g.outer *= axes[a].input;
    axes[a] = Axis{};
  }
  for (int a = 1; a < kAxes; ++a) {
    if (axes[a - 1].is_whole() && axes[a].is_whole()) {
      const int64_t length = axes[a - 1].input * axes[a].input;
      axes[a] = adaptive_axis(length, 1);
      drop(a - 1);
    }
  }
  return g;
}

// Unpooling moves outer x pooled x inner values into outer x unpooled x inner, by flat index.
struct UnpoolGeometry {
  int64_t outer;
  int64_t pooled;
  int64_t unpooled;
  int64_t inner;
};

// A dense tensor to dilate, in memory order. Dimensions of length 1 are left out (but rank >= 1)
// and neighbours with step 1 are merged, so no tensor can have more than kMaxRank.
struct DilateGeometry {
  static constexpr int kMaxRank = 64;
  int rank = 0;
  int64_t input[kMaxRank];
  int64_t step[kMaxRank];

  TORCHPOOL_HOST_DEVICE int64_t output(int d) const { return (input[d] - 1) * step[d] + 1; }
};

// The same divisor, as a fixed one if all windows agree on it.
inline Divisor fixed_if_uniform(const Geometry& g, Divisor divisor) {
  if (divisor.fixed != 0) return divisor;
  int64_t taps = 1;
  for (const Axis& axis : g.axes) {
    // Only padding and overhang shorten a window, so the two ends speak for all.
    if (axis.adaptive || divisor.count(axis.window(0)) != axis.kernel ||
        divisor.count(axis.window(axis.output - 1)) != axis.kernel) {
      return divisor;
    }
    taps *= axis.kernel;
  }
  return {taps};
}

}  // namespace torchpool
