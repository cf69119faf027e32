// Averages of integers, which truncate toward zero. The quotient of two whole numbers in floating
// point truncates to the right one as long as the dividend is exact.
#pragma once

#include "cpu/reductions/reduction.h"

namespace torchpool::cpu {

using Longs = Vec<int64_t>;

// The number low + wraps * 2^64. A sum of narrower integers has no wraps, and leaves them out.
struct LongSum {
  Longs low, wraps = {};

  friend INLINE LongSum operator+(LongSum a, LongSum b) {
    const Longs low = (Longs)((BitsOf<Longs>)a.low + (BitsOf<Longs>)b.low);
    // It wraps if adding a positive number lowers it, or a negative one does not. True is -1.
    return {low, a.wraps + b.wraps + ((b.low < 0) - (low < a.low))};
  }

  INLINE Longs operator/(Longs count) const {
    using Bits = BitsOf<Longs>;
    using Doubles = Vec<double>;
    const Bits half_range = splat<Bits>(uint64_t{1} << 50);
    const Bits is_large = (((Bits)low + half_range) | ((Bits)count + half_range)) >> 51;
    if (!Isa::is_zero(is_large | (Bits)wraps)) return divide_lanes(low, wraps, count);
    // Beside this number the last bit of a double is worth 1, so adding it converts either way.
    const Doubles bias = splat<Doubles>(0x1.8p52);
    const Doubles quotient =
        ((Doubles)(low + (Longs)bias) - bias) / ((Doubles)(count + (Longs)bias) - bias);
    return (Longs)(Isa::truncate(quotient) + bias) - (Longs)bias;
  }

 private:
  static NOINLINE Longs divide_lanes(Longs low, Longs wraps, Longs count) {
    for (int i = 0; i < kLanesOf<Longs>; ++i) {
      low[i] = (low[i] + wraps[i] * (__int128_t{1} << 64)) / count[i];
    }
    return low;
  }
};

// Takes only windows whose sums are exact in float32.
template <class Elements>
struct ShortAverage : Reduction<ShortAverage<Elements>, Elements, int32_t> {
  using V = Vec<int32_t>;
  using State = Fields<V, 1>;
  using Count = float;
  using Scale = Floats;

  static constexpr bool kDivides = true, kWeighs = true;
  static constexpr bool kHasStencil = std::is_same_v<Elements, OneOf<uint8_t>>;
  static constexpr double kConvertCost = 0.3;

  explicit ShortAverage(const Operands& operands) : ShortAverage::Reduction(operands) {
    this->max_terms = 1 << (24 - 8 * bytes_of(operands.inputs[0].dtype));
  }

  // Lanes that hold no window may wrap.
  INLINE State merge(State a, State b) const { return {(V)((Words)a[0] + (Words)b[0])}; }

  template <class T>
  static INLINE Scale scale_of(T count) {
    return splat<Scale>(count);
  }
  static INLINE Scale load_scale(const Count* counts) { return load<Scale>(counts); }
  INLINE State weigh(State s, Scale weight) const {
    return {Isa::convert<V>(Isa::convert<Floats>(s[0]) * weight)};
  }
  INLINE State divide(State s, Scale count) const {
    return {Isa::convert<V>(Isa::convert<Floats>(s[0]) / count)};
  }
};

// The fields are those of a LongSum.
template <class Elements, bool kWraps = std::is_same_v<Elements, OneOf<int64_t>>>
struct LongAverage : Reduction<LongAverage<Elements>, Elements, int64_t, 1 + kWraps> {
  using State = Fields<Longs, 1 + kWraps>;

  static constexpr bool kDivides = true;
  static constexpr double kMergeCost = 0.6 * (1 + kWraps), kConvertCost = 0.3;

  using LongAverage::Reduction::Reduction;

  INLINE State merge(State a, State b) const {
    const LongSum sum = sum_of(a) + sum_of(b);
    State s{sum.low};
    if constexpr (kWraps) s[1] = sum.wraps;
    return s;
  }
  INLINE State divide(State s, Longs count) const { return {sum_of(s) / count}; }

 private:
  static INLINE LongSum sum_of(State s) { return {s[0], kWraps ? s[kWraps] : Longs{}}; }
};

using ByteAverage = ShortAverage<OneOf<uint8_t>>;
using IntegerAverage32 = ShortAverage<OneOf<int16_t, int8_t>>;
using IntegerAverage64 = LongAverage<NarrowInteger>;
using IntegerAverage128 = LongAverage<OneOf<int64_t>>;

}  // namespace torchpool::cpu
