// Unpooling and its transpose. A task takes its indices in order, so the last duplicate wins.
#include <algorithm>
#include <atomic>
#include <vector>

#include "cpu/cpu_kernels.h"
#include "cpu/parallel.h"
#include "cpu/types.h"

namespace torchpool::cpu {
namespace {

// Channels [channel, channel + channels) of one volume, as offsets of its first element.
struct Block {
  int64_t pooled, unpooled, channels;
};

// Returns whether move(block) did for every block. It is given a copy of `move` for each thread.
template <class Move>
bool for_each_block(const UnpoolGeometry& g, const Move& move) {
  // Cutting the channels costs locality, so it is only for want of volumes.
  constexpr int64_t kMinTasks = 16, kMinChannels = 32;
  const int64_t channels = std::min(
      g.inner, ceil_div(g.inner, ceil_div(kMinTasks, g.outer) * kMinChannels) * kMinChannels);
  const int64_t blocks = ceil_div(g.inner, channels);
  std::atomic<bool> all_in_range{true};
  parallel_for(g.outer * blocks, ceil_div(kParallelElements, g.unpooled * channels),
               [&](int64_t begin, int64_t end) {
                 Move own = move;
                 for (int64_t task = begin; task < end; ++task) {
                   const int64_t volume = task / blocks * g.inner,
                                 channel = task % blocks * channels;
                   if (!own({volume * g.pooled + channel, volume * g.unpooled + channel,
                             std::min(channels, g.inner - channel)})) {
                     all_in_range = false;
                   }
                 }
               });
  return all_in_range;
}

bool is_inside(int64_t index, int64_t volume) {
  return static_cast<uint64_t>(index) < static_cast<uint64_t>(volume);
}

}  // namespace

bool CpuKernels::unpool(const UnpoolGeometry& g, int element_size, const void* values,
                        const int64_t* indices, void* output) const {
  bool in_range = true;
  with_bits_type(element_size, [&](auto element) {
    using T = decltype(element);
    in_range = for_each_block(g, [=](const Block block) {
      const auto [outer, pooled, unpooled, inner] = g;
      const T* const from = static_cast<const T*>(values) + block.pooled;
      const int64_t* const index = indices + block.pooled;
      T* const to = static_cast<T*>(output) + block.unpooled;
      const int64_t runs = block.channels == inner ? 1 : unpooled;
      for (int64_t r = 0; r < runs; ++r) {
        std::fill_n(to + r * inner, unpooled / runs * block.channels, T{0});
      }
      for (int64_t pixel = 0; pixel < pooled * inner; pixel += inner) {
        for (int64_t c = 0; c < block.channels; ++c) {
          const int64_t target = index[pixel + c];
          if (is_inside(target, unpooled)) {
            to[target * inner + c] = from[pixel + c];
          } else if (target != kNoIndex) {
            return false;
          }
        }
      }
      return true;
    });
  });
  return in_range;
}

bool CpuKernels::unpool_transpose(const UnpoolGeometry& g, int element_size, const void* input,
                                  const int64_t* indices, void* output) const {
  bool in_range = true;
  with_bits_type(element_size, [&](auto element) {
    using T = decltype(element);
    in_range = for_each_block(g, [=, taken = std::vector<uint8_t>()](const Block block) mutable {
      const auto [outer, pooled, unpooled, inner] = g;
      const T* const from = static_cast<const T*>(input) + block.unpooled;
      const int64_t* const index = indices + block.pooled;
      T* const to = static_cast<T*>(output) + block.pooled;
      taken.assign(unpooled * block.channels, false);
      uint8_t* const is_taken = taken.data();
      for (int64_t pixel = (pooled - 1) * inner; pixel >= 0; pixel -= inner) {
        for (int64_t c = 0; c < block.channels; ++c) {
          const int64_t source = index[pixel + c];
          T value = 0;
          if (is_inside(source, unpooled)) {
            if (!std::exchange(is_taken[source * block.channels + c], true)) {
              value = from[source * inner + c];
            }
          } else if (source != kNoIndex) {
            return false;
          }
          to[pixel + c] = value;
        }
      }
      return true;
    });
  });
  return in_range;
}

}  // namespace torchpool::cpu
