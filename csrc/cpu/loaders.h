// Ways to fill a vector's lanes from memory, starting at element `at`.
#pragma once

#include "cpu/simd.h"

namespace torchpool::cpu {

// A loader may leave lanes in another order than the outputs they serve. `arrange` puts a vector
// into that order and `restore` undoes it, so one shuffle at the end serves a whole window.
struct InOrder {
  template <class V>
  static TORCHPOOL_INLINE V arrange(V v) {
    return v;
  }
  template <class V>
  static TORCHPOOL_INLINE V restore(V v) {
    return v;
  }
};

struct Contiguous : InOrder {
  template <class V, class T>
  TORCHPOOL_INLINE V get(const T* data, int64_t at) const {
    return load<V>(data + at);
  }
};

// Contiguous, but reads nothing from element `end` on.
struct Bounded : InOrder {
  int64_t end;

  template <class V, class T>
  TORCHPOOL_INLINE V get(const T* data, int64_t at) const {
    if (__builtin_expect(at + kLanesOf<V> <= end, true)) return load<V>(data + at);
    return load_first<V>(data + at, end - at);
  }
};

// The others are made from each lane's offset and the bounds of the source, and use what they need.

// The offsets lie within one vector.
template <class Bits>
struct Permuted : InOrder {
  Bits source;

  Permuted(const int64_t* offsets, int64_t, int64_t)
      : source(generate<Bits>([offsets](int i) { return offsets[i]; })) {}

  template <class V, class T>
  TORCHPOOL_INLINE V get(const T* data, int64_t at) const {
#ifdef __AVX2__
    // Narrow elements fit in half a vector, where one cheap shuffle both moves and widens them.
    if constexpr (kLanesOf<V> == 8 && sizeof(T) == 1) {
      const __m256i bytes = _mm256_set1_epi64x(load_raw<int64_t>(data + at));
      return (V)_mm256_shuffle_epi8(bytes, (__m256i)(source | 0x80808000));
    }
    if constexpr (std::is_same_v<T, BFloat16>) {
      const __m256i halves = _mm256_broadcastsi128_si256(load_raw<__m128i>(data + at));
      return (V)_mm256_shuffle_epi8(halves, (__m256i)((source << 17 | source << 25) | 0x01008080));
    }
#endif
    return permute(load<V>(data + at), source);
  }
};

// Any offsets. A lane that would be read from outside the source gets its first element instead.
template <int kLanes>
struct Gathered : InOrder {
  int64_t offsets[kLanes], begin;
  uint64_t size;

  Gathered(const int64_t* lane_offsets, int64_t begin, int64_t end)
      : begin(begin), size(end - begin) {
    for (int i = 0; i < kLanes; ++i) offsets[i] = lane_offsets[i] - begin;
  }

  template <class V, class T>
  TORCHPOOL_INLINE V get(const T* data, int64_t at) const {
    return generate<V>([&](int i) TORCHPOOL_INLINE_LAMBDA {
      const uint64_t index = at + offsets[i];
      return (data + begin)[index < size ? index : 0];
    });
  }
};

// Every kStride-th of kStride * kLanes elements. No lane crosses a 16-byte block, which is slow.
template <int kStride, int kLanes, class Element>
struct Strided {
  static constexpr int kBlock = kBlockLanes<kLanes>;
  // Two bfloat16 fill a float lane, so a shift selects the even ones.
  static constexpr bool kShifts = kStride == 2 && std::is_same_v<Element, BFloat16>;

  Strided(const int64_t*, int64_t, int64_t) {}

  // The lane that serves output i.
  static constexpr int lane_of(int i) {
    if (kShifts) return i;
    if (kStride % 2 == 1) return i * kStride % kLanes;
    const int per_vector = kLanes / kStride, per_block = std::max(kBlock / kStride, 1);
    return i % per_vector / per_block * kBlock + i / per_vector * per_block + i % per_block;
  }
  static constexpr int output_of(int lane) {
    int i = 0;
    while (lane_of(i) != lane) ++i;
    return i;
  }
  struct Restore {
    static constexpr int source(int i) { return lane_of(i); }
  };
  struct Arrange {
    static constexpr int source(int lane) { return output_of(lane); }
  };
  template <int kVector>
  struct TakeFrom {
    static constexpr int source(int i) {
      return output_of(i) * kStride / kLanes == kVector ? i + kLanes : i;
    }
  };

  template <class V>
  static TORCHPOOL_INLINE V arrange(V v) {
    return shuffle<Arrange>(v, v);
  }
  template <class V>
  static TORCHPOOL_INLINE V restore(V v) {
    return shuffle<Restore>(v, v);
  }

  template <class V, class T>
  TORCHPOOL_INLINE V get(const T* data, int64_t at) const {
    const auto part = [&](int i)
                          TORCHPOOL_INLINE_LAMBDA { return load<V>(data + at + i * kLanes); };
    if constexpr (kStride == 1) {
      return part(0);
    } else if constexpr (kShifts) {
      return (V)(load_raw<BitsOf<V>>(data + at) << 16);
    } else if constexpr (kStride == 2) {
      return even(part(0), part(1));
    } else if constexpr (kStride == 3) {
      return shuffle<TakeFrom<2>>(shuffle<TakeFrom<1>>(part(0), part(1)), part(2));
    } else {
      static_assert(kStride == 4 && kBlock >= 4);
      return even(even(part(0), part(1)), even(part(2), part(3)));
    }
  }

 private:
  template <class V>
  static TORCHPOOL_INLINE V even(V a, V b) {
#ifdef __AVX2__
    if constexpr (sizeof(LaneOf<V>) == 2) {
      return (V)_mm256_packus_epi32((__m256i)((Vec<uint32_t>)a & 0xffff),
                                    (__m256i)((Vec<uint32_t>)b & 0xffff));
    }
#endif
    return shuffle<EveryOtherInBlock<kLanes, 0>>(a, b);
  }
};

}  // namespace torchpool::cpu
