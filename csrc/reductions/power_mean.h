// The generalised mean (GeM) of a window, from that of its parts. Only ratios of elements are
// raised to the power, so nothing overflows.
#pragma once

#include <cstring>
#include <limits>

#include "core/dispatch.h"
#include "core/quotient.h"
#include "core/scalar_operations.h"

namespace torchpool {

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

  // log2(1 + x), for |x| up to 1/3.
  static TORCHPOOL_INLINE V log2_of_one_plus(V x) {
    const V z = quick_quotient(x, x + 2);
    return z * atanh_series<0>(z * z);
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

  // What rounding 2^x would lose near 0: 2^x - 1, and (2^x - 1) / (x ln 2) - 1.
  struct Excess {
    V value, bend;
  };
  // For x up to 0.
  static TORCHPOOL_INLINE Excess excess_of_exp2(V x) {
    const V bend = x * exp_series<2>(x, x * x) * (1 / kLn2), value = exp2(x) - 1;
    const auto is_near = x > Real(-0.5);
    return {is_near ? x * kLn2 * (1 + bend) : value,
            is_near ? bend : quick_quotient(value, x * kLn2) - 1};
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
  // Under a small exponent all powers are near 1, and those sums round away how they differ. Then
  // this is the sum of (x / top)^p - 1, and `logs` is kept less `excess` / (p ln 2).
  V excess;

  // An exponent that could not be checked before the launch, and is wrong, makes the results NaN.
  static TORCHPOOL_INLINE Real exponent(double p) {
    constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();
    return p > 0 && p - p == 0 ? clamped(p, 1e-30, 1e30) : kNaN;
  }

  // Two empty windows may be merged with a p of 0.
  static TORCHPOOL_INLINE bool is_small(Real p) { return p > 0 && p < Real(0.25); }

  // What an element adds under a small exponent. `log` is log2(x / top).
  struct Terms {
    V excess, logs;
  };
  static TORCHPOOL_INLINE Terms small_terms(V x, V log, Real p) {
    const typename Math::Excess excess = Math::excess_of_exp2(p * log);
    const auto is_zero = x < Math::kLeastNormal;
    return {is_zero ? V{} - 1 : excess.value,
            is_zero ? V{} + quick_quotient(1 / Math::kLn2, p) : log * (excess.value - excess.bend)};
  }

  // Products are several times quicker than a logarithm and an exponential. Higher powers would
  // often be subnormal, which is slow.
  static constexpr int kMostWhole = 4;
  static TORCHPOOL_INLINE bool is_small_whole(Real p) {
    return p >= 1 && p <= kMostWhole && p == int(p);
  }
  static TORCHPOOL_INLINE V whole_power(V x, int n) {
    const V square = x * x;
    return n == 1 ? x : n == 2 ? square : square * (n == 3 ? x : square);
  }

  // `count` is 1, or 0 for an absent element.
  static TORCHPOOL_INLINE PowerMean of(V count, V x, Real eps) {
    x = x < eps ? V{} + eps : x;
    x = count == 0 ? V{} : x;
    return {count, x, x == x ? count : x, V{}, V{}};
  }

  static TORCHPOOL_INLINE PowerMean merge(const PowerMean& a, const PowerMean& b, Real p) {
    const auto rises = b.top > a.top;
    const PowerMean low = pick(rises, a, b);
    PowerMean all = pick(rises, b, a);
    const V log = Math::log2_of_ratio(low.top, all.top);
    const V weight = low.top < Math::kLeastNormal ? V{} : Math::exp2(p * log);
    all.count += low.count;
    all.powers += weight * low.powers;
    if (is_small(p)) {
      const Terms each = small_terms(low.top, log, p);
      all.logs += weight * (low.logs + low.excess * log) + low.count * each.logs;
      all.excess += weight * low.excess + low.count * each.excess;
    } else {
      all.logs += weight * (low.logs + low.powers * log);
    }
    return all;
  }

  struct Result {
    V mean, slope;
  };

  TORCHPOOL_INLINE Result result(Real p) const {
    V log = Math::log2_of_ratio(powers, count);
    if (is_small(p)) log = -3 * excess < count ? Math::log2_of_one_plus(excess / count) : log;
    log = (log + (powers - powers)) / p;  // Of mean / top.
    const V rise =
        is_small(p) ? (logs - count * small_terms(top, log, p).logs) / powers : logs / powers - log;
    const V root = Math::exp2(log / 2);  // Its square may underflow.
    const V mean = powers == 0 ? V{} : (top < Math::kLeastNormal ? V{} : top) * root * root;
    return {mean, mean == 0 ? V{} : mean * (rise * Math::kLn2 / p)};
  }

  // The derivative of the mean in x, times the count, is the `power` (x / mean)^(p - 1).
  static TORCHPOOL_INLINE V log_derivative(V x, V mean, Real p) {
    return (p - 1 + (mean - mean)) * Math::log2_of_ratio(x, mean);
  }
  static TORCHPOOL_INLINE V derivative(V x, V power, Real eps) {
    return x < (eps < Math::kLeastNormal ? Math::kLeastNormal : eps) ? V{} : power;
  }

 private:
  template <class Condition>
  static TORCHPOOL_INLINE PowerMean pick(Condition is_a, const PowerMean& a, const PowerMean& b) {
    return {is_a ? a.count : b.count, is_a ? a.top : b.top, is_a ? a.powers : b.powers,
            is_a ? a.logs : b.logs, is_a ? a.excess : b.excess};
  }
};

}  // namespace torchpool
