// The padding modes: which element each position of a padded tensor repeats, and the reverse.
#pragma once

#include "core/geometry.h"

namespace torchpool {

enum class PaddingMode { Reflect, Replicate, Circular, Symmetric, Zeros };

// The padding may be longer than the input, and then repeats as in numpy.pad.
template <class Int>
struct PaddedAxis {
  Int input = 1, before = 0, after = 0;
  PaddingMode mode = PaddingMode::Replicate;

  TORCHPOOL_HOST_DEVICE Int padded() const { return before + input + after; }

  // kNoIndex for a zero.
  TORCHPOOL_HOST_DEVICE Int source(Int position) const {
    const Int x = position - before, last = input - 1;
    if (0 <= x && x <= last) return x;
    if (mode == PaddingMode::Zeros) return kNoIndex;
    if (mode == PaddingMode::Replicate || last == 0) return x < 0 ? 0 : last;
    // The padding goes over the input in laps. The input itself is lap 0.
    const Int length = mode == PaddingMode::Reflect ? last : input;
    const Int beyond = x < 0 ? -1 - x : x - length;
    const Int laps = beyond < length ? 1 : beyond / length + 1;
    const Int within = x < 0 ? x + laps * length : x - laps * length;
    return mode != PaddingMode::Circular && laps % 2 != 0 ? last - within : within;
  }

  // The padding repeats no input position of this interval, which may be empty.
  TORCHPOOL_HOST_DEVICE Interval<Int> unrepeated() const {
    if (mode == PaddingMode::Zeros) return {0, input};
    if (mode == PaddingMode::Circular) return {after, input - before};
    if (mode == PaddingMode::Symmetric) return {before, input - after};
    const Int left = before > 0, right = after > 0;
    if (mode == PaddingMode::Replicate) return {left, input - right};
    return {left + before, input - right - after};
  }

  // Calls f(position) for each position whose source is x, in ascending order.
  template <class F>
  TORCHPOOL_INLINE void for_each_copy(Int x, const F& f) const {
    Int position = before + x, end = position + 1;
    Gaps gaps{1, 1};
    if (mode == PaddingMode::Replicate) {
      if (x == 0) position = 0;
      if (x == input - 1) end = padded();
    } else if (mode != PaddingMode::Zeros) {
      for (gaps = gaps_at(x); gaps.back <= position; gaps = gaps.of_neighbour()) {
        position -= gaps.back;
      }
      end = padded();
    }
    for (;; position += gaps.ahead, gaps = gaps.of_neighbour()) {
      f(position);
      if (gaps.ahead >= end - position) return;
    }
  }

 private:
  // How far an element's copy lies from the one before it, and the one after.
  struct Gaps {
    Int back, ahead;

    TORCHPOOL_HOST_DEVICE Gaps of_neighbour() const { return {ahead, back}; }
  };

  TORCHPOOL_HOST_DEVICE Gaps gaps_at(Int x) const {
    if (mode == PaddingMode::Circular || input == 1) return {input, input};
    const Int back = 2 * x, ahead = 2 * (input - 1 - x);
    if (mode == PaddingMode::Symmetric) return {back + 1, ahead + 1};
    // An edge is its own reflection.
    return back == 0 || ahead == 0 ? Gaps{back + ahead, back + ahead} : Gaps{back, ahead};
  }
};

// The input is outer x D x H x W x inner, as in a Geometry.
struct PadGeometry {
  int64_t outer = 1;
  PaddedAxis<int64_t> axes[kAxes];
  int64_t inner = 1;

  int64_t input_volume() const { return axes[0].input * axes[1].input * axes[2].input; }
  int64_t padded_volume() const { return axes[0].padded() * axes[1].padded() * axes[2].padded(); }
};

// Calls f(pixel) for each pixel of a padded volume that repeats the input's (d, h, w).
template <class Int, class F>
TORCHPOOL_INLINE void for_each_copy(const PaddedAxis<Int> (&axes)[kAxes], Int d, Int h, Int w,
                                    const F& f) {
  axes[0].for_each_copy(d, [&](Int slice) {
    axes[1].for_each_copy(h, [&](Int row) {
      const Int start = (slice * axes[1].padded() + row) * axes[2].padded();
      axes[2].for_each_copy(w, [&](Int column) { f(start + column); });
    });
  });
}

}  // namespace torchpool
