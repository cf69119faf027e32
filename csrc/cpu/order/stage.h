// A tile as keys, in one thread's scratch: from the input, and back to the outputs.
#pragma once

#include "cpu/order/keys.h"
#include "cpu/simd/shuffles.h"

namespace torchpool::cpu::order {

// Dense pixels count as one long run of channels. Otherwise the channels are taken in turn, unless
// they are many. Calls f(from, from_step, to, to_step, count), with offsets from the first element.
template <class F>
INLINE void for_each_line(int64_t pixels, int64_t channels, int64_t from_step, int64_t to_step,
                          const F& f) {
  if (from_step == channels && to_step == channels) channels *= pixels, pixels = 1;
  const bool by_pixel = channels >= std::min<int64_t>(pixels, 8);
  for (int64_t i = 0; i < (by_pixel ? pixels : channels); ++i) {
    by_pixel ? f(i * from_step, 1, i * to_step, 1, channels) : f(i, from_step, i, to_step, pixels);
  }
}

template <class From, class To>
NOINLINE void copy_line(const From* from, int64_t from_step, To* to, int64_t to_step,
                        int64_t count) {
  int64_t i = 0;
  using V = Vec<From>;
  if (from_step == 1 && to_step == 1) {
    for (; i + kLanesOf<V> <= count; i += kLanesOf<V>) store(to + i, load<V>(from + i));
  } else if (from_step == 2 && to_step == 1 && count > kLanesOf<V>) {
    // The last element is read as an odd one, since nothing may follow it.
    to[0] = from[0];
    for_each_vector<kLanesOf<V>>(count - 1, [&](int64_t at, int) INLINED {
      store(to + 1 + at, Phase<2>{1}.get<V>(from + 1, 2 * at));
    });
    return;
  }
#pragma GCC unroll 4
  for (; i < count; ++i) to[i * to_step] = from[i * from_step];
}

// Copies a line through `convert`, which takes vectors. Those past its end hold 0.
template <class K, class Convert>
INLINE void convert_line(const K* from, int64_t from_step, K* to, int64_t to_step, int64_t count,
                         const Convert& convert) {
  using V = Vec<K>;
  constexpr int kLanes = kLanesOf<V>, kPiece = 512;
  K gathered[kPiece + kLanes], converted[kPiece];
  const bool is_dense = from_step == 1 && to_step == 1 && count >= kLanes;
  for (int64_t done = 0, length; done < count; done += length) {
    length = is_dense ? count : std::min<int64_t>(kPiece, count - done);
    const K* const source = from_step == 1 && length >= kLanes ? from + done : gathered;
    K* const target = to_step == 1 && length >= kLanes ? to + done : converted;
    if (source == gathered) {
      store(gathered, V{});
      copy_line(from + done * from_step, from_step, gathered, 1, length);
    }
    const int64_t last = std::max<int64_t>(length - kLanes, 0);
#pragma GCC unroll 2
    for (int64_t i = 0; i < last; i += kLanes) store(target + i, convert(load<V>(source + i)));
    store(target + last, convert(load<V>(source + last)));
    if (target == converted) copy_line(converted, 1, to + done * to_step, to_step, length);
  }
}

template <class K>
class Stage {
  using V = Vec<K>;

 public:
  Stage(const Tiling& tiling, const Query& query, const Operands& operands)
      : tiling(tiling),
        query(query),
        operands(operands),
        encoding(query),
        tap_count(tiling.window.tap_count()),
        keys(scratch_[0].reserve<K>(tiling.staged_size())),
        results(scratch_[1].reserve<K>(tiling.results_size())) {
    if (volume_of(tiling.group) == 1) tap_offsets = tiling.tap_offsets();
  }

  void load_tile(const Tile& next) {
    tile = next;
    const uint8_t* const mask = operands.mask();
    present = nullptr;
    if (mask != nullptr || tiling.has_padding(tile)) {
      present = scratch_[2].reserve<uint8_t>(tiling.staged_size());
      std::memset(present, 0, tiling.staged_size());
    }
    V odd{};
    tiling.for_each_input_run(tile, [&](const Run& run) { odd |= load_run(run, mask); });
    is_odd_ = encoding.can_be_odd() && !Isa::is_zero(odd);
    has_nan = false;
    if (present != nullptr || is_odd_) tidy();
    taps =
        query.needs_taps || is_odd_ ? scratch_[3].reserve<int32_t>(tiling.results_size()) : nullptr;
    if ((present || taps) && tap_offsets.empty()) tap_offsets = tiling.tap_offsets();
  }

  void store_tile() {
    if (taps != nullptr && kernel_taps_.empty()) list_taps();
    tiling.for_each_result_run(tile, [&](const Run& run) { store_run(run); });
  }

  const Tiling& tiling;
  const Query& query;
  const Operands& operands;
  const Encoding<K> encoding;
  const int64_t tap_count;
  OffsetList tap_offsets;  // A group's are many, so they wait for a tile with `present` or `taps`.

 private:
  Scratch scratch_[4];

 public:
  Tile tile;
  K* const keys;     // The greatest, where an element is absent.
  uint8_t* present;  // 0 or 1 for each key, or null if all are.
  bool has_nan;
  K* const results;
  int32_t* taps;  // For each result its place among the window's taps, or -1. Null if not needed.

