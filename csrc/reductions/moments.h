// The mean and the variance of a window, from those of its parts (Chan, Golub and LeVeque).
#pragma once

#include <limits>

#include "core/quotient.h"
#include "core/scalar_operations.h"

namespace torchpool {

// V is a Real, or a vector of them. All fields are 0 for a window with nothing in it.
template <class Real, class V = Real, class Ops = ScalarOperations>
struct Moments {
  static constexpr Real kMost = std::numeric_limits<Real>::max();
  static constexpr Real kShrink = 0x1p-48;  // No count is as large as its reciprocal.

  V count;
  // The mean is pivot + offset, where the pivot is one of the elements. As a single number it would
  // lose the digits that matter when the elements are large and close together.
  V pivot, offset;
  V squares;  // Of the deviations from the mean.
  V shrunk;   // The same times kShrink, for when they overflow and the variance does not.
  V sum;

  // `count` is 1, or both are 0. An infinity makes the variance NaN. A compiler may drop an
  // addition of -0, but not one of 0.
  static TORCHPOOL_INLINE Moments of(V count, V x) { return {count, x, -V{}, x - x, -V{}, x}; }

  static TORCHPOOL_INLINE Moments merge(const Moments& a, const Moments& b) {
    const V count = a.count + b.count, pivot = a.count == 0 ? b.pivot : a.pivot;
    const V distance = (b.pivot - pivot) + (b.offset - a.offset);
    const V step = distance * quick_quotient(b.count, at_least_one(count));
    const V squares = Ops::multiply_add(step * a.count, distance, a.squares + b.squares);
    const V shrunk = Ops::multiply_add(step * a.count, distance * kShrink, a.shrunk + b.shrunk);
    return {count, pivot, a.offset + step, squares, shrunk, a.sum + b.sum};
  }

  TORCHPOOL_INLINE V variance(Real correction) const {
    const V freedom = count - correction;
    const V quotient =
        (squares > kMost ? shrunk : squares) / (squares > kMost ? freedom * kShrink : freedom);
    return count > correction ? quotient : V{};
  }

  // The pivot is exact for equal elements. The sum is better where they cancel, or one is infinite,
  // but it can overflow.
  TORCHPOOL_INLINE V mean() const {
    const V reach = magnitude(sum) <= kMost ? magnitude(pivot) / 2 : V{} + kMost;
    return magnitude(offset) < reach ? pivot + offset : sum / at_least_one(count);
  }

 private:
  static TORCHPOOL_INLINE V at_least_one(V v) { return Ops::larger(v, V{} + 1); }
  static TORCHPOOL_INLINE V magnitude(V v) { return Ops::larger(v, -v); }
};

}  // namespace torchpool
