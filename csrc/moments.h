// The mean and the variance of a window, from those of its parts (Chan, Golub and LeVeque).
#pragma once

#include "quotient.h"

namespace torchpool {

// V is a Real, or a vector of them. All fields are 0 for a window with nothing in it.
template <class Real, class V = Real>
struct Moments {
  V count;
  // The mean is pivot + offset, where the pivot is one of the elements. As a single number it would
  // lose the digits that matter when the elements are large and close together.
  V pivot, offset;
  V squares;  // Of the deviations from the mean.
  V sum;

  // `count` is 1, or both are 0. An infinity makes the variance NaN.
  static TORCHPOOL_INLINE Moments of(V count, V x) { return {count, x, V{}, x - x, x}; }

  static TORCHPOOL_INLINE Moments merge(const Moments& a, const Moments& b) {
    const V count = a.count + b.count, pivot = a.count == 0 ? b.pivot : a.pivot;
    const V distance = (b.pivot - pivot) + (b.offset - a.offset);
    const V step = distance * quick_quotient(b.count, at_least_one(count));
    return {count, pivot, a.offset + step, a.squares + b.squares + step * a.count * distance,
            a.sum + b.sum};
  }

  TORCHPOOL_INLINE V variance(Real correction) const {
    return count > correction ? squares / (count - correction) : V{};
  }

  // The pivot is exact for equal elements. The sum is better where they cancel, or one is infinite.
  TORCHPOOL_INLINE V mean() const {
    return 2 * magnitude(offset) < magnitude(pivot) ? pivot + offset : sum / at_least_one(count);
  }

 private:
  static TORCHPOOL_INLINE V at_least_one(V v) { return v > 1 ? v : V{} + 1; }
  static TORCHPOOL_INLINE V magnitude(V v) { return v < 0 ? -v : v; }
};

}  // namespace torchpool
