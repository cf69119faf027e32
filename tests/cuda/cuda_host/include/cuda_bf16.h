#pragma once

#include <cstdint>

#include "cuda_pair.h"

inline uint16_t __float2bfloat16_rn(float value) {
  if (value != value) return 0x7fff;
  const auto bits = __builtin_bit_cast(uint32_t, value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline uint16_t __bfloat16_as_ushort(uint16_t bits) {
  return bits;
}

struct __nv_bfloat162 {
  uint16_t lanes[2];

  static __nv_bfloat162 rounded(float x, float y) {
    return {__float2bfloat16_rn(x), __float2bfloat16_rn(y)};
  }
  float operator[](int i) const { return __builtin_bit_cast(float, uint32_t{lanes[i]} << 16); }
};

inline __nv_bfloat162 __floats2bfloat162_rn(float x, float y) {
  return __nv_bfloat162::rounded(x, y);
}