 private:
  // The offset of a run's first element, and the distance between its pixels.
  INLINE std::pair<int64_t, int64_t> locate(const Run& run, const Point& pitches) const {
    int64_t first = tile.first_channel;
    unroll<kGridAxes>([&](int a) INLINED { first += run.first[a] * pitches[a]; });
    return {first, run.count > 1 ? run.step * pitches[run.axis] : tile.channels};
  }

  // Returns a mask that is not 0 if any element is odd.
  NOINLINE V load_run(const Run& run, const uint8_t* mask) {
    const auto [first, step] = locate(run, tiling.input_pitch);
    const K* const input = static_cast<const K*>(operands.inputs[0].data);
    const Encoding<K> code = encoding;
    V odd{};
    const auto encode = [&](V bits) INLINED {
      if constexpr (sizeof(K) > 1) odd |= code.is_odd(bits);
      return code.key_of(bits);
    };
    for_each_line(run.count, tile.channels, step, run.staged_step,
                  [&, first = first](int64_t from, int64_t from_step, int64_t to, int64_t to_step,
                                     int64_t count) INLINED {
                    from += first, to += run.staged;
                    convert_line(input + from, from_step, keys + to, to_step, count, encode);
                    if (mask != nullptr)
                      return copy_line(mask + from, from_step, present + to, to_step, count);
                    if (present == nullptr) return;
                    if (to_step == 1) return (void)std::memset(present + to, 1, count);
                    for (int64_t i = 0; i < count; ++i) present[to + i * to_step] = 1;
                  });
    return odd;
  }

  // Gives absent and odd elements their keys. An absent NaN does not make the tile odd.
  void tidy() {
    const Encoding<K> code = encoding;
    const bool was_odd = is_odd_;
    K* const staged = keys;
    uint8_t* const bytes = present;
    V odd{}, nan{};
    for (int64_t i = 0, end = tiling.staged_size(); i < end; i += kLanesOf<V>) {
      V key = load<V>(staged + i);
      if (bytes != nullptr) {
        const V is_present = (V)(load<V>(bytes + i) != 0);
        store(bytes + i, is_present & 1);
        key = Isa::select(is_present, key, splat<V>(code.greatest()));
      }
      if (was_odd) {
        odd |= code.is_odd(code.bits_of(key));
        key = code.canonical(key);
        nan |= (V)(key == code.kNan);
      }
      store(staged + i, key);
    }
    is_odd_ = !Isa::is_zero(odd), has_nan = !Isa::is_zero(nan);
  }

  // From a window's first position to one of its taps, in the flat index of a volume.
  int64_t distance(const Point& positions) const {
    const Axis* const axes = tiling.window.axes;
    return (positions[1] * axes[2].input + positions[2]) * axes[3].input + positions[3];
  }

  void list_taps() {
    const GridWindow& window = tiling.window;
    window.for_each_tap([&](Point tap) {
      const int64_t position = flat_index(tap, window.kernel);
      for (int a = 0; a < kGridAxes; ++a) tap[a] *= window.axes[a].dilation;
      kernel_taps_.push_back({position, distance(tap)});
    });
  }

  NOINLINE void store_run(const Run& run) {
    const auto [first, step] = locate(run, tiling.output_pitch);
    K* const output = static_cast<K*>(operands.outputs[0].data);
    const Operand winners = operands.outputs[1];
    const bool are_places_taps = winners.data != nullptr && winners.dtype == DType::UInt8 &&
                                 tiling.window.footprint.bytes == nullptr;
    const Encoding<K> code = encoding;
    for_each_line(run.count, tile.channels, run.staged_step, step,
                  [&, first = first](int64_t from, int64_t from_step, int64_t to, int64_t to_step,
                                     int64_t count) INLINED {
                    from += run.staged, to += first;
                    convert_line(results + from, from_step, output + to, to_step, count,
                                 [&](V key) INLINED { return code.bits_of(key); });
                    if (!are_places_taps) return;
                    copy_line(taps + from, from_step, static_cast<uint8_t*>(winners.data) + to,
                              to_step, count);
                  });
    if (is_odd_ || (winners.data != nullptr && !are_places_taps)) store_winners(run, first, step);
  }

  // The taps in any form and, in an odd tile, the very elements that they name.
  void store_winners(const Run& run, int64_t first, int64_t step) {
    const Axis* const axes = tiling.window.axes;
    const K* const input = static_cast<const K*>(operands.inputs[0].data) + tile.first_channel;
    K* const output = static_cast<K*>(operands.outputs[0].data);
    const Operand winners = operands.outputs[1];
    const int64_t volume = axes[1].input * axes[2].input * axes[3].input;
    Point start;
    for (int a = 0; a < kGridAxes; ++a) start[a] = axes[a].start(run.first[a]);
    for (int64_t i = 0; i < run.count; ++i) {
      start[run.axis] = axes[run.axis].start(run.first[run.axis] + i * run.step);
      for (int64_t c = 0; c < tile.channels; ++c) {
        const int64_t place = taps[run.staged + i * run.staged_step + c], at = first + i * step + c;
        const int64_t index = place < 0 ? kNoIndex : distance(start) + kernel_taps_[place].distance;
        if (is_odd_ && place >= 0)
          output[at] = input[(start[0] * volume + index) * tiling.inner + c];
        put_tap(winners, at, place < 0 ? kNoTap : kernel_taps_[place].position, index);
      }
    }
  }

  struct KernelTap {
    int64_t position, distance;
  };

  bool is_odd_;
  std::vector<KernelTap> kernel_taps_;
};

}  // namespace torchpool::cpu::order
