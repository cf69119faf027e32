// Global pooling of floats under a mask. It reads a mask that broadcasts as it is, skips absent
// pixels, and hands the reduction a Block at a time, in `State of_block(block)`.
#pragma once

#include <vector>

#include "cpu/general/row_kernel.h"
#include "cpu/global/block.h"
#include "cpu/reduction/element.h"

namespace torchpool::cpu {

inline bool is_global(const Geometry& g) {
  return std::all_of(g.axes, g.axes + kAxes, [](const Axis& a) {
    const bool is_whole = a.kernel == a.input && a.pad_before == 0 && a.dilation == 1;
    return a.output == 1 && (a.adaptive || is_whole);
  });
}

// A *line* is one vector's way through the pixels. With one channel its lanes are adjacent pixels
// of a plane, and otherwise adjacent channels. A *tile* is the lines that go side by side.
template <class R>
class GlobalEngine {
  using V = typename R::V;
  using Lane = typename R::Lane;
  using Bits = BitsOf<V>;
  using State = typename R::State;
  static constexpr int kLanes = R::kLanes, kMostLines = 96;

  struct Tile {
    int64_t plane, channel;
    int lines;
  };

 public:
  GlobalEngine(const R& reduction, const Geometry& g, Mask mask)
      : reduction_(reduction),
        mask_(mask),
        outer_(g.outer),
        inner_(g.inner),
        volume_(g.input_volume()),
        is_planar_(g.inner == 1),
        tiles_per_plane_(ceil_div<int64_t>(g.inner, kMostLines * kLanes)),
        lines_(is_planar_ ? kLanes
                          : std::min<int64_t>(kMostLines, ceil_div<int64_t>(g.inner, kLanes))),
        // More rows of pixels than this would outrun the prefetchers.
        block_count_(is_planar_ ? Block<V>::kRoom : Block<V>::kRoom / 2) {}

  // `finish` turns a window's state into the one to write.
  template <class Finish>
  void run(const Finish& finish) const {
    note_variant([] {});
    const int64_t tiles =
        is_planar_ ? ceil_div<int64_t>(outer_, kLanes) : outer_ * tiles_per_plane_;
    const int64_t size = outer_ * volume_ * inner_ / tiles;
    // A few large tiles are cut into shares for the threads.
    const int64_t shares = std::clamp<int64_t>(std::min(size / kParallelElements, volume_), 1,
                                               ceil_div<int64_t>(16, tiles));
    parallel_for(tiles, ceil_div(kParallelElements, size), [&](int64_t begin, int64_t end) {
      std::vector<State> states(shares * lines_);
      for (int64_t i = begin; i < end; ++i) {
        const Tile tile = tile_at(i);
        reduce_shares(tile, shares, states.data());
        if (is_planar_) {
          const State merged = merge_lanes<kLanes>(reduction_, states.data());
          reduction_.write(Partial{tile.lines}, tile.plane, finish(merged));
          continue;
        }
        for (int64_t line = 0, c = tile.channel; line < tile.lines; ++line, c += kLanes) {
          const Partial storer{static_cast<int>(std::min<int64_t>(kLanes, inner_ - c))};
          reduction_.write(storer, tile.plane * inner_ + c, finish(states[line]));
        }
      }
    });
  }

 private:
  Tile tile_at(int64_t i) const {
    if (is_planar_) return {i * kLanes, 0, int(std::min<int64_t>(kLanes, outer_ - i * kLanes))};
    const int64_t channel = i % tiles_per_plane_ * kMostLines * kLanes;
    const int64_t lines =
        std::min<int64_t>(kMostLines, ceil_div<int64_t>(inner_ - channel, kLanes));
    return {i / tiles_per_plane_, channel, static_cast<int>(lines)};
  }

  void reduce_shares(const Tile& tile, int64_t shares, State* states) const {
    if (shares == 1) return reduce(tile, 0, volume_, states);
    parallel_for(shares, 1, [&](int64_t begin, int64_t end) {
      for (int64_t s = begin; s < end; ++s) {
        reduce(tile, volume_ * s / shares, volume_ * (s + 1) / shares, states + s * lines_);
      }
    });
    for (int64_t s = 1; s < shares; ++s) merge(states, states + s * lines_, tile.lines);
  }

  NOINLINE void merge(State* states, const State* later, int lines) const {
    for (int l = 0; l < lines; ++l) states[l] = reduction_.merge_interleaved(states[l], later[l]);
  }

