// Arithmetic on vectors, for whichever instruction set is being compiled.
#pragma once

#if defined(__AVX2__)
#include "cpu/simd/avx2.h"
#elif defined(__aarch64__)
#include "cpu/simd/neon.h"
#else
#include "cpu/simd/portable.h"
namespace torchpool::cpu {
using Isa = Portable;
}
#endif

namespace torchpool::cpu {

template <class F, int... I>
INLINE void unroll(const F& f, std::integer_sequence<int, I...>) {
  (f(I), ...);
}

// Calls f(0) to f(kCount - 1) without a loop, so that arrays indexed by them stay in registers.
template <int kCount, class F>
INLINE void unroll(const F& f) {
  unroll(f, std::make_integer_sequence<int, kCount>{});
}

template <class V, class T>
INLINE V splat(T value) {
  return static_cast<LaneOf<V>>(value) - V{};
}

// Like splat, but made once. Short of registers, GCC rebuilds a known one in three instructions
// wherever it is used.
template <class V>
INLINE V constant(LaneOf<V> value) {
  V v = splat<V>(value);
  if (value != 0) Isa::keep_in_register(v);
  return v;
}

template <class V, class F, int... I>
INLINE V generate(const F& lane, std::integer_sequence<int, I...>) {
  return V{static_cast<LaneOf<V>>(lane(I))...};
}

// The vector whose lane i is lane(i).
template <class V, class F>
INLINE V generate(const F& lane) {
  return generate<V>(lane, std::make_integer_sequence<int, kLanesOf<V>>{});
}

template <class V>
INLINE V iota() {
  return generate<V>([](int i) INLINED { return i; });
}

// The mask of lanes [0, count).
template <class V>
INLINE BitsOf<V> first_lanes(int count) {
  return (BitsOf<V>)(iota<SignedOf<V>>() < splat<SignedOf<V>>(count));
}

// 0 in the lanes that `mask` clears.
template <class M, class V>
INLINE V keep(M mask, V v) {
  return (V)((M)v & mask);
}

template <class V>
INLINE auto half_of(V v, int which) {
  Vec<LaneOf<V>, kLanesOf<V> / 2> half;
  std::memcpy(&half, reinterpret_cast<const char*>(&v) + which * sizeof(half), sizeof(half));
  return half;
}

// Calls f(start, count) for vectors that cover [0, length). Only a run shorter than a vector
// has a partial one; otherwise the last is moved back to overlap its neighbour.
template <int kLanes, class F>
INLINE void for_each_vector(int64_t length, const F& f) {
  const int count = length < kLanes ? length : kLanes;
  for (int64_t start = 0; start < length; start += kLanes) {
    f(start < length - count ? start : length - count, count);
  }
}

}  // namespace torchpool::cpu
