// Takes the elements of a run apart into phases, and puts them together again.
#pragma once

#include <array>

#include "cpu/simd.h"

namespace torchpool::cpu {

// Between lanes in their own order and the order of unzip_by_block, either way.
template <class V>
TORCHPOOL_INLINE V across_blocks(V v) {
#ifdef __AVX2__
  return (V)_mm256_permute4x64_epi64((__m256i)v, 0xd8);
#else
  return v;
#endif
}

// The even and the odd lanes of a followed by b, within 16-byte blocks, where shuffles are cheap.
template <class V>
TORCHPOOL_INLINE std::array<V, 2> unzip_by_block(V a, V b) {
#ifdef __AVX2__
  if constexpr (sizeof(LaneOf<V>) < 4) {
    const __m256i evens_first = _mm256_broadcastsi128_si256(
        sizeof(LaneOf<V>) == 1
            ? _mm_setr_epi8(0, 2, 4, 6, 8, 10, 12, 14, 1, 3, 5, 7, 9, 11, 13, 15)
            : _mm_setr_epi8(0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15));
    const __m256i x = _mm256_shuffle_epi8((__m256i)a, evens_first);
    const __m256i y = _mm256_shuffle_epi8((__m256i)b, evens_first);
    return {(V)_mm256_unpacklo_epi64(x, y), (V)_mm256_unpackhi_epi64(x, y)};
  }
#endif
  return {shuffle<EveryOtherInBlock<kLanesOf<V>, 0>>(a, b),
          shuffle<EveryOtherInBlock<kLanesOf<V>, 1>>(a, b)};
}

template <class V>
TORCHPOOL_INLINE std::array<V, 2> unzip(V a, V b) {
  const auto [even, odd] = unzip_by_block(a, b);
  return {across_blocks(even), across_blocks(odd)};
}

// Every third element falls in another lane of its vector, so blends collect them, out of order.
template <int kLanes, int kPhase>
struct EveryThird {
  template <int kVector>
  struct Blend {
    static constexpr int source(int i) {
      return (kVector * kLanes + i) % 3 == kPhase ? i + kLanes : i;
    }
  };
  static constexpr int source(int i) { return (3 * i + kPhase) % kLanes; }

  template <class V>
  static TORCHPOOL_INLINE V of(V a, V b, V c) {
    const V blended = shuffle<Blend<2>>(shuffle<Blend<1>>(a, b), c);
    return shuffle<EveryThird>(blended, blended);
  }
};

// Element i of phase p is cells[i * kStride + p].
template <int kStride, class V, class T>
TORCHPOOL_INLINE std::array<V, kStride> load_phases(const T* cells) {
  constexpr int n = kLanesOf<V>;
  if constexpr (kStride == 1) {
    return {load<V>(cells)};
  } else if constexpr (kStride == 2 && std::is_same_v<T, BFloat16>) {
    const auto pairs = load_raw<BitsOf<V>>(cells);
    return {(V)(pairs << 16), (V)(pairs & 0xffff0000)};
  } else if constexpr (kStride == 2) {
    return unzip(load<V>(cells), load<V>(cells + n));
  } else if constexpr (kStride == 3) {
    const V a = load<V>(cells), b = load<V>(cells + n), c = load<V>(cells + 2 * n);
    return {EveryThird<n, 0>::of(a, b, c), EveryThird<n, 1>::of(a, b, c),
            EveryThird<n, 2>::of(a, b, c)};
  } else {
    static_assert(kStride == 4);
    const auto low = load_phases<2, V>(cells), high = load_phases<2, V>(cells + 2 * n);
    const auto even = unzip(low[0], high[0]), odd = unzip(low[1], high[1]);
    return {even[0], odd[0], even[1], odd[1]};
  }
}

template <int kLanes, int kHalf = 0>
struct Zip {
  static constexpr int source(int i) { return kHalf * kLanes / 2 + i / 2 + i % 2 * kLanes; }
};

// The inverse of load_phases<2>.
template <class T, class V>
TORCHPOOL_INLINE void store_zipped(T* cells, V even, V odd) {
  constexpr int n = kLanesOf<V>;
  if constexpr (std::is_same_v<T, BFloat16>) {
    store(reinterpret_cast<uint32_t*>(cells), pair_as_bfloat16(even, odd));
  } else {
    store(cells, shuffle<Zip<n, 0>>(even, odd));
    store(cells + n, shuffle<Zip<n, 1>>(even, odd));
  }
}

// Half a vector from each of two phases, in turns.
template <class V, class T>
TORCHPOOL_INLINE V load_zipped(const T* even, const T* odd) {
  return shuffle<Zip<kLanesOf<V>>>(load<V>(even), load<V>(odd));
}

}  // namespace torchpool::cpu