  // Many pixels are merged as a tree, which keeps float32 sums accurate.
  void reduce(const Tile& tile, int64_t begin, int64_t end, State* states) const {
    if (end - begin <= kMaxChain / 4 * block_count_ * (is_planar_ ? kLanes : 1)) {
      return reduce_blocks(tile, begin, end, states);
    }
    const int64_t middle = begin + (end - begin) / (2 * kLanes) * kLanes;
    std::vector<State> later(tile.lines);
    reduce(tile, begin, middle, states), reduce(tile, middle, end, later.data());
    merge(states, later.data(), tile.lines);
  }

  void reduce_blocks(const Tile& tile, int64_t pixel, int64_t end, State* states) const {
    constexpr int kRoom = Block<V>::kRoom;
    const R reduction = reduction_;
    const Operand input = reduction.operands.inputs[0];
    const int64_t plane_size = volume_ * inner_, size = outer_ * plane_size;
    const int64_t step = is_planar_ ? kLanes : 1;
    const int64_t ahead = is_planar_ ? kPrefetchLeadBytes / 8 : block_count_ * inner_;
    int64_t pixels[kRoom], offsets[kRoom], staged_offsets[kRoom];
    Bits is_present[kRoom];
    V staged[kRoom];
    for (bool is_first = true; pixel < end; is_first = false) {
      int64_t mask_plane = tile.plane / mask_.repeats, mask_origin = -1;
      int count = 0, used = 0;
      for (; pixel < end && count < block_count_; pixel += step) {
        pixels[count] = pixel, offsets[count] = pixel * inner_, is_present[count] = ~Bits{};
        staged_offsets[count] = count * kLanes;
        count += mask_.has_channels || mask_.data[mask_plane * volume_ + pixel] != 0;
      }
      if (count == 0 && is_first) std::fill_n(states, tile.lines, reduction.empty());
      if (count == 0) return;
      for (int line = 0; line < tile.lines; ++line) {
        const int64_t plane = tile.plane + (is_planar_ ? line : 0);
        const int64_t channel = tile.channel + (is_planar_ ? 0 : line * kLanes);
        mask_plane += plane == (mask_plane + 1) * mask_.repeats;
        const bool masks_lanes = mask_.data != nullptr && mask_.has_channels;
        const int64_t wanted = masks_lanes ? mask_plane * plane_size + channel : 0;
        if (std::exchange(mask_origin, wanted) != wanted) {
          if (masks_lanes) read_mask(is_present, offsets, count, wanted);
          if (pixel > end) is_present[count - 1] &= first_lanes<V>(end + step - pixel);
          for (used = count; used > 1 && Isa::is_zero(is_present[used - 1]);) --used;
        }
        const int64_t origin = plane * plane_size + channel;
        Block<V> block{used,   reinterpret_cast<Lane*>(staged),   staged_offsets, 0, is_present,
                       pixels, is_planar_ ? iota<Bits>() : Bits{}};
        if (input.dtype == kDTypeOf<Lane> && origin + offsets[used - 1] + kLanes <= size) {
          block.data = static_cast<Lane*>(input.data) + origin;
          block.offsets = offsets, block.ahead = ahead;
        } else {
          stage(staged, offsets, used, origin, ahead);
        }
        State state = reduction.of_block(block);
        if (!is_first) state = reduction.merge(states[line], state);
        // GCC would copy the whole through the stack, in halves that stall the next load.
        unroll<R::kFields>([&](int f) INLINED { states[line][f] = state[f]; });
      }
    }
  }

  NOINLINE void read_mask(Bits* is_present, const int64_t* offsets, int count,
                          int64_t origin) const {
    const Bounded bytes{outer_ / mask_.repeats * volume_ * inner_};
    for (int i = 0; i < count; ++i) {
      is_present[i] = (Bits)(bytes.get<SignedOf<V>>(mask_.data, origin + offsets[i]) > 0);
    }
  }

  // For elements that need converting, and for the end of the tensor.
  NOINLINE void stage(V* vectors, const int64_t* offsets, int count, int64_t origin,
                      int64_t ahead) const {
    const Operand input = reduction_.operands.inputs[0];
    const Bounded elements{outer_ * volume_ * inner_};
    with_float_type(input.dtype, [&](auto element) {
      if constexpr (std::is_same_v<Math<decltype(element)>, Lane>) {
        const auto* const data = static_cast<decltype(element)*>(input.data);
        for (int i = 0; i < count; ++i) {
          prefetch(data, origin + offsets[i] + ahead);
          vectors[i] = elements.get<V>(data, origin + offsets[i]);
        }
      }
    });
  }

  const R reduction_;
  const Mask mask_;
  const int64_t outer_, inner_, volume_;
  const bool is_planar_;
  const int64_t tiles_per_plane_;
  const int lines_, block_count_;
};

}  // namespace torchpool::cpu
