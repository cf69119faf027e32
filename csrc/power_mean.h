// The generalised mean (GeM) of a window, from that of its parts. Only ratios of elements are
// raised to the power, so nothing overflows.
#pragma once

#include <cstring>
#include <limits>

#include "dispatch.h"
#include "quotient.h"

namespace torchpool {

// What an instruction set has for vectors. A NaN in `a` is kept.
struct ScalarOperations {
  template <class V>
  static TORCHPOOL_INLINE V multiply_add(V a, V b, V c) {
    return a * b + c;
  }
  template <class V>
  static TORCHPOOL_INLINE V larger(V a, V b) {
    return b > a ? b : a;
  }
  template <class V>
  static TORCHPOOL_INLINE V smaller(V a, V b) {
    return b < a ? b : a;
  }
};

// V is a Real or a vector of them, and Bits is unsigned integers of the same shape. libm has no
// vector code, and its results differ from one machine to the next.
template <class Real, class V, class Bits, class Ops>
class Powers {
  using Word = Unsigned<sizeof(Real)>;
  static constexpr int kFraction = std::numeric_limits<Real>::digits - 1;
  static constexpr Word kBias = std::numeric_limits<Real>::max_exponent - 1;
  static constexpr Word kOctave = Word{1} << kFraction, kSign = Word{1} << (8 * sizeof(Real) - 1);
  // Beside this number the last bit of a Real is worth 1.
  static constexpr Real kWhole = Real(1.5) * kOctave;

 public:
  static constexpr Real kLn2 = 0.6931471805599453094;
  static constexpr Real kLeastNormal = std::numeric_limits<Real>::min();

  // For positive normal numbers, whose quotient may be out of range.
  static TORCHPOOL_INLINE V log2_of_ratio(V a, V b) {
    const Bits distance = cast<Bits>(a) - cast<Bits>(b);
    const Bits octaves = (distance + kOctave / 2) & ~(kOctave - 1);
    const Bits lower = (cast<Bits>(b) & (kOctave - 1)) | kBias * kOctave;
    const V x = cast<V>(lower + distance - octaves), y = cast<V>(lower),
            z = quick_quotient(x - y, x + y);
    const V whole = cast<V>(((octaves ^ kSign) >> kFraction) + cast<Bits>(V{} + kWhole));
    return Ops::multiply_add(z, atanh_series<0>(z * z), whole - (kWhole + kSign / kOctave));
  }

  // Never infinite. May be 0 where the result would be subnormal.
  static TORCHPOOL_INLINE V exp2(V x) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<V, float>) return exp2f(Ops::smaller(x, Real(kBias)));
#endif
    x = Ops::smaller(Ops::larger(x, V{} - Real(kBias)), V{} + Real(kBias));
    const V rounded = x + kWhole, rest = x - (rounded - kWhole);
    return exp_series<0>(rest, rest * rest) * cast<V>((cast<Bits>(rounded) + kBias) << kFraction);
  }

 private:
  template <class To, class From>
  static TORCHPOOL_INLINE To cast(From from) {
    To to;
    memcpy(&to, &from, sizeof(to));
    return to;
  }

  // log2((1 + z) / (1 - z)) / z, for |z| up to 0.2.
  template <int kTerm>
  static TORCHPOOL_INLINE V atanh_series(V z_squared) {
    constexpr Real coefficient = 2 / double{kLn2} / (2 * kTerm + 1);
    if constexpr (kTerm == (sizeof(Real) == 4 ? 3 : 10)) {
      return V{} + coefficient;
    } else {
      return Ops::multiply_add(z_squared, atanh_series<kTerm + 1>(z_squared), V{} + coefficient);
    }
  }

  static constexpr TORCHPOOL_HOST_DEVICE double exp_coefficient(int term) {
    return term == 0 ? 1 : exp_coefficient(term - 1) * kLn2 / term;
  }

  // 2^x, for |x| up to 0.5. Two terms at a time, which halves the chain of dependent operations.
  template <int kTerm>
  static TORCHPOOL_INLINE V exp_series(V x, V x_squared) {
    constexpr Real even = exp_coefficient(kTerm), odd = exp_coefficient(kTerm + 1);
    if constexpr (kTerm == (sizeof(Real) == 4 ? 6 : 12)) {
      return V{} + even;
    } else {
      return Ops::multiply_add(x_squared, exp_series<kTerm + 2>(x, x_squared),
                               Ops::multiply_add(x, V{} + odd, V{} + even));
    }
  }
};

// All fields are 0 for a window with nothing in it. Subnormal elements count as 0.
template <class Real, class V = Real, class Bits = Unsigned<sizeof(Real)>,
          class Ops = ScalarOperations>
struct PowerMean {
  using Math = Powers<Real, V, Bits, Ops>;

  V count;
  V top;     // The largest element.
  V powers;  // The sum of (x / top)^p,
  V logs;    // and of (x / top)^p * log2(x / top), for the derivative in p.

  // An exponent that could not be checked before the launch, and is wrong, makes the results NaN.
  static TORCHPOOL_INLINE Real exponent(double p) {
    constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();
    return p > 0 && p - p == 0 ? clamped(p, 1e-30, 1e30) : kNaN;
  }

  // Products are several times quicker than a logarithm and an exponential. Higher powers would
  // often be subnormal, which is slow.
  static TORCHPOOL_INLINE bool is_small_whole(Real p) { return p == 2 || p == 3 || p == 4; }
  static TORCHPOOL_INLINE V whole_power(V x, int n) {
    const V square = x * x;
    return n == 1 ? x : n == 2 ? square : square * (n == 3 ? x : square);
  }

  // `count` is 1, or 0 for an absent element.
  static TORCHPOOL_INLINE PowerMean of(V count, V x, Real eps) {
    x = x < eps ? V{} + eps : x;
    x = count == 0 ? V{} : x;
    return {count, x, x == x ? count : x, V{}};
  }

  static TORCHPOOL_INLINE PowerMean merge(const PowerMean& a, const PowerMean& b, Real p) {
    const auto rises = b.top > a.top;
    const V top = rises ? b.top : a.top, low = rises ? a.top : b.top;
    const V low_powers = rises ? a.powers : b.powers, low_logs = rises ? a.logs : b.logs;
    const V log = Math::log2_of_ratio(low, top);
    const V weight = low < Math::kLeastNormal ? V{} : Math::exp2(p * log);
    return {a.count + b.count, top, (rises ? b.powers : a.powers) + weight * low_powers,
            (rises ? b.logs : a.logs) + weight * (low_logs + low_powers * log)};
  }

  struct Result {
    V mean, slope;
  };

  TORCHPOOL_INLINE Result result(Real p) const {
    const auto is_zero = powers == 0;
    const V log = (Math::log2_of_ratio(powers, count) + (powers - powers)) / p;
    const V root = Math::exp2(log / 2);  // Its square may underflow.
    const V mean = (top < Math::kLeastNormal ? V{} : top) * root * root;
    return {is_zero ? V{} : mean, is_zero ? V{} : mean * ((logs / powers - log) * Math::kLn2 / p)};
  }

  // The derivative of the mean in x, times the count, is the `power` (x / mean)^(p - 1).
  static TORCHPOOL_INLINE V log_derivative(V x, V mean, Real p) {
    return (p - 1 + (mean - mean)) * Math::log2_of_ratio(x, mean);
  }
  static TORCHPOOL_INLINE V derivative(V x, V power, Real eps) {
    return x < (eps < Math::kLeastNormal ? Math::kLeastNormal : eps) ? V{} : power;
  }
};

}  // namespace torchpool
