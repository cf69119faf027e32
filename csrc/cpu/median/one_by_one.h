// Medians of windows that are too large, or too few, to take side by side.
#pragma once

#include <vector>

#include "cpu/coverage.h"
#include "cpu/problem.h"
#include "cpu/simd/memory.h"

namespace torchpool::cpu {

// Quickselect, whose partition has no branch to mispredict. It reorders the values.
template <class T>
T nth_smallest(T* values, int64_t count, int64_t n) {
  const auto move_to_front = [&](const auto& belongs) {
    int64_t moved = 0;
    for (int64_t i = 0; i < count; ++i) {
      const T value = values[i];
      values[i] = values[moved], values[moved] = value, moved += belongs(value);
    }
    return moved;
  };
  // The library takes over from pivots that keep being bad.
  for (int rounds = 48; rounds > 0; --rounds) {
    const auto [low, high] = std::minmax(values[count / 4], values[count - 1 - count / 4]);
    const T pivot = clamped(values[count / 2], low, high);
    int64_t skipped = move_to_front([=](T value) { return value < pivot; });
    if (n < skipped) {
      count = skipped;
      continue;
    }
    if (skipped == 0) {
      skipped = move_to_front([=](T value) { return value == pivot; });
      if (n < skipped) return pivot;
    }
    values += skipped, count -= skipped, n -= skipped;
  }
  std::nth_element(values, values + n, values + count);
  return values[n];
}

// Makes elements [begin, end) of the result.
template <class T>
void medians_one_by_one(const Geometry& g, const Operands& operands, int64_t begin, int64_t end) {
  note_variant([] {});
  const auto* const input = static_cast<const T*>(operands.inputs[0].data);
  const uint8_t* const mask = operands.mask();
  const Axis &d = g.axes[0], &h = g.axes[1], &w = g.axes[kW];
  const auto value_at = [&](int64_t at) INLINED {
    using V = Vec<Math<T>>;
    return widen<V, T>(splat<Elements<T, V>>(load_raw<LaneOf<Elements<T, V>>>(input + at)))[0];
  };
  std::vector<Math<T>> values;
  for (int64_t target = begin; target < end; ++target) {
    const int64_t pixel = target / g.inner, row = pixel / w.output, slice = row / h.output;
    const int64_t origin = slice / d.output * g.input_volume() * g.inner + target % g.inner;
    const Window<int64_t> zs = d.window(slice % d.output), ys = h.window(row % h.output),
                          xs = w.window(pixel % w.output);
    const auto for_each_present = [&](const auto& visit) {
      for (int64_t i = 0; i < zs.count; ++i) {
        for (int64_t j = 0; j < ys.count; ++j) {
          const int64_t line = (zs.first + i * d.dilation) * h.input + ys.first + j * h.dilation;
          const int64_t tap = ((zs.first_tap + i) * h.kernel + ys.first_tap + j) * w.kernel;
          for (int64_t k = 0; k < xs.count; ++k) {
            const int64_t index = line * w.input + xs.first + k * w.dilation;
            const int64_t at = origin + index * g.inner;
            if (mask == nullptr || mask[at] != 0)
              visit(at, g.index_taps ? index : tap + xs.first_tap + k);
          }
        }
      }
    };
    int64_t winner = kNoIndex, winning_tap = kNoIndex;
    values.clear();
    for_each_present([&](int64_t at, int64_t tap) {
      values.push_back(value_at(at));
      if (values.back() != values.back()) winner = at, winning_tap = tap;
    });
    if (winner == kNoIndex && !values.empty()) {
      const Math<T> median = nth_smallest(values.data(), values.size(), (values.size() - 1) / 2);
      for_each_present([&](int64_t at, int64_t tap) {
        if (winner == kNoIndex && value_at(at) == median) winner = at, winning_tap = tap;
      });
    }
    static_cast<T*>(operands.outputs[0].data)[target] = winner == kNoIndex ? T{} : input[winner];
    if (void* const taps = operands.outputs[1].data; taps != nullptr && g.index_taps) {
      static_cast<int64_t*>(taps)[target] = winning_tap;
    } else if (taps != nullptr) {
      static_cast<uint8_t*>(taps)[target] = winning_tap;
    }
  }
}

}  // namespace torchpool::cpu
