// 64-bit Arm. The compiler maps most of Portable to single instructions already.
#pragma once

#include <arm_neon.h>

#include "cpu/simd/portable.h"

namespace torchpool::cpu {

struct Neon : Portable {
  static constexpr bool kIsTuned = true;

  template <class To, class From>
  static INLINE To convert(From v) {
    if constexpr (std::is_same_v<From, Vec<uint8_t, 8>> && sizeof(To) == 16) {
      return (To)vmovl_u8((uint8x8_t)v);
    } else if constexpr (std::is_same_v<From, Vec<uint8_t, 4>> && sizeof(To) == 16) {
      return (To)vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8((uint32_t)v))));
    } else if constexpr (std::is_same_v<From, Words> && sizeof(To) == 4) {
      const uint8x8_t bytes = vmovn_u16(vcombine_u16(vmovn_u32((uint32x4_t)v), vdup_n_u16(0)));
      return (To)vget_lane_u32((uint32x2_t)bytes, 0);
    } else if constexpr (std::is_same_v<From, Vec<float, 2>> && std::is_same_v<To, Vec<double>>) {
      return (To)vcvt_f64_f32((float32x2_t)v);
    } else {
      return Portable::convert<To>(v);
    }
  }

  static INLINE Floats from_half(HalfWords v) { return (Floats)vcvt_f32_f16((float16x4_t)v); }
  static INLINE HalfWords to_half(Floats v) { return (HalfWords)vcvt_f16_f32((float32x4_t)v); }

  static INLINE Words to_high_halves(HalfWords v) { return (Words)vshll_n_u16((uint16x4_t)v, 16); }
  static INLINE HalfWords high_halves(Words v) { return (HalfWords)vshrn_n_u32((uint32x4_t)v, 16); }
  static INLINE Words zip_high_halves(Words even, Words odd) {
    return (Words)vtrn2q_u16((uint16x8_t)even, (uint16x8_t)odd);
  }

  template <class M, class V>
  static INLINE V select(M mask, V if_set, V if_clear) {
    return (V)vbslq_u8((uint8x16_t)mask, (uint8x16_t)if_set, (uint8x16_t)if_clear);
  }

  static INLINE Vec<double> truncate(Vec<double> v) {
    return (Vec<double>)vrndq_f64((float64x2_t)v);
  }
};

using Isa = Neon;

}  // namespace torchpool::cpu
