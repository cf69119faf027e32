// Unpooling and its transpose. A task takes its indices in order, so the last duplicate wins.
#include <algorithm>
#include <atomic>
#include <vector>

#include "cpu/runtime.h"
#include "cpu/simd/prefetch.h"

namespace torchpool {
using namespace cpu;
namespace {

// Some channels of one volume: the offsets of their first elements, and how many they are.
struct Part {
  int64_t pooled, unpooled, channels;
};

// Returns whether move(part, kIsPlanar) did for every part. Each thread has its own copy of
// `move`.
template <class Move>
bool for_each_part(const UnpoolGeometry& g, const Move& move) {
  // Cutting the channels costs locality, so it is only for want of volumes. Values are only moved,
  // so for once the cut may depend on the threads.
  constexpr int64_t kMinChannels = 32;
  const int64_t wanted = ceil_div(thread_count(), g.outer);
  const int64_t channels =
      std::min(g.inner, ceil_div(g.inner, wanted * kMinChannels) * kMinChannels);
  const int64_t parts = ceil_div(g.inner, channels);
  std::atomic<bool> all_in_range{true};
  parallel_for(
      g.outer * parts, ceil_div(kParallelElements, g.unpooled * channels),
      [&](int64_t begin, int64_t end) {
        Move own = move;
        for (int64_t task = begin; task < end; ++task) {
          const int64_t volume = task / parts * g.inner, channel = task % parts * channels;
          const Part part{volume * g.pooled + channel, volume * g.unpooled + channel,
                          std::min(channels, g.inner - channel)};
          if (!(g.inner == 1 ? own(part, std::true_type{}) : own(part, std::false_type{}))) {
            all_in_range = false;
          }
        }
      });
  return all_in_range;
}

bool is_below(int64_t index, int64_t end) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(end);
}

// Pooling's indices mostly rise, so the result is cleared just ahead of them, and is still in cache
// when they write to it.
template <class T, bool kIsPlanar>
NOINLINE bool unpool_part(const UnpoolGeometry g, int64_t part_channels, const T* values,
                          const int64_t* indices, T* output) {
  const int64_t inner = kIsPlanar ? 1 : g.inner, channels = kIsPlanar ? 1 : part_channels;
  const int64_t lead = ceil_div(4096 / sizeof(T), channels);
  int64_t cleared = 0;
  const auto clear_to = [&](int64_t end) {
    if (channels == inner) std::fill(output + cleared * inner, output + end * inner, T{0});
    for (int64_t pixel = cleared; channels < inner && pixel < end; ++pixel) {
      std::fill_n(output + pixel * inner, channels, T{0});
    }
    cleared = end;
  };
  for (int64_t pixel = 0; pixel < g.pooled * inner; pixel += inner) {
#pragma GCC unroll 4
    for (int64_t c = 0; c < channels; ++c) {
      const int64_t index = indices[pixel + c];
      if (__builtin_expect(!is_below(index, cleared), false)) {
        if (index == kNoIndex) continue;
        if (!is_below(index, g.unpooled)) return false;
        clear_to(std::min(index + lead, g.unpooled));
        if (channels == inner) {
          const auto next = reinterpret_cast<uintptr_t>(output + cleared * inner);
          Lookahead{next, lead * inner * static_cast<int64_t>(sizeof(T))}.advance();
        }
      }
      output[index * inner + c] = values[pixel + c];
    }
  }
  clear_to(g.unpooled);
  return true;
}

// Goes backwards, so that the first to reach an element is the one that won it.
template <class T, bool kIsPlanar>
NOINLINE bool transpose_part(const UnpoolGeometry g, int64_t part_channels, const T* input,
                             const int64_t* indices, T* output, uint8_t* is_free) {
  const int64_t inner = kIsPlanar ? 1 : g.inner, channels = kIsPlanar ? 1 : part_channels;
  std::fill_n(is_free, g.unpooled * channels, true);
  for (int64_t pixel = (g.pooled - 1) * inner; pixel >= 0; pixel -= inner) {
#pragma GCC unroll 4
    for (int64_t c = channels - 1; c >= 0; --c) {
      const int64_t index = indices[pixel + c];
      T value = 0;
      if (__builtin_expect(is_below(index, g.unpooled), true)) {
        const int64_t at = index * inner + c;
        value = input[at] * std::exchange(is_free[index * channels + c], false);
        prefetch(reinterpret_cast<uintptr_t>(input + at) - kPrefetchLeadBytes / 4);
      } else if (index != kNoIndex) {
        return false;
      }
      output[pixel + c] = value;
    }
  }
  return true;
}

}  // namespace

bool Kernels::unpool(const UnpoolGeometry& g, int element_size, const void* values,
                     const int64_t* indices, void* output) const {
  bool in_range = true;
  with_bits_type(element_size, [&](auto element) {
    using T = decltype(element);
    in_range = for_each_part(g, [&](Part part, auto is_planar) {
      return unpool_part<T, is_planar>(
          g, part.channels, static_cast<const T*>(values) + part.pooled, indices + part.pooled,
          static_cast<T*>(output) + part.unpooled);
    });
  });
  return in_range;
}

bool Kernels::unpool_transpose(const UnpoolGeometry& g, int element_size, const void* input,
                               const int64_t* indices, void* output) const {
  bool in_range = true;
  with_bits_type(element_size, [&](auto element) {
    using T = decltype(element);
    in_range =
        for_each_part(g, [&, flags = std::vector<uint8_t>()](Part part, auto is_planar) mutable {
          flags.resize(g.unpooled * part.channels);
          return transpose_part<T, is_planar>(
              g, part.channels, static_cast<const T*>(input) + part.unpooled, indices + part.pooled,
              static_cast<T*>(output) + part.pooled, flags.data());
        });
  });
  return in_range;
}

}  // namespace torchpool
