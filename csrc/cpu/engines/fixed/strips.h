// A strip is one vector of cells, followed down the rows of a band. What its lanes need to know of
// the row's ends stays the same all the way.
#pragma once

#include <vector>

#include "cpu/engines/fixed/windows.h"
#include "cpu/simd/memory.h"

namespace torchpool::cpu {

// A FixedWindow, known when compiled.
template <int kKernelOf, int kStrideOf, int kPaddingOf, int kDepthOf>
struct Square {
  static constexpr int kKernel = kKernelOf, kStride = kStrideOf, kPadding = kPaddingOf,
                       kDepth = kDepthOf;

  // A tap of window i is in cell i + shift(tap), at place phase(tap).
  static constexpr int phase(int tap) { return (tap - kPadding + kStride) % kStride; }
  static constexpr int shift(int tap) { return (tap - kPadding - phase(tap)) / kStride; }

  static_assert(kKernel <= kMaxFixedKernel && kStride <= 2 && kStride <= kKernel && kPadding <= 1 &&
                    shift(kKernel - 1) <= 1 && (kDepth == 1 || kKernel == kStride),
                "the kernels reach only one cell to either side of a window's own");
};

// One axis's share of a window's divisor, or transposed its reciprocal. H takes all of a fixed one.
inline float divisor_share(const Problem& problem, int a, int64_t window) {
  const Axis* const axes = problem.geometry.axes;
  float share = a == kW ? 1 : problem.divisor.fixed;
  if (problem.divisor.fixed == 0) {
    share = std::max<int64_t>(problem.divisor.count(axes[a].window(window)), 1) *
            (a == kW ? 1 : axes[0].kernel);
  }
  return problem.transposed ? 1 / share : share;
}

// `count` neighbouring strips that are alike.
template <class R>
struct Strips {
  using Bits = typename R::Bits;

  int64_t first, count;  // From this cell on.
  // Forward, whether each tap is real. Transposed, whether there is a window at each 1 + shift.
  Bits is_real[kMaxFixedKernel];
  // W's share of the divisor: forward that of the window, at [0], and transposed by 1 + shift.
  typename R::Scale scale[kMaxFixedKernel];

  Strips(const Problem& problem, int64_t first, int64_t count) : first(first), count(count) {
    const bool transposed = problem.transposed;
    for (int j = 0; j < kMaxFixedKernel; ++j) {
      LaneOf<Bits> masks[R::kLanes];
      typename R::Count shares[R::kLanes] = {};
      for (int i = 0; i < R::kLanes; ++i) {
        const int64_t window = first + i + (transposed ? 1 - j : 0);
        const int64_t source = transposed ? window : problem.geometry.axes[kW].start(window) + j;
        masks[i] = -(source >= 0 && source < problem.sources(kW));
        if (R::kDivides && (j == 0 || transposed)) shares[i] = divisor_share(problem, kW, window);
      }
      is_real[j] = load<Bits>(masks), scale[j] = R::load_scale(shares);
    }
  }
};

// The last strip comes first, because it writes over the start of the next row.
template <class R>
std::vector<Strips<R>> list_strips(const Problem& problem) {
  constexpr int kLanes = R::kLanes;
  const Axis& w = problem.geometry.axes[kW];
  const int64_t cells = problem.transposed ? ceil_div(w.input, w.stride) : w.output;
  const int64_t last = (cells - 1) / kLanes * kLanes;
  std::vector<Strips<R>> list{{problem, last, 1}};
  for (int64_t x = 0; x < last; x += list.back().count * kLanes) {
    // Only the first and last windows meet an end, and only their neighbours share cells with them.
    const int64_t clear = x == 0 ? 0 : (std::min(w.output - 2, last) - x) / kLanes;
    list.emplace_back(problem, x, std::max<int64_t>(clear, 1));
  }
  return list;
}

}  // namespace torchpool::cpu
