// The padding modes: which element each position of a padded tensor repeats, and the reverse.
#pragma once

#include "core/geometry.h"

namespace torchpool {

enum class PaddingMode { Reflect, Replicate, Circular };

// Only replicated padding may be longer than the input.
template <class Int>
struct PaddedAxis {
  Int input = 1, before = 0, after = 0;
  PaddingMode mode = PaddingMode::Replicate;

  TORCHPOOL_HOST_DEVICE Int padded() const { return before + input + after; }

  TORCHPOOL_HOST_DEVICE Int source(Int position) const {
    const Int x = position - before, last = input - 1;
    if (mode == PaddingMode::Reflect) return x < 0 ? -x : x > last ? last - (x - last) : x;
    if (mode == PaddingMode::Circular) return x < 0 ? x + input : x > last ? x - input : x;
    return clamped<Int>(x, 0, last);
  }

  // The padding repeats no input position of this interval, which may be empty.
  TORCHPOOL_HOST_DEVICE Interval<Int> unrepeated() const {
    if (mode == PaddingMode::Circular) return {after, input - before};
    const Int left = before > 0, right = after > 0;
    if (mode == PaddingMode::Replicate) return {left, input - right};
    return {left + before, input - right - after};
  }

  // Calls f(position) for each position whose source is x, in ascending order.
  template <class F>
  TORCHPOOL_INLINE void for_each_copy(Int x, const F& f) const {
    const Int own = before + x, last = input - 1;
    Int first = own, end = own + 1, gap_before = 0, gap_after = 0;
    if (mode == PaddingMode::Replicate) {
      if (x == 0) first = 0;
      if (x == last) end = padded();
    } else {
      // The copy on either side lies this far away, if the padding reaches it.
      const bool reflects = mode == PaddingMode::Reflect;
      gap_before = reflects ? 2 * x : input;
      gap_after = reflects ? 2 * (last - x) : input;
      if (gap_before <= own) first -= gap_before;
      if (gap_after < padded() - own) end += gap_after;
    }
    for (Int position = first; position < end;) {
      f(position);
      const Int gap = position < own ? gap_before : gap_after;
      position += gap > 0 ? gap : 1;
    }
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
