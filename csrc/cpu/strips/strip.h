// A strip is one vector of cells, followed down the rows of a band. What its lanes need to know of
// the row's ends stays the same all the way.
#pragma once

#include <vector>

#include "cpu/operands.h"
#include "cpu/simd.h"

namespace torchpool::cpu {

// A window that is the same along H and W. Along D it has kDepth taps, and does not overlap.
template <int kKernelOf, int kStrideOf, int kPaddingOf, int kDepthOf = 1>
struct Square {
  static constexpr int kKernel = kKernelOf, kStride = kStrideOf, kPadding = kPaddingOf,
                       kDepth = kDepthOf;
  using Flat = Square<kKernel, kStride, kPadding>;

  // A tap of window i is in cell i + shift(tap), at place phase(tap). Shifts are -1, 0 or 1.
  static constexpr int phase(int tap) { return (tap - kPadding + kStride) % kStride; }
  static constexpr int shift(int tap) { return (tap - kPadding - phase(tap)) / kStride; }

  // Every window must have a cell, so tap kPadding is always real.
  static bool describes(const Geometry& g) {
    const auto fits = [](const Axis& axis) {
      return !axis.adaptive && axis.kernel == kKernel && axis.stride == kStride &&
             axis.pad_before == kPadding && axis.dilation == 1 &&
             (axis.output - 1) * kStride < axis.input;
    };
    const Axis& d = g.axes[0];
    return fits(g.axes[1]) && fits(g.axes[kW]) &&
           (kDepth == 1 ? d.is_identity() : fits(d) && d.input == d.output * kDepth);
  }
};

// One axis's share of a window's divisor. H takes all of a fixed one.
inline int64_t divisor_share(const Operands& operands, int a, int64_t window) {
  const Axis* const axes = operands.geometry.axes;
  if (operands.divisor.fixed != 0) return a == kW ? 1 : operands.divisor.fixed;
  const int64_t count = operands.divisor.count(axes[a].window(window));
  return std::max<int64_t>(count, 1) * (a == kW ? 1 : axes[0].kernel);
}

// `count` neighbouring strips that are alike.
template <class R>
struct Strips {
  using Bits = typename R::Bits;

  int64_t first, count;  // From this cell on.
  // Forward, whether each tap is real. Transposed, whether there is a window at each 1 + shift.
  Bits is_real[3];
  // W's share of the divisor: forward that of the window, at [0], and transposed its reciprocal.
  typename R::State scale[3];

  Strips(const Operands& operands, int64_t first, int64_t count) : first(first), count(count) {
    const Axis& w = operands.geometry.axes[kW];
    const bool transposed = operands.transposed;
    for (int j = 0; j < 3; ++j) {
      for (int i = 0; i < R::kLanes; ++i) {
        const int64_t source = transposed ? first + i + 1 - j : w.start(first + i) + j;
        is_real[j][i] = -(source >= 0 && source < w.sources(transposed));
      }
      if constexpr (R::kDivides) {
        if (j > 0 && !transposed) continue;
        typename R::Stored shares[R::kLanes];
        for (int i = 0; i < R::kLanes; ++i) {
          shares[i] = divisor_share(operands, kW, first + i + (transposed ? 1 - j : 0));
        }
        const auto* const elements = reinterpret_cast<const typename R::Element*>(shares);
        const auto share = R::term({load<typename R::V>(elements), Bits{}}, Bits{});
        scale[j] = share.map([=](auto v, auto) { return transposed ? 1 / v : v; }, share);
      }
    }
  }
};

// The last strip comes first, because it writes over the start of the next row.
template <class R>
std::vector<Strips<R>> list_strips(const Operands& operands) {
  constexpr int kLanes = R::kLanes;
  const Axis& w = operands.geometry.axes[kW];
  const int64_t cells = operands.transposed ? ceil_div(w.input, w.stride) : w.output;
  const int64_t last = (cells - 1) / kLanes * kLanes;
  std::vector<Strips<R>> list{{operands, last, 1}};
  for (int64_t x = 0; x < last; x += list.back().count * kLanes) {
    // Only the first and last windows meet an end, and only their neighbours share cells with them.
    const int64_t clear = x == 0 ? 0 : (std::min(w.output - 2, last) - x) / kLanes;
    list.emplace_back(operands, x, std::max<int64_t>(clear, 1));
  }
  return list;
}

}  // namespace torchpool::cpu
