// Each window on its own, straight from the input: for those that are few, share no taps, or hold
// mostly padding.
#pragma once

#include "cpu/order/keys.h"

namespace torchpool::cpu::order {

// Quickselect without a branch on the keys. `spare` has room for twice as many.
template <class K>
K at_rank(const K* keys, int64_t count, int64_t rank, K* spare) {
  K *to = spare, *other = spare + count;
  // Bad pivots would take quadratic time.
  for (int round = 0; round < 64; ++round, std::swap(to, other)) {
    const K a = keys[count / 4], b = keys[count / 2], c = keys[3 * count / 4];
    const K pivot = std::max(std::min(a, b), std::min(std::max(a, b), c));
    int64_t less = 0, more = 0;
    for (int64_t i = 0; i < count; ++i) {
      const K key = keys[i];
      to[less] = to[count - 1 - more] = key;
      less += key<pivot, more += key> pivot;
    }
    if (rank >= less && rank < count - more) return pivot;
    keys = rank < less ? to : to + count - more;
    if (rank >= less) rank -= count - more;
    count = keys == to ? less : more;
  }
  std::copy_n(keys, count, to);
  std::nth_element(to, to + rank, to + count);
  return to[rank];
}

template <class K>
K mode_of(K* keys, int64_t count) {
  std::sort(keys, keys + count);
  K mode = keys[0];
  for (int64_t i = 0, most = 0; i + most < count; ++i) {
    for (; i + most < count && keys[i + most] == keys[i]; ++most) mode = keys[i];
  }
  return mode;
}

template <class K>
class OneByOne {
  using V = Vec<K>;

 public:
  OneByOne(const Problem& problem, const Query& query, const Operands& operands)
      : g_(problem.geometry),
        query_(query),
        operands_(operands),
        encoding_(query),
        keys_(scratch_.reserve<K>(3 * problem.terms() + kLanesOf<V>)) {}

  void run(int64_t at) {
    int64_t rest = at / g_.inner;
    for (int a = kAxes; a-- > 0; rest /= g_.axes[a].output) {
      box_[a] = g_.axes[a].window(rest % g_.axes[a].output);
    }
    first_ = rest * g_.input_volume() * g_.inner + at % g_.inner;
    const K* const input = static_cast<const K*>(operands_.inputs[0].data);
    K* const keys = keys_;
    int64_t count = 0;
    for_each_present([&](int64_t offset, int64_t, int64_t)
                         INLINED { keys[count++] = input[offset]; });
    store(keys + count, V{});
    V odd{};
    for (int64_t i = 0; i < count; i += kLanesOf<V>) {
      const V bits = load<V>(keys + i), key = encoding_.key_of(bits);
      odd |= encoding_.is_odd(bits);
      store(keys + i, encoding_.can_be_odd() ? encoding_.canonical(key) : key);
    }
    const bool is_odd = encoding_.can_be_odd() && !Isa::is_zero(odd);
    const bool has_nan = is_odd && std::count(keys, keys + count, encoding_.kNan) > 0;
    const K result = count == 0        ? encoding_.empty()
                     : has_nan         ? encoding_.kNan
                     : query_.quantile ? at_rank(keys, count, query_.rank(count), keys + count)
                                       : mode_of(keys, count);
    K* const output = static_cast<K*>(operands_.outputs[0].data);
    output[at] = encoding_.bits_of(splat<V>(result))[0];
    if (!query_.needs_taps && !is_odd) return;
    put_tap(operands_.outputs[1], at, kNoTap, kNoIndex);
    bool is_found = false;
    const K* key = keys;
    for_each_present([&](int64_t offset, int64_t position, int64_t index) INLINED {
      if (*key++ != result || (is_found && !has_nan)) return;
      is_found = true, output[at] = input[offset];
      put_tap(operands_.outputs[1], at, position, index);
    });
  }

 private:
  // Calls f(offset, position in the kernel, index in the volume).
  template <class F>
  INLINE void for_each_present(const F& f) const {
    const auto& [depth, height, width] = g_.axes;
    const Window<int64_t> w = box_[kW];
    const uint8_t* const mask = operands_.mask();
    const Footprint footprint = query_.footprint;
    const int64_t first = first_, inner = g_.inner;
    for (int64_t d = 0; d < box_[0].count; ++d) {
      for (int64_t h = 0; h < box_[1].count; ++h) {
        const int64_t row = (box_[0].first + d * depth.dilation) * height.input + box_[1].first +
                            h * height.dilation;
        // Without a footprint or byte taps it is unused, and may wrap.
        uint64_t position = box_[0].first_tap + d;
        position = (position * height.kernel + box_[1].first_tap + h) * width.kernel + w.first_tap;
        int64_t index = row * width.input + w.first;
        for (int64_t i = 0; i < w.count; ++i, ++position, index += width.dilation) {
          const int64_t offset = first + index * inner;
          if (footprint.has(position) && (mask == nullptr || mask[offset]))
            f(offset, position, index);
        }
      }
    }
  }

  const Geometry& g_;
  const Query& query_;
  const Operands& operands_;
  const Encoding<K> encoding_;
  Scratch scratch_;
  K* const keys_;
  Window<int64_t> box_[kAxes];
  int64_t first_;  // The offset of the volume's first element in this channel.
};

}  // namespace torchpool::cpu::order
