// The window rules of one axis, for every device and both directions.
#pragma once

#include <algorithm>
#include <cstdint>

#ifdef __CUDACC__
#define TORCHPOOL_HOST_DEVICE __host__ __device__
#else
#define TORCHPOOL_HOST_DEVICE
#endif

// For arithmetic that both back ends share. On the CPU it takes vectors, which no call may pass.
#define TORCHPOOL_INLINE TORCHPOOL_HOST_DEVICE inline __attribute__((always_inline))

namespace torchpool {

template <class A, class B>
TORCHPOOL_HOST_DEVICE constexpr auto ceil_div(A a, B b) {
  return (a + b - 1) / b;
}

template <class Int>
TORCHPOOL_HOST_DEVICE Int clamped(Int value, Int low, Int high) {
  return value < low ? low : value > high ? high : value;
}

template <class Int>
struct Interval {
  Int begin, end;

  TORCHPOOL_HOST_DEVICE bool holds(Int x) const { return begin <= x && x < end; }
};

// The real (not padding) input positions of a window: first, first + dilation, ...
template <class Int>
struct Window {
  Int first;
  Int count;
  Int first_tap;     // Position of `first` within the kernel.
  Int padded_count;  // Real taps plus those in the padding, without the ceil_mode overhang.
};

// The windows that hold an input position: first, first + cover_step, ...
template <class Int>
struct Cover {
  Int first;
  Int count;
  Int first_tap;  // Its tap in window `first`; each later window has it cover_tap_step earlier.
};

// `Int` may be narrower than 64 bits where a back end has checked that the arithmetic fits.
template <class Int>
struct BasicAxis {
  Int input = 1;
  Int output = 1;
  Int kernel = 1;  // For an adaptive axis, a bound on its longest window.
  Int stride = 1;
  Int dilation = 1;
  Int pad_before = 0;
  Int pad_after = 0;
  Int cover_step = 1;      // dilation / gcd(stride, dilation)
  Int cover_tap_step = 1;  // stride / gcd(stride, dilation)
  Int stride_inverse = 0;  // Of cover_tap_step, modulo cover_step.
  bool adaptive = false;   // Uneven bins. Even ones are given as sliding windows.

  TORCHPOOL_HOST_DEVICE Int span() const { return dilation * (kernel - 1) + 1; }

  // Where sliding window `i` starts, which may be in the padding.
  TORCHPOOL_HOST_DEVICE Int start(Int i) const { return i * stride - pad_before; }

  // Each output is the input at the same position.
  TORCHPOOL_HOST_DEVICE bool is_identity() const {
    return !adaptive && kernel == 1 && stride == 1 && pad_before == 0 && output == input;
  }

  // One window holds the whole axis and nothing else.
  TORCHPOOL_HOST_DEVICE bool is_whole() const {
    return output == 1 && kernel == input && dilation == 1 && pad_before == 0;
  }

  TORCHPOOL_HOST_DEVICE Window<Int> window(Int i) const {
    if (adaptive) {
      const Int first = i * input / output;
      const Int count = ((i + 1) * input - 1) / output + 1 - first;
      return {first, count, 0, count};
    }
    const Int origin = start(i);
    const Int skipped = taps_before(-origin);
    const Int count = taps_before(input - origin) - skipped;
    return {count > 0 ? origin + skipped * dilation : 0, count, skipped,
            taps_before(input + pad_after - origin)};
  }

  TORCHPOOL_HOST_DEVICE Cover<Int> cover(Int x) const {
    if (adaptive) {
      const Int first = x * output / input;
      return {first, ((x + 1) * output - 1) / input + 1 - first, 0};
    }
    const Int padded = x + pad_before;
    Int first = padded < span() ? 0 : (padded - span()) / stride + 1;
    const Int last = padded / stride < output ? padded / stride : output - 1;
    if (dilation == 1) {
      return first > last ? Cover<Int>{}
                          : Cover<Int>{first, last - first + 1, padded - first * stride};
    }
    // Only windows i with i * stride = padded (mod dilation) have a tap on x.
    const Int gcd = dilation / cover_step;
    if (padded % gcd != 0) return {};
    const Int residue =
        static_cast<int64_t>(padded / gcd % cover_step) * stride_inverse % cover_step;
    first += (residue - first % cover_step + cover_step) % cover_step;
    if (first > last) return {};
    return {first, (last - first) / cover_step + 1, (padded - first * stride) / dilation};
  }

