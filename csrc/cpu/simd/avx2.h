// AVX2 and F16C, where the compiler's own code for Portable is markedly slower.
#pragma once

#include <immintrin.h>

#include "cpu/simd/portable.h"

namespace torchpool::cpu {

struct Avx2 : Portable {
  static constexpr bool kIsTuned = true;
  static constexpr bool kCanStream = true;

  template <class To, class From>
  static INLINE To convert(From v) {
    using F = LaneOf<From>;
    using T = LaneOf<To>;
    constexpr bool kAreIntegers = std::is_integral_v<F> && std::is_integral_v<T>;
    if constexpr (kAreIntegers && sizeof(To) == 32 && sizeof(From) < 32) {
      return (To)extend<F, sizeof(T)>(low_bytes(v));
    } else if constexpr (kAreIntegers && sizeof(From) == 32 && sizeof(T) == 1) {
      return sizeof(F) == 1 ? Portable::convert<To>(v) : pack_bytes<To, sizeof(F)>((__m256i)v);
    } else if constexpr (std::is_same_v<From, Vec<float, 4>> && std::is_same_v<T, double>) {
      return _mm256_cvtps_pd(v);
    } else {
      return Portable::convert<To>(v);
    }
  }

  static INLINE Floats from_half(HalfWords v) { return _mm256_cvtph_ps((__m128i)v); }
  static INLINE HalfWords to_half(Floats v) {
    return (HalfWords)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
  }

  static INLINE Words to_high_halves(HalfWords v) { return convert<Words>(v) << 16; }
  static INLINE HalfWords high_halves(Words v) {
    const __m256i packed = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi64x(0x0f0e0b0a07060302));
    return (HalfWords)_mm256_castsi256_si128(_mm256_permute4x64_epi64(packed, 0x08));
  }
  static INLINE Words zip_high_halves(Words even, Words odd) {
    return (Words)_mm256_blend_epi16((__m256i)(even >> 16), (__m256i)odd, 0xaa);
  }

  // GCC puts a comparison before the intrinsic, whenever it cannot see that the mask came from one.
  template <class M, class V>
  static INLINE V select(M mask, V if_set, V if_clear) {
#ifdef __clang__
    return Portable::select(mask, if_set, if_clear);
#else
    V selected;
    asm("vpblendvb %3, %2, %1, %0" : "=x"(selected) : "x"(if_clear), "xm"(if_set), "x"(mask));
    return selected;
#endif
  }

  using Portable::either_is_nan, Portable::larger, Portable::smaller;
  static INLINE Floats larger(Floats a, Floats b) { return _mm256_max_ps(b, a); }
  static INLINE Vec<double> larger(Vec<double> a, Vec<double> b) { return _mm256_max_pd(b, a); }
  static INLINE Floats smaller(Floats a, Floats b) { return _mm256_min_ps(b, a); }
  static INLINE Vec<double> smaller(Vec<double> a, Vec<double> b) { return _mm256_min_pd(b, a); }
  static INLINE Words either_is_nan(Floats a, Floats b) {
    return (Words)_mm256_cmp_ps(a, b, _CMP_UNORD_Q);
  }

  static INLINE Floats multiply_add(Floats a, Floats b, Floats c) {
    return _mm256_fmadd_ps(a, b, c);
  }
  static INLINE Vec<double> multiply_add(Vec<double> a, Vec<double> b, Vec<double> c) {
    return _mm256_fmadd_pd(a, b, c);
  }

  template <class V>
  static INLINE bool is_zero(V v) {
    return _mm256_testz_si256((__m256i)v, (__m256i)v);
  }

  static INLINE Vec<double> truncate(Vec<double> v) {
    return _mm256_round_pd(v, _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC);
  }

  template <class V, class Part>
  static INLINE V concatenate(Part low, Part high) {
    if constexpr (sizeof(V) == 32) return (V)_mm256_set_m128i((__m128i)high, (__m128i)low);
    return Portable::concatenate<V>(low, high);
  }

