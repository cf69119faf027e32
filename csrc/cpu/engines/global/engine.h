// Global pooling of floats by a Masked reduction. It reads a mask that broadcasts as it is, skips
// absent pixels, and hands the reduction a Block at a time.
#pragma once

#include <limits>
#include <vector>

#include "cpu/engines/general/row_kernel.h"
#include "cpu/engines/global/block.h"
#include "cpu/reductions/element.h"

namespace torchpool::cpu {

// A *line* is one vector's way through the pixels. With one channel its lanes are adjacent pixels
// of a plane, and otherwise adjacent channels. A *bundle* is the lines that go side by side.
template <class R>
class GlobalEngine {
  using V = typename R::V;
  using Lane = typename R::Lane;
  using Bits = BitsOf<V>;
  using State = typename R::State;
  static constexpr int kLanes = R::kLanes, kMostLines = 96;

  struct Bundle {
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
        bundles_per_plane_(ceil_div<int64_t>(g.inner, kMostLines * kLanes)),
        lines_(is_planar_ ? kLanes
                          : std::min<int64_t>(kMostLines, ceil_div<int64_t>(g.inner, kLanes))),
        // More rows of pixels than this would outrun the prefetchers.
        block_count_(is_planar_ ? Block<V>::kRoom : Block<V>::kRoom / 2) {}

  void run() const {
    note_variant([] {});
    const int64_t bundles =
        is_planar_ ? ceil_div<int64_t>(outer_, kLanes) : outer_ * bundles_per_plane_;
    const int64_t size = outer_ * volume_ * inner_ / bundles;
    // A few large bundles are cut into shares for the threads.
    const int64_t shares = std::clamp<int64_t>(std::min(size / kParallelElements, volume_), 1,
                                               ceil_div<int64_t>(16, bundles));
    parallel_for(bundles, ceil_div(kParallelElements, size), [&](int64_t begin, int64_t end) {
      std::vector<State> states(shares * lines_);
      for (int64_t i = begin; i < end; ++i) {
        const Bundle bundle = bundle_at(i);
        reduce_shares(bundle, shares, states.data());
        if (is_planar_) {
          const State merged = merge_lanes<kLanes>(reduction_, states.data());
          reduction_.write(Partial{bundle.lines}, bundle.plane, reduction_.finish_blocks(merged));
          continue;
        }
        for (int64_t line = 0, c = bundle.channel; line < bundle.lines; ++line, c += kLanes) {
          const Partial storer{static_cast<int>(std::min<int64_t>(kLanes, inner_ - c))};
          reduction_.write(storer, bundle.plane * inner_ + c,
                           reduction_.finish_blocks(states[line]));
        }
      }
    });
  }

 private:
  Bundle bundle_at(int64_t i) const {
    if (is_planar_) return {i * kLanes, 0, int(std::min<int64_t>(kLanes, outer_ - i * kLanes))};
    const int64_t channel = i % bundles_per_plane_ * kMostLines * kLanes;
    const int64_t lines =
        std::min<int64_t>(kMostLines, ceil_div<int64_t>(inner_ - channel, kLanes));
    return {i / bundles_per_plane_, channel, static_cast<int>(lines)};
  }

  void reduce_shares(const Bundle& bundle, int64_t shares, State* states) const {
    if (shares == 1) return reduce(bundle, 0, volume_, states);
    parallel_for(shares, 1, [&](int64_t begin, int64_t end) {
      for (int64_t s = begin; s < end; ++s) {
        reduce(bundle, volume_ * s / shares, volume_ * (s + 1) / shares, states + s * lines_);
      }
    });
    for (int64_t s = 1; s < shares; ++s) merge(states, states + s * lines_, bundle.lines);
  }

  NOINLINE void merge(State* states, const State* later, int lines) const {
    for (int l = 0; l < lines; ++l) states[l] = reduction_.merge_interleaved(states[l], later[l]);
  }