  // Each target reduces some sources: the inputs in its window or, transposed, the windows on it.
  TORCHPOOL_HOST_DEVICE Int sources(bool transposed) const { return transposed ? output : input; }
  TORCHPOOL_HOST_DEVICE Int targets(bool transposed) const { return transposed ? input : output; }

  // A bound on how many sources one target has. Padding does not count.
  Int longest(bool transposed) const {
    if (!transposed) return std::min(kernel, ceil_div(input, dilation));
    return adaptive ? reach(true, 1) : std::min(output, ceil_div(kernel, cover_tap_step));
  }

  // A bound on the length of the hull of `count` adjacent targets.
  Int reach(bool transposed, Int count) const {
    const Int length = sources(transposed);
    if (adaptive) return std::min(length, count * length / targets(transposed) + 2);
    return std::min(length,
                    transposed ? (count + span() - 2) / stride + 1 : (count - 1) * stride + span());
  }

  // Holds every source of these targets. On a sliding axis they may run past either end.
  template <bool kTransposed>
  TORCHPOOL_HOST_DEVICE Interval<Int> hull(Interval<Int> of) const {
    const Int last = of.end - 1, length = sources(kTransposed);
    if (adaptive) {
      if constexpr (kTransposed) {
        return {cover(of.begin).first, cover(last).first + cover(last).count};
      } else {
        return {window(of.begin).first, window(last).first + window(last).count};
      }
    }
    Int begin =
        kTransposed ? ceil_div(of.begin + pad_before - span() + 1, stride) : start(of.begin);
    const Int end = kTransposed ? (last + pad_before) / stride + 1 : start(last) + span();
    begin = clamped<Int>(begin, 0, length);
    return {begin, clamped(end, begin, length)};
  }

  // How many taps lie less than `distance` after the window's start.
  TORCHPOOL_HOST_DEVICE Int taps_before(Int distance) const {
    if (distance <= 0) return 0;
    if (distance >= span()) return kernel;
    return dilation == 1 ? distance : (distance - 1) / dilation + 1;
  }
};

using Axis = BasicAxis<int64_t>;

// Fills in the cover_* fields of a sliding axis.
inline Axis sliding_axis(int64_t input, int64_t output, int64_t kernel, int64_t stride,
                         int64_t dilation, int64_t pad_before, int64_t pad_after) {
  Axis axis{input, output, kernel, stride, kernel == 1 ? 1 : dilation, pad_before, pad_after};
  if (axis.dilation == 1) {
    axis.cover_tap_step = stride;
    return axis;
  }
  // Extended Euclid: gcd = factor * stride (mod dilation) throughout.
  int64_t gcd = stride, next = dilation, factor = 1, next_factor = 0;
  while (next != 0) {
    const int64_t quotient = gcd / next;
    const int64_t remainder = gcd - quotient * next;
    const int64_t remainder_factor = factor - quotient * next_factor;
    gcd = next, next = remainder;
    factor = next_factor, next_factor = remainder_factor;
  }
  axis.cover_step = dilation / gcd;
  axis.cover_tap_step = stride / gcd;
  axis.stride_inverse = (factor % axis.cover_step + axis.cover_step) % axis.cover_step;
  return axis;
}

inline Axis adaptive_axis(int64_t input, int64_t output) {
  if (output > 0 && input % output == 0) {
    return sliding_axis(input, output, input / output, input / output, 1, 0, 0);
  }
  Axis axis{input, output, output > 0 ? input / output + 2 : 1};
  axis.adaptive = true;
  return axis;
}

}  // namespace torchpool
