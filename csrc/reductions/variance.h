// The variance and the mean of a window, from those of its parts (Chan, Golub and LeVeque).
#pragma once

#include "reductions/statistic.h"

namespace torchpool {

template <class L>
struct Variance : Statistic {
  using Real = typename L::Real;
  using V = typename L::V;
  static constexpr int kResults = 2;
  static constexpr const char* kParameter = "correction";
  static constexpr bool kTakesBlocks = true;
  static constexpr Real kMost = std::numeric_limits<Real>::max();
  static constexpr Real kShrink = 0x1p-48;  // No count is as large as its reciprocal.

  struct State {
    V count;
    // The mean is pivot + offset, where the pivot is one of the elements. As a single number it
    // would lose the digits that matter when the elements are large and close together.
    V pivot, offset;
    V squares;  // Of the deviations from the mean.
    V shrunk;   // The same times kShrink, for when they overflow and the variance does not.
    V sum;
  };

  Real correction;

  TORCHPOOL_INLINE explicit Variance(const Formula& formula) : correction(formula.number) {}

  // An infinity makes the variance NaN. A compiler may drop an addition of -0, but not one of 0.
  TORCHPOOL_INLINE State of(V count, V x) const { return {count, x, -V{}, x - x, -V{}, x}; }

  TORCHPOOL_INLINE State merge(const State& a, const State& b) const {
    const V count = a.count + b.count, pivot = a.count == 0 ? b.pivot : a.pivot;
    const V distance = (b.pivot - pivot) + (b.offset - a.offset);
    const V step = distance * quick_quotient(b.count, at_least_one(count));
    const V squares = L::multiply_add(step * a.count, distance, a.squares + b.squares);
    const V shrunk = L::multiply_add(step * a.count, distance * kShrink, a.shrunk + b.shrunk);
    return {count, pivot, a.offset + step, squares, shrunk, a.sum + b.sum};
  }

  TORCHPOOL_INLINE Results<V> result(const State& s) const {
    const V freedom = s.count - correction;
    const auto overflows = s.squares > kMost;
    const V variance =
        (overflows ? s.shrunk : s.squares) / (overflows ? freedom * kShrink : freedom);
    // The pivot is exact for equal elements. The sum is better where they cancel, or one is
    // infinite, but it can overflow.
    const V reach = magnitude(s.sum) <= kMost ? magnitude(s.pivot) / 2 : V{} + kMost;
    return {s.count > correction ? variance : V{},
            magnitude(s.offset) < reach ? s.pivot + s.offset : s.sum / at_least_one(s.count)};
  }

  // The pivot is one of so few elements that the subtraction loses a few bits at most.
  template <class Block>
  TORCHPOOL_INLINE State of_block(const Block& block) const {
    const V pivot = block.first_present();
    V sum{}, distances{}, squares{};
    for (int i = 0; i < block.size; ++i) {
      const V x = block.value_with_prefetch(i), distance = block.if_present(i, x - pivot);
      sum += block.if_present(i, x);
      distances += distance, squares = L::multiply_add(distance, distance, squares);
    }
    if (L::any(squares > kMost)) return block.merged_by(*this);
    const V offset = distances / at_least_one(block.count);
    squares -= distances * offset;
    return {block.count, pivot, offset, squares, squares * kShrink, sum};
  }

 private:
  static TORCHPOOL_INLINE V at_least_one(V v) { return L::larger(v, V{} + 1); }
  static TORCHPOOL_INLINE V magnitude(V v) { return L::larger(v, -v); }
};

// 2 * scale * (x - center) / (count - correction) + shift / count. The first term is 0, whatever x
// is, if scale is 0 or count <= correction.
template <class L>
struct VarianceGradient : Gradient<L> {
  using Real = typename L::Real;
  using V = typename L::V;
  static constexpr bool kReadsInput = true, kReadsCounts = true;

  Real correction;

  TORCHPOOL_INLINE explicit VarianceGradient(const Formula& formula) : correction(formula.number) {}

  TORCHPOOL_INLINE Factors<Real> factors(Factors<Real> given, Real count) const {
    const Real freedom = count - correction;
    return {freedom > 0 ? given.scale * quick_quotient<Real>(2, freedom) : 0, given.center,
            count > 0 ? quick_quotient(given.shift, count) : 0};
  }

  TORCHPOOL_INLINE V at(V x, V, Factors<V> f) const {
    return L::multiply_add(f.scale, f.scale == 0 ? V{} : x - f.center, f.shift);
  }
};

}  // namespace torchpool
