// Logarithms and powers of two for a statistic's lanes. libm has no vector code, and its results
// differ from one machine to the next.
#pragma once

#include <cstring>

#include "reductions/statistic.h"

namespace torchpool {

template <class L>
class Powers {
  using Real = typename L::Real;
  using V = typename L::V;
  using Bits = typename L::Bits;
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
    return L::multiply_add(z, atanh_series<0>(z * z), whole - (kWhole + kSign / kOctave));
  }

  // log2(1 + x), for |x| up to 1/3.
  static TORCHPOOL_INLINE V log2_of_one_plus(V x) {
    const V z = quick_quotient(x, x + 2);
    return z * atanh_series<0>(z * z);
  }

  // Never infinite. May be 0 where the result would be subnormal.
  static TORCHPOOL_INLINE V exp2(V x) {
#ifdef __CUDA_ARCH__
    if constexpr (std::is_same_v<V, float>) return exp2f(L::smaller(x, Real(kBias)));
#endif
    x = L::smaller(L::larger(x, V{} - Real(kBias)), V{} + Real(kBias));
    const V rounded = x + kWhole, rest = x - (rounded - kWhole);
    return exp_series<0>(rest, rest * rest) * cast<V>((cast<Bits>(rounded) + kBias) << kFraction);
  }

  // For vectors, products are several times quicker than a logarithm and an exponential. Higher
  // powers would often be subnormal, which is slow.
  static TORCHPOOL_INLINE bool takes_products(Real power) {
    return !std::is_same_v<V, Real> && power >= 1 && power <= 4 && power == int(power);
  }
  static TORCHPOOL_INLINE V product(V x, int power) {
    const V square = x * x;
    return power == 1 ? x : power == 2 ? square : square * (power == 3 ? x : square);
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
      return L::multiply_add(z_squared, atanh_series<kTerm + 1>(z_squared), V{} + coefficient);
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
      return L::multiply_add(x_squared, exp_series<kTerm + 2>(x, x_squared),
                             L::multiply_add(x, V{} + odd, V{} + even));
    }
  }
};

}  // namespace torchpool