  template <class T>
  static INLINE Vec<T> load_segments(const T* p, int64_t pitch) {
    return concatenate<Vec<T>>(_mm_loadu_si128(reinterpret_cast<const __m128i_u*>(p)),
                               _mm_loadu_si128(reinterpret_cast<const __m128i_u*>(p + pitch)));
  }

  template <class V>
  static INLINE Pair<V> unzip_in_segments(V a, V b) {
    if constexpr (sizeof(LaneOf<V>) < 4) {
      const __m256i evens_first = _mm256_broadcastsi128_si256(
          sizeof(LaneOf<V>) == 1
              ? _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15)
              : _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
      const __m256i x = _mm256_shuffle_epi8((__m256i)a, evens_first);
      const __m256i y = _mm256_shuffle_epi8((__m256i)b, evens_first);
      return {(V)_mm256_unpacklo_epi64(x, y), (V)_mm256_unpackhi_epi64(x, y)};
    } else {
      return Portable::unzip_in_segments(a, b);
    }
  }

  template <class V>
  static INLINE V across_segments(V v) {
    return (V)_mm256_permute4x64_epi64((__m256i)v, 0xd8);
  }

  template <class V>
  static INLINE void stream(void* p, V v) {
    if constexpr (sizeof(V) == 32) {
      _mm256_stream_si256(static_cast<__m256i*>(p), (__m256i)v);
    } else if constexpr (sizeof(V) == 16) {
      _mm_stream_si128(static_cast<__m128i*>(p), (__m128i)v);
    } else {
      Portable::stream(p, v);
    }
  }

  template <class V>
  static INLINE void keep_in_register(V& v) {
    asm("" : "+x"(v));
  }

 private:
  template <class V>
  static INLINE __m128i low_bytes(V v) {
    if constexpr (sizeof(V) == 16) {
      return (__m128i)v;
    } else if constexpr (sizeof(V) == 8) {
      return _mm_cvtsi64_si128((int64_t)v);
    } else {
      return _mm_cvtsi32_si128((int32_t)v);
    }
  }

  template <class From, int kBytes>
  static INLINE __m256i extend(__m128i v) {
    constexpr bool kIsSigned = std::is_signed_v<From>;
    switch (10 * sizeof(From) + kBytes) {
        // clang-format off
      case 12: return kIsSigned ? _mm256_cvtepi8_epi16(v) : _mm256_cvtepu8_epi16(v);
      case 14: return kIsSigned ? _mm256_cvtepi8_epi32(v) : _mm256_cvtepu8_epi32(v);
      case 18: return kIsSigned ? _mm256_cvtepi8_epi64(v) : _mm256_cvtepu8_epi64(v);
      case 24: return kIsSigned ? _mm256_cvtepi16_epi32(v) : _mm256_cvtepu16_epi32(v);
      case 28: return kIsSigned ? _mm256_cvtepi16_epi64(v) : _mm256_cvtepu16_epi64(v);
      default: return kIsSigned ? _mm256_cvtepi32_epi64(v) : _mm256_cvtepu32_epi64(v);
        // clang-format on
    }
  }

  // The low byte of each lane of kBytes.
  template <class To, int kBytes>
  static INLINE To pack_bytes(__m256i v) {
    constexpr int64_t kLowBytes = kBytes == 2   ? 0x0e0c0a0806040200
                                  : kBytes == 4 ? 0x0c080400
                                                : 0x800;
    v = _mm256_shuffle_epi8(v, _mm256_set1_epi64x(kLowBytes));
    const __m128i low = _mm256_castsi256_si128(v), high = _mm256_extracti128_si256(v, 1);
    if constexpr (kBytes == 2) return (To)_mm_unpacklo_epi64(low, high);
    if constexpr (kBytes == 4) return (To)_mm_unpacklo_epi32(low, high)[0];
    if constexpr (kBytes == 8) return (To)_mm_cvtsi128_si32(_mm_unpacklo_epi16(low, high));
    return To{};
  }
};

using Isa = Avx2;

}  // namespace torchpool::cpu
