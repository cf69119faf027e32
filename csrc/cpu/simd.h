// A thin layer over the compiler's vector extensions, which cover SSE2, AVX2 and NEON alike.
// Intrinsics appear only where GCC's own lowering is markedly slower.
#pragma once

#include <algorithm>
#include <cstring>
#include <utility>

#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "cpu/types.h"

#define TORCHPOOL_INLINE inline __attribute__((always_inline))
#define TORCHPOOL_INLINE_LAMBDA __attribute__((always_inline))

namespace torchpool::cpu {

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

// Comparison results, and integers as wide as V's lanes. Unsigned, so that they may wrap.
template <class V>
using BitsOf = Vec<Unsigned<sizeof(LaneOf<V>)>, kLanesOf<V>>;

template <class V>
TORCHPOOL_INLINE auto as_signed(V v) {
  return (Vec<std::make_signed_t<LaneOf<V>>, kLanesOf<V>>)v;
}

template <class V, class F, int... I>
TORCHPOOL_INLINE V generate(const F& lane, std::integer_sequence<int, I...>) {
  return V{static_cast<LaneOf<V>>(lane(I))...};
}

// The vector whose lane i is lane(i).
template <class V, class F>
TORCHPOOL_INLINE V generate(const F& lane) {
  return generate<V>(lane, std::make_integer_sequence<int, kLanesOf<V>>{});
}

template <class F, int... I>
TORCHPOOL_INLINE void unroll(const F& f, std::integer_sequence<int, I...>) {
  (f(I), ...);
}

// Calls f(0) to f(kCount - 1) without a loop, so that arrays indexed by them stay in registers.
template <int kCount, class F>
TORCHPOOL_INLINE void unroll(const F& f) {
  unroll(f, std::make_integer_sequence<int, kCount>{});
}

template <class V, class T>
TORCHPOOL_INLINE std::decay_t<V> splat(T value) {
  return static_cast<LaneOf<V>>(value) - V{};
}

template <class V>
TORCHPOOL_INLINE V iota() {
  return generate<V>([](int i) { return i; });
}

template <class V, class HalfVector>
TORCHPOOL_INLINE V concatenate(HalfVector low, HalfVector high) {
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) return (V)_mm256_set_m128i((__m128i)high, (__m128i)low);
#endif
  constexpr int half = kLanesOf<HalfVector>;
  return generate<V>([&](int i) { return i < half ? low[i] : high[i - half]; });
}

template <class Pattern, class V, int... I>
TORCHPOOL_INLINE V shuffle(V a, V b, std::integer_sequence<int, I...>) {
#ifdef __clang__
  return __builtin_shufflevector(a, b, Pattern::source(I)...);
#else
  return __builtin_shuffle(a, b, BitsOf<V>{Pattern::source(I)...});
#endif
}

// Lane i is lane Pattern::source(i) of a followed by b.
template <class Pattern, class V>
TORCHPOOL_INLINE V shuffle(V a, V b) {
  return shuffle<Pattern>(a, b, std::make_integer_sequence<int, kLanesOf<V>>{});
}

template <int kParity>
struct EveryOther {
  static constexpr int source(int i) { return 2 * i + kParity; }
};

// Shuffles are cheap within a 16-byte block, which has this many lanes.
template <int kLanes>
constexpr int kBlockLanes = kLanes * 16 / kVectorBytes;

template <int kLanes, int kParity>
struct EveryOtherInBlock {
  static constexpr int kBlock = kBlockLanes<kLanes>;
  static constexpr int source(int i) {
    return i / kBlock * kBlock + i * 2 % kBlock + kParity + (i % kBlock < kBlock / 2 ? 0 : kLanes);
  }
};

template <class V>
TORCHPOOL_INLINE V permute(V v, BitsOf<V> source) {
#ifdef __clang__
  return generate<V>([&](int i) { return v[source[i]]; });
#else
  return __builtin_shuffle(v, source);
#endif
}

// Each lane of `mask` is all ones or all zeros.
template <class M, class V>
TORCHPOOL_INLINE V select(M mask, V if_set, V if_clear) {
#ifdef __AVX2__
  // GCC puts a comparison before the intrinsic, whenever it cannot see that the mask came from one.
  if constexpr (sizeof(V) == 32) {
    V selected;
    asm("vpblendvb %3, %2, %1, %0" : "=x"(selected) : "x"(if_clear), "xm"(if_set), "x"(mask));
    return selected;
  }
#endif
  return (V)(((M)if_set & mask) | ((M)if_clear & ~mask));
}

