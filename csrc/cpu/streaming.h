// Writes large results past the caches, which spares reading their lines first.
#pragma once

#include "cpu/lookahead.h"
#include "cpu/operands.h"
#include "cpu/simd.h"

namespace torchpool::cpu {

// A smaller result may still be in the cache when it is read. Only whole lines can be streamed.
inline bool pays_to_stream([[maybe_unused]] const Operands& operands,
                           [[maybe_unused]] int element_bytes) {
#ifdef __AVX2__
  constexpr int64_t kMinBytes = 12 << 20;
  const Geometry& g = operands.geometry;
  const int64_t pixel_bytes = g.inner * element_bytes;
  const int64_t pixels = g.outer * (operands.transposed ? g.input_volume() : g.output_volume());
  return pixels * pixel_bytes >= kMinBytes && pixel_bytes % kLineBytes == 0 &&
         reinterpret_cast<uintptr_t>(operands.output) % kLineBytes == 0;
#else
  return false;
#endif
}

template <class T, class V>
TORCHPOOL_INLINE void stream(T* p, V v) {
#ifdef __AVX2__
  const auto elements = narrow<T>(v);
  if constexpr (sizeof(elements) == 32) {
    _mm256_stream_si256(reinterpret_cast<__m256i*>(p), (__m256i)elements);
  } else {
    _mm_stream_si128(reinterpret_cast<__m128i*>(p), (__m128i)elements);
  }
#else
  store(p, v);
#endif
}

// Makes what this thread has streamed visible to others.
inline void finish_streaming() {
#ifdef __AVX2__
  _mm_sfence();
#endif
}

// Writes `length` elements, whose vector at x is lanes_at(x).
template <class T, class LanesAt>
TORCHPOOL_INLINE void write_run(T* to, int64_t length, bool streams, const LanesAt& lanes_at) {
  constexpr int kLanes = kLanesOf<decltype(lanes_at(0))>;
  if (streams) {
    for (int64_t x = 0; x < length; x += kLanes) stream(to + x, lanes_at(x));
    return;
  }
  for_each_vector<kLanes>(length, [&](int64_t x, int count) TORCHPOOL_INLINE_LAMBDA {
    prefetch_ahead_of(to + x);
    store(to + x, lanes_at(x), count);
  });
}

}  // namespace torchpool::cpu
