#pragma once

#include <cstdint>

#include "cuda_pair.h"

inline _Float16 __ushort_as_half(uint16_t bits) {
  return __builtin_bit_cast(_Float16, bits);
}

inline uint16_t __half_as_ushort(_Float16 value) {
  return __builtin_bit_cast(uint16_t, value);
}

inline float __half2float(_Float16 value) {
  return value;
}

inline _Float16 __float2half_rn(float value) {
  return static_cast<_Float16>(value);
}

struct __half2 {
  _Float16 lanes[2];

  static __half2 rounded(float x, float y) { return {__float2half_rn(x), __float2half_rn(y)}; }
  float operator[](int i) const { return lanes[i]; }
};

inline __half2 __floats2half2_rn(float x, float y) {
  return __half2::rounded(x, y);
}
