// Moves elements between lanes: into phases and back, and across the diagonal of a matrix.
//
// Phase p of a run at stride s is its elements p, p + s, p + 2s, ...
#pragma once

#include "cpu/simd/memory.h"

namespace torchpool::cpu {

template <class V>
INLINE Pair<V> unzip(V a, V b) {
  const Pair<V> pair = Isa::unzip_in_segments(a, b);
  return {Isa::across_segments(pair.even), Isa::across_segments(pair.odd)};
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
  static INLINE V of(V a, V b, V c) {
    const V blended = shuffle<Blend<2>>(shuffle<Blend<1>>(a, b), c);
    return shuffle<EveryThird>(blended, blended);
  }
};

// A loader for one phase. The compiler shares the work among the phases of one run.
// Without kInOrder, lanes come as Isa::unzip_in_segments leaves them.
template <int kStride, bool kInOrder = true>
struct Phase {
  int phase;

  template <class V, class T>
  INLINE V get(const T* data, int64_t at) const {
    constexpr int n = kLanesOf<V>;
    const T* const p = data + at;
    if constexpr (kStride == 1) {
      return load<V>(p);
    } else if constexpr (kStride == 2 && kInOrder && std::is_same_v<T, BFloat16>) {
      return (V)(phase == 0 ? load_raw<Words>(p) << 16 : load_raw<Words>(p) & 0xffff0000);
    } else if constexpr (kStride == 2) {
      const Pair<V> pair = Isa::unzip_in_segments(load<V>(p), load<V>(p + n));
      const V v = phase == 0 ? pair.even : pair.odd;
      return kInOrder ? Isa::across_segments(v) : v;
    } else if constexpr (kStride == 3) {
      const V a = load<V>(p), b = load<V>(p + n), c = load<V>(p + 2 * n);
      return phase == 0   ? EveryThird<n, 0>::of(a, b, c)
             : phase == 1 ? EveryThird<n, 1>::of(a, b, c)
                          : EveryThird<n, 2>::of(a, b, c);
    } else {
      static_assert(kStride == 4);
      const Phase<2> coarse{phase % 2};
      const Pair<V> pair = unzip(coarse.get<V>(p, 0), coarse.get<V>(p, 2 * n));
      return phase < 2 ? pair.even : pair.odd;
    }
  }
};

// Lanes of a and b in turns, from the low or the high half of each kSpan lanes.
template <class V, int kHalf, int kSpan = kLanesOf<V>>
struct Zip {
  static constexpr int source(int i) {
    return i / kSpan * kSpan + kHalf * kSpan / 2 + i % kSpan / 2 + i % 2 * kLanesOf<V>;
  }
};

// Stores two phases of stride 2.
template <class T, class V>
INLINE void store_zipped(T* p, V even, V odd) {
  if constexpr (std::is_same_v<T, BFloat16>) {
    const Words pairs = Isa::zip_high_halves(round_to_bfloat16(even), round_to_bfloat16(odd));
    std::memcpy(p, &pairs, sizeof(pairs));
  } else {
    store(p, shuffle<Zip<V, 0>>(even, odd));
    store(p + kLanesOf<V>, shuffle<Zip<V, 1>>(even, odd));
  }
}

// to[c * rows + r] = from[r * columns + c]. Both need slack, for whole vectors of rows and columns.
template <class T>
void transpose(const void* from, void* to, int64_t rows, int64_t columns) {
  using V = Vec<T>;
  constexpr int kLanes = kLanesOf<V>, n = kSegmentLanes<V>;
  // The last rows go first, since their vectors spill into the start of the next column.
  for (int64_t r = (rows - 1) / kLanes * kLanes; r >= 0; r -= kLanes) {
    for (int64_t c = 0; c < columns; c += n) {
      const T* const first = static_cast<const T*>(from) + r * columns + c;
      V v[n];
      unroll<n>([&](int i)
                    INLINED { v[i] = Isa::load_segments(first + i * columns, n * columns); });
#pragma GCC unroll 2
      for (int zipped = 1; zipped < n; zipped *= 2) {
        V next[n];
        unroll<n / 2>([&](int i) INLINED {
          next[2 * i] = shuffle<Zip<V, 0, n>>(v[i], v[i + n / 2]);
          next[2 * i + 1] = shuffle<Zip<V, 1, n>>(v[i], v[i + n / 2]);
        });
        unroll<n>([&](int i) INLINED { v[i] = next[i]; });
      }
      unroll<n>([&](int i) INLINED { store(static_cast<T*>(to) + (c + i) * rows + r, v[i]); });
    }
  }
}

}  // namespace torchpool::cpu
