// Memory of any element type, with conversions that share nothing with the kernels'.
#pragma once

#include <cmath>
#include <cstring>
#include <limits>

#include "core/dispatch.h"
#include "cpu/problem.h"
#include "cpu/runtime.h"

namespace harness {

using torchpool::DType;
using torchpool::is_floating;
using torchpool::cpu::bytes_of;

// Of a floating type, without the leading 1.
inline int fraction_bits(DType dtype) {
  constexpr int kBits[] = {23, 52, 10, 7};
  return kBits[static_cast<int>(dtype)];
}

inline double from_16_bits(uint16_t bits, int fraction) {
  const int top = 0x7fff >> fraction, exponent = (bits & 0x7fff) >> fraction;
  const int digits = bits & ((1 << fraction) - 1);
  const double magnitude = exponent == top ? (digits == 0 ? INFINITY : NAN)
                                           : std::ldexp(digits + (exponent > 0 ? 1 << fraction : 0),
                                                        std::max(exponent, 1) - top / 2 - fraction);
  return bits >> 15 ? -magnitude : magnitude;
}

// For a value that the type holds exactly, and that is not subnormal.
inline uint16_t to_16_bits(double value, int fraction) {
  const int top = 0x7fff >> fraction, sign = std::signbit(value) << 15;
  if (value == 0) return sign;
  if (!std::isfinite(value)) return sign | top << fraction | std::isnan(value) << (fraction - 1);
  const int exponent = std::ilogb(value);
  return sign | (((exponent + top / 2 - 1) << fraction) +
                 static_cast<int>(std::ldexp(std::abs(value), fraction - exponent)));
}

// Ends where its allocation does, so that a sanitizer sees any overrun.
class Tensor {
 public:
  Tensor(DType dtype, int64_t size, int offset = 0)
      : dtype(dtype),
        size(size),
        data(memory_.reserve((size + offset) * bytes_of(dtype)) + offset * bytes_of(dtype)) {
    std::memset(data, 0x5a, size * bytes_of(dtype));
  }

  // `Number` is double for the floating types, and int64_t for the others.
  template <class Number>
  Number get(int64_t i) const {
    if (is_16_bit_float()) return from_16_bits(as<uint16_t>()[i], fraction_bits(dtype));
    Number value = 0;
    with_type([&](auto element) { value = as<decltype(element)>()[i]; });
    return value;
  }

  template <class Number>
  void set(int64_t i, Number value) {
    if (is_16_bit_float()) as<uint16_t>()[i] = to_16_bits(value, fraction_bits(dtype));
    with_type([&](auto element) { as<decltype(element)>()[i] = value; });
  }

  template <class T>
  T* as() const {
    return reinterpret_cast<T*>(data);
  }

 private:
  bool is_16_bit_float() const { return is_floating(dtype) && bytes_of(dtype) == 2; }

  template <class F>
  void with_type(const F& f) const {
    if (dtype == DType::Float32) f(float{});
    if (dtype == DType::Float64) f(double{});
    torchpool::with_integer_type(dtype == DType::Bool ? DType::UInt8 : dtype, f);
  }

  torchpool::cpu::Scratch memory_;

 public:
  const DType dtype;
  const int64_t size;
  char* const data;
};

}  // namespace harness