  // Many pixels are merged as a tree, which keeps float32 sums accurate.
  void reduce(const Bundle& bundle, int64_t begin, int64_t end, State* states) const {
    if (end - begin <= kMaxChain / 4 * block_count_ * (is_planar_ ? kLanes : 1)) {
      return reduce_blocks(bundle, begin, end, states);
    }
    const int64_t middle = begin + (end - begin) / (2 * kLanes) * kLanes;
    std::vector<State> later(bundle.lines);
    reduce(bundle, begin, middle, states), reduce(bundle, middle, end, later.data());
    merge(states, later.data(), bundle.lines);
  }

  void reduce_blocks(const Bundle& bundle, int64_t pixel, int64_t end, State* states) const {
    constexpr int kRoom = Block<V>::kRoom;
    const R reduction = reduction_;
    const Operand input = reduction.operands.inputs[0];
    const int64_t plane_size = volume_ * inner_, size = outer_ * plane_size;
    const int64_t step = is_planar_ ? kLanes : 1;
    const int64_t ahead = is_planar_ ? kPrefetchLeadBytes / 8 : block_count_ * inner_;
    int64_t pixels[kRoom], offsets[kRoom], staged_offsets[kRoom];
    Bits is_present[kRoom];
    V staged[kRoom], present{};
    for (bool is_first = true; pixel < end; is_first = false) {
      int64_t mask_plane = bundle.plane / mask_.repeats, mask_origin = -1;
      int count = 0, used = 0;
      for (; pixel < end && count < block_count_; pixel += step) {
        pixels[count] = pixel, offsets[count] = pixel * inner_, is_present[count] = ~Bits{};
        staged_offsets[count] = count * kLanes;
        count += mask_.has_channels || mask_.data[mask_plane * volume_ + pixel] != 0;
      }
      if (count == 0 && is_first) std::fill_n(states, bundle.lines, reduction.empty());
      if (count == 0) return;
      for (int line = 0; line < bundle.lines; ++line) {
        const int64_t plane = bundle.plane + (is_planar_ ? line : 0);
        const int64_t channel = bundle.channel + (is_planar_ ? 0 : line * kLanes);
        mask_plane += plane == (mask_plane + 1) * mask_.repeats;
        const bool masks_lanes = mask_.data != nullptr && mask_.has_channels;
        const int64_t wanted = masks_lanes ? mask_plane * plane_size + channel : 0;
        if (std::exchange(mask_origin, wanted) != wanted) {
          Bits total =
              masks_lanes ? read_mask(is_present, offsets, count, wanted) : splat<Bits>(count);
          if (pixel > end) {
            const Bits is_past = is_present[count - 1] & ~first_lanes<V>(end + step - pixel);
            is_present[count - 1] ^= is_past, total += is_past;
          }
          // Beside this number the last bit is worth 1, which saves converting integers.
          constexpr Lane kWhole = 1 / std::numeric_limits<Lane>::epsilon();
          present = (V)((Bits)splat<V>(kWhole) + total) - kWhole;
          for (used = count; used > 1 && Isa::is_zero(is_present[used - 1]);) --used;
        }
        const int64_t origin = plane * plane_size + channel;
        Block<V> block{used,       present, reinterpret_cast<Lane*>(staged),   staged_offsets, 0,
                       is_present, pixels,  is_planar_ ? iota<Bits>() : Bits{}};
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

  // Returns how many are present in each lane.
  NOINLINE Bits read_mask(Bits* is_present, const int64_t* offsets, int count,
                          int64_t origin) const {
    const Bounded bytes{outer_ / mask_.repeats * volume_ * inner_};
    Bits total{};
    for (int i = 0; i < count; ++i) {
      total -= is_present[i] = (Bits)(bytes.get<SignedOf<V>>(mask_.data, origin + offsets[i]) > 0);
    }
    return total;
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
  const int64_t bundles_per_plane_;
  const int lines_, block_count_;
};

}  // namespace torchpool::cpu
