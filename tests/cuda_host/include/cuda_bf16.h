#pragma once

#include <cstdint>

inline uint16_t __float2bfloat16_rn(float value) {
  if (value != value) return 0x7fff;
  const auto bits = __builtin_bit_cast(uint32_t, value);
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

inline uint16_t __bfloat16_as_ushort(uint16_t bits) {
  return bits;
}