template <class M, class V>
TORCHPOOL_INLINE V keep(M mask, V v) {
  return (V)((M)v & mask);
}

template <class M>
TORCHPOOL_INLINE bool is_all_ones(M mask) {
  const M ones = ~M{};
  return std::memcmp(&mask, &ones, sizeof(mask)) == 0;
}

// GCC would otherwise load a value again for each use.
template <class V>
TORCHPOOL_INLINE void keep_in_register([[maybe_unused]] V& v) {
#ifdef __x86_64__
  asm("" : "+x"(v));
#endif
}

// Like splat, but made once. Short of registers, GCC rebuilds a known one in three instructions
// wherever it is used.
template <class V>
TORCHPOOL_INLINE V constant(LaneOf<V> value) {
  V v = splat<V>(value);
  if (value != 0) keep_in_register(v);
  return v;
}

// `a` if either is NaN.
template <class V>
TORCHPOOL_INLINE V larger(V a, V b) {
#ifdef __AVX2__
  if constexpr (std::is_same_v<V, Vec<float>>) return _mm256_max_ps(b, a);
#endif
  return b > a ? b : a;
}

template <class V>
TORCHPOOL_INLINE BitsOf<V> either_is_nan(V a, V b) {
#ifdef __AVX2__
  if constexpr (std::is_same_v<V, Vec<float>>) return (BitsOf<V>)_mm256_cmp_ps(a, b, _CMP_UNORD_Q);
#endif
  return (BitsOf<V>)((a != a) | (b != b));
}

// Converts lanes that fit their new type, or integers by dropping high bits.
template <class To, class From>
TORCHPOOL_INLINE To convert(From v) {
#ifdef __AVX2__
  if constexpr (std::is_same_v<From, Vec<uint16_t>> && sizeof(To) == 16) {
    const auto low = (__m256i)(v & 0xff);
    return (To)_mm_packus_epi16(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
  }
  if constexpr (std::is_same_v<From, Vec<uint32_t>> && sizeof(To) == 8) {
    const __m256i bytes = _mm256_shuffle_epi8((__m256i)v, _mm256_set1_epi32(0x0c080400));
    return (To)_mm_unpacklo_epi32(_mm256_castsi256_si128(bytes),
                                  _mm256_extracti128_si256(bytes, 1))[0];
  }
#endif
  return __builtin_convertvector(v, To);
}

template <class V>
TORCHPOOL_INLINE V load_raw(const void* p) {
  V v;
  std::memcpy(&v, p, sizeof(v));
  return v;
}

// Loads one element for each lane, widened to the lane's type.
template <class V, class T>
TORCHPOOL_INLINE V load(const T* p) {
  constexpr int n = kLanesOf<V>;
  if constexpr (std::is_same_v<T, BFloat16>) {
    return (V)(load<BitsOf<V>>(reinterpret_cast<const uint16_t*>(p)) << 16);
#ifdef __AVX2__
  } else if constexpr (std::is_same_v<T, Half>) {
    return _mm256_cvtph_ps(load_raw<__m128i>(p));
  } else if constexpr (std::is_same_v<V, Vec<uint32_t>> && sizeof(T) == 2) {
    return (V)_mm256_cvtepu16_epi32(load_raw<__m128i>(p));
  } else if constexpr (std::is_same_v<V, Vec<uint32_t>> && sizeof(T) == 1) {
    return (V)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load_raw<int64_t>(p)));
  } else if constexpr (std::is_same_v<V, Vec<uint16_t>> && sizeof(T) == 1) {
    return (V)_mm256_cvtepu8_epi16(load_raw<__m128i>(p));
#else
  } else if constexpr (std::is_same_v<T, Half>) {
    return generate<V>([p](int i) {
      return static_cast<float>(Half(load_raw<uint16_t>(p + i), Half::from_bits()));
    });
#endif
  } else {
    return convert<V>(load_raw<Vec<T, n>>(p));
  }
}

