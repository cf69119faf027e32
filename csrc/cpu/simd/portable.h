// Vectors, and the few operations on them that an instruction set may do better than these plain
// definitions. avx2.h and neon.h derive from Portable and hide what they improve.
#pragma once

#include <cstdint>
#include <cstring>
#include <utility>

#include "core/dispatch.h"

// For functions and for lambdas. A kernel is only fast if its vectors never pass through a call.
#define INLINE inline __attribute__((always_inline))
#define INLINED __attribute__((always_inline))
#define NOINLINE __attribute__((noinline))

namespace torchpool::cpu {

#ifdef __AVX2__
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

template <class T, int N>
struct VectorType {
  typedef T type __attribute__((vector_size(N * sizeof(T))));
};

template <class T, int N = kVectorBytes / sizeof(T)>
using Vec = typename VectorType<T, N>::type;

template <class V>
using LaneOf = std::decay_t<decltype(std::declval<V>()[0])>;

template <class V>
constexpr int kLanesOf = sizeof(V) / sizeof(LaneOf<V>);

// Masks, and integers as wide as V's lanes. Unsigned, so that they may wrap.
template <class V>
using BitsOf = Vec<Unsigned<sizeof(LaneOf<V>)>, kLanesOf<V>>;

template <class V>
using SignedOf = Vec<std::make_signed_t<Unsigned<sizeof(LaneOf<V>)>>, kLanesOf<V>>;

using Floats = Vec<float>;
using Words = Vec<uint32_t>;
using HalfWords = Vec<uint16_t, kLanesOf<Floats>>;

template <class Pattern, class V, int... I>
INLINE V shuffle(V a, V b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(I)...);
#else
  return __builtin_shuffle(a, b, BitsOf<V>{Pattern::source(I)...});
#endif
}

// Lane i is lane Pattern::source(i) of a followed by b.
template <class Pattern, class V>
INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanesOf<V>>{});
}

// Shuffles are cheap within 16 bytes, which hold this many lanes.
template <class V>
constexpr int kSegmentLanes = 16 / sizeof(LaneOf<V>);

template <class V, int kParity>
struct EveryOtherInSegment {
  static constexpr int n = kSegmentLanes<V>;
  static constexpr int source(int i) {
    return i / n * n + i * 2 % n + kParity + (i % n < n / 2 ? 0 : kLanesOf<V>);
  }
};

template <class V>
struct Pair {
  V even, odd;
};

struct Portable {
  // Whether unrolled and specialised kernels earn their build time. Almost every x86 has AVX2.
  static constexpr bool kIsTuned = false;
  static constexpr bool kCanStream = false;

  // Converts lanes that fit their new type, or integers by dropping high bits.
  template <class To, class From>
  static INLINE To convert(From v) {
    return __builtin_convertvector(v, To);
  }

  static INLINE Floats from_half(HalfWords halves) {
    const Words bits = convert<Words>(halves), magnitude = (bits & 0x7fff) << 13;
    const Words normal = magnitude + (112 << 23) + ((Words)(magnitude >= 31 << 23) & 112 << 23);
    // A subnormal is the distance of 1.mantissa * 2^-14 from 2^-14.
    const Words subnormal = (Words)((Floats)(normal + (1 << 23)) - 0x1p-14f);
    return (Floats)(select(magnitude < 1 << 23, subnormal, normal) | (bits & 0x8000) << 16);
  }

  // To nearest even.
  static INLINE HalfWords to_half(Floats v) {
    const Words magnitude = (Words)v & 0x7fffffff;
    const Words normal = (magnitude - (112 << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    // The last bit of 0.5 is worth 2^-24, so the addition does the rounding.
    const Words subnormal = (Words)((Floats)magnitude + 0.5f) & 0x7ff;
    const Words beyond = 0x7c00 | ((Words)(v != v) & 0x200);
    const Words finite = select(magnitude < 113 << 23, subnormal, normal);
    return convert<HalfWords>(select(magnitude < 143 << 23, finite, beyond) |
                              ((Words)v >> 16 & 0x8000));
  }

  // A bfloat16 is the high half of a float.
  static INLINE Words to_high_halves(HalfWords v) { return convert<Words>(v) << 16; }
  static INLINE HalfWords high_halves(Words v) { return convert<HalfWords>(v >> 16); }

  // Each lane holds the high half of `even`'s, then that of `odd`'s.
  static INLINE Words zip_high_halves(Words even, Words odd) {
    return even >> 16 | (odd & 0xffff0000);
  }

  // Each lane of `mask` is all ones or all zeros.
  template <class M, class V>
  static INLINE V select(M mask, V if_set, V if_clear) {
    return (V)(((M)if_set & mask) | ((M)if_clear & ~mask));
  }

  // `a` if either is NaN.
  template <class V>
  static INLINE V larger(V a, V b) {
    return b > a ? b : a;
  }

  template <class V>
  static INLINE V smaller(V a, V b) {
    return b < a ? b : a;
  }

  // Rounded once or twice, as the instruction set does it quickest.
  template <class V>
  static INLINE V multiply_add(V a, V b, V c) {
    return a * b + c;
  }

  template <class V>
  static INLINE BitsOf<V> either_is_nan(V a, V b) {
    return (BitsOf<V>)((a != a) | (b != b));
  }

  template <class V>
  static INLINE bool is_zero(V v) {
    const auto halves = (Vec<uint64_t>)v;
    return (halves[0] | halves[1]) == 0;
  }

  // Toward zero, for magnitudes below 2^51.
  static INLINE Vec<double> truncate(Vec<double> v) {
    return convert<Vec<double>>(convert<Vec<int64_t>>(v));
  }

  template <class V, class Part>
  static INLINE V concatenate(Part low, Part high) {
    const Part parts[] = {low, high};
    V v;
    std::memcpy(&v, parts, sizeof(v));
    return v;
  }

  // The first 16 bytes of a vector from `p`, and any others from `pitch` elements further on.
  template <class T>
  static INLINE Vec<T> load_segments(const T* p, int64_t /*pitch*/) {
    Vec<T> v;
    std::memcpy(&v, p, sizeof(v));
    return v;
  }

  // The even and the odd lanes of a followed by b, in an order that `across_segments` puts right.
  template <class V>
  static INLINE Pair<V> unzip_in_segments(V a, V b) {
    return {shuffle<EveryOtherInSegment<V, 0>>(a, b), shuffle<EveryOtherInSegment<V, 1>>(a, b)};
  }

  // Its own inverse.
  template <class V>
  static INLINE V across_segments(V v) {
    return v;
  }

  // Stores at an aligned address, past the caches if kCanStream.
  template <class V>
  static INLINE void stream(void* p, V v) {
    std::memcpy(p, &v, sizeof(v));
  }

  // Keeps the compiler from loading or building a value again for each use.
  template <class V>
  static INLINE void keep_in_register(V&) {}
};

}  // namespace torchpool::cpu
