// Element types, and the types that arithmetic on them is done in.
#pragma once

#include <c10/util/BFloat16.h>
#include <c10/util/Half.h>

#include <algorithm>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "dispatch.h"

namespace torchpool::cpu {

#ifdef __AVX2__
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

constexpr int kMaxLanes = kVectorBytes;

using c10::BFloat16;
using c10::Half;

template <class T>
constexpr bool kIs16BitFloat = std::is_same_v<T, Half> || std::is_same_v<T, BFloat16>;

template <class T>
using Math = std::conditional_t<kIs16BitFloat<T>, float, T>;

// The gradient of max asks at most this many windows whether they chose an element. With more, it
// is quicker to scatter.
constexpr int kMostAsked = 9;

// No float32 average adds more terms in a row than this without a wider total.
constexpr int kMaxChain = 64;

// The tap of a window with no real element. It stays negative whatever real taps are added to it.
template <class Tap>
constexpr int32_t kEmptyTap = sizeof(Tap) == 2 ? INT16_MIN : -(1 << 29);
// Taps have at most 32 bits in the kernels, so larger volumes cannot have their indices found
// there.
constexpr int64_t kMaxIndexedVolume = -int64_t{kEmptyTap<int32_t>};

// What no element is below: the result of a max over nothing.
template <class T>
constexpr T lowest() {
  using Limits = std::numeric_limits<T>;
  if constexpr (Limits::has_infinity) return -Limits::infinity();
  return Limits::lowest();
}

constexpr bool is_floating(DType dtype) {
  return dtype <= DType::BFloat16;
}

template <class F>
void with_float_type(DType dtype, const F& f) {
  with_float_type_of<Half, BFloat16>(dtype, f);
}

// For adding up values that overlapping windows may put in one place. Where windows do not overlap,
// 16-bit floats are only ever added to 0, which their bits can do unconverted.
template <class F>
void with_addend_type(const Geometry& g, DType dtype, const F& f) {
  const bool overlaps = std::any_of(g.axes, g.axes + kAxes, [](const Axis& axis) {
    return axis.adaptive || (axis.output > 1 && axis.span() > axis.stride);
  });
  with_float_type(
      dtype, [&](auto element) { sizeof(element) == 2 && !overlaps ? f(uint16_t{}) : f(element); });
}

}  // namespace torchpool::cpu