// Lanes past `count` are 0.
template <class V, class T>
__attribute__((noinline)) V load_first(const T* p, int64_t count) {
  T elements[kLanesOf<V>] = {};
  std::copy_n(p, count, elements);
  return load<V>(elements);
}

// To nearest even, in the high half of each lane. A NaN here came from a bfloat16 or is the default
// one. Its low bits are clear, so it survives.
template <class V>
TORCHPOOL_INLINE BitsOf<V> round_to_bfloat16(V v) {
  using Bits = BitsOf<V>;
  return (Bits)v + constant<Bits>(0x7fff) + ((Bits)v >> 16 & constant<Bits>(1));
}

// Each lane holds one of `even`, then one of `odd`.
template <class V>
TORCHPOOL_INLINE BitsOf<V> pair_as_bfloat16(V even, V odd) {
  const BitsOf<V> low = round_to_bfloat16(even) >> 16, high = round_to_bfloat16(odd);
#ifdef __AVX2__
  return (BitsOf<V>)_mm256_blend_epi16((__m256i)low, (__m256i)high, 0xaa);
#else
  return low | (high & 0xffff0000);
#endif
}

// The lanes as elements of type T, rounded to nearest even.
template <class T, class V>
TORCHPOOL_INLINE auto narrow(V v) {
  using Halves = Vec<uint16_t, kLanesOf<V>>;
  if constexpr (std::is_same_v<T, BFloat16>) {
#ifdef __AVX2__
    const __m256i high_halves =
        _mm256_shuffle_epi8((__m256i)round_to_bfloat16(v), _mm256_set1_epi64x(0x0f0e0b0a07060302));
    return (Halves)_mm256_castsi256_si128(_mm256_permute4x64_epi64(high_halves, 0x08));
#else
    return convert<Halves>(round_to_bfloat16(v) >> 16);
#endif
  } else if constexpr (std::is_same_v<T, Half>) {
#ifdef __AVX2__
    return (Halves)_mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT);
#else
    return generate<Halves>([v](int i) { return Half(v[i]).x; });
#endif
  } else {
    return convert<Vec<T, kLanesOf<V>>>(v);
  }
}

// Copies between kMin and 2 * kLargest bytes with two overlapping moves.
template <size_t kLargest, size_t kMin>
TORCHPOOL_INLINE void copy_short(char* to, const char* from, size_t bytes) {
  if constexpr (kLargest > kMin) {
    if (bytes < kLargest) return copy_short<kLargest / 2, kMin>(to, from, bytes);
  }
  std::memcpy(to, from, kLargest);
  std::memcpy(to + bytes - kLargest, from + bytes - kLargest, kLargest);
}

// Stores the first `count` lanes, which is at least one.
template <class T, class V>
TORCHPOOL_INLINE void store(T* p, V v, int count = kLanesOf<V>) {
#ifdef __AVX2__
  if constexpr (std::is_same_v<T, int64_t> && std::is_same_v<V, Vec<int32_t>>) {
    const auto widened = [](__m128i half) { return (Vec<int64_t>)_mm256_cvtepi32_epi64(half); };
    store(p, widened(_mm256_castsi256_si128((__m256i)v)), std::min(count, 4));
    if (count > 4) store(p + 4, widened(_mm256_extracti128_si256((__m256i)v, 1)), count - 4);
    return;
  }
#endif
  const auto elements = narrow<T>(v);
  if (__builtin_expect(count == kLanesOf<V>, true)) {
    std::memcpy(static_cast<void*>(p), &elements, sizeof(elements));
  } else {
    const auto spilled = elements;
    copy_short<sizeof(elements) / 2, sizeof(T)>(
        reinterpret_cast<char*>(p), reinterpret_cast<const char*>(&spilled), count * sizeof(T));
  }
}

// Calls f(start, count) for vectors that cover [0, length). Only a run shorter than a vector
// has a partial one; otherwise the last is moved back to overlap its neighbour.
template <int kLanes, class F>
TORCHPOOL_INLINE void for_each_vector(int64_t length, const F& f) {
  const int count = std::min<int64_t>(length, kLanes);
  for (int64_t start = 0; start < length; start += kLanes) {
    f(std::min(start, length - count), count);
  }
}

}  // namespace torchpool::cpu
