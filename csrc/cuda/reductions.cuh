// The four reductions that the kernels are instantiated with. Each says how to
//  - `load` some lanes of the source, or stand in for them with `padding`;
//  - make a `term` of one lane, and `lift` a row's reduction into its box's;
//  - `append` a later state to an earlier one, and `merge` two in no known order;
//  - `store` the states of a whole box.
#pragma once

#include <cmath>
#include <limits>

#include "cuda/problem.cuh"

namespace torchpool::cuda {

// What a row or a column of a box contributes to the tap and to the factor of its elements.
template <class Int, class Weight>
struct Label {
  Int tap = 0;
  Weight weight = 1;
};

template <class T>
constexpr Tuning kFloatTuning = sizeof(T) <= 4 ? Tuning::Full : Tuning::Lines;

// The tensors of a reduction, and the defaults of a plain sum.
template <class In, class Out, bool kIsTransposed, bool kHasTaps>
struct Operands {
  using Weight = std::conditional_t<std::is_same_v<In, double>, double, float>;
  static constexpr bool kTransposed = kIsTransposed;
  static constexpr bool kReadsTaps = kHasTaps && kTransposed;
  static constexpr bool kWritesTaps = kHasTaps && !kTransposed;
  template <class T>
  using TapPointer = std::conditional_t<kTransposed, const T*, T*>;

  const In* source;
  Out* result;
  // At most one is set.
  TapPointer<uint8_t> taps = nullptr;
  TapPointer<int64_t> indices = nullptr;

  Operands(const void* from, void* to, TapPointer<void> any_taps = nullptr, bool index_taps = false)
      : source(static_cast<const In*>(from)), result(static_cast<Out*>(to)) {
    if (index_taps) {
      indices = static_cast<TapPointer<int64_t>>(any_taps);
    } else {
      taps = static_cast<TapPointer<uint8_t>>(any_taps);
    }
  }

  static constexpr Traits traits(Tuning tuning) {
    return {tuning, kTransposed, kReadsTaps, kWritesTaps, sizeof(In), sizeof(Out)};
  }

  template <int N>
  bool is_aligned() const {
    const auto aligned = [](const auto* pointer) {
      return reinterpret_cast<uintptr_t>(pointer) % kPackAlignment<decltype(*pointer), N> == 0;
    };
    return aligned(source) && aligned(result) && aligned(taps) && aligned(indices);
  }

  __host__ TORCHPOOL_DEVICE void advance(int64_t source_offset, int64_t result_offset) {
    source += source_offset;
    result += result_offset;
    if (taps != nullptr) taps += kTransposed ? source_offset : result_offset;
    if (indices != nullptr) indices += kTransposed ? source_offset : result_offset;
  }

  template <int N, class Int>
  TORCHPOOL_DEVICE Pack<In, N> load(Int offset) const {
    return Pack<In, N>::load(source + offset);
  }

  template <class Int>
  TORCHPOOL_DEVICE Weight weight(const Dimension<Int>&, Int) const {
    return 1;
  }
};

template <class In, class Out, bool kTransposed, bool kHasTaps, class Total = Math<In>>
struct Sum : Operands<In, Out, kTransposed, kHasTaps> {
  using Operands<In, Out, kTransposed, kHasTaps>::Operands;
  template <class Int>
  using State = Total;

  template <class Int>
  TORCHPOOL_DEVICE static Total identity() {
    return 0;
  }

  template <int N>
  TORCHPOOL_DEVICE Pack<In, N> padding() const {
    return {};
  }

  template <class Label>
  TORCHPOOL_DEVICE static Total lift(Total row, Label) {
    return row;
  }

  TORCHPOOL_DEVICE static Total append(Total a, Total b) { return a + b; }
  TORCHPOOL_DEVICE static Total merge(Total a, Total b) { return a + b; }

  template <int N, class Int, class Finish>
  TORCHPOOL_DEVICE void store_each(Int offset, const Total (&sums)[N], const Finish& finish) const {
    Pack<Out, N>::generate([&](int i) {
      return narrow<Out>(finish(sums[i]));
    }).store(this->result + offset);
  }
};

// An average of passes keeps its intermediate results in Math<T>, so In and Out may differ.
template <class In, class Out>
constexpr Tuning kAverageTuning = std::is_integral_v<In>    ? Tuning::Minimal
                                  : std::is_same_v<In, Out> ? kFloatTuning<In>
                                                            : Tuning::Lines;

// Integer sums wrap around, which only unsigned ones may.
template <class T>
using AverageTotal = std::conditional_t<std::is_integral_v<T>, uint64_t, Math<T>>;

template <class In, class Out>
struct Average : Sum<In, Out, false, false, AverageTotal<In>> {
  using Total = AverageTotal<In>;
  using Count = std::conditional_t<std::is_integral_v<In>, int64_t, Total>;
  static constexpr Traits kTraits = Average::traits(kAverageTuning<In, Out>);

  Divisor divisor;
  Count fixed, fixed_reciprocal;

  Average(const void* from, void* to, Divisor by)
      : Sum<In, Out, false, false, Total>(from, to),
        divisor(by),
        fixed(by.fixed),
        fixed_reciprocal(by.fixed == 0 ? 0 : 1 / fixed) {}

  template <int N, class Label>
  TORCHPOOL_DEVICE static Total term(const Pack<In, N>& pack, int lane, Label, Label) {
    return widen(pack[lane]);
  }

  template <int N, class Int>
  TORCHPOOL_DEVICE void store(Int offset, const Total (&sums)[N], const Box<Int>& box) const {
    Count count = fixed, reciprocal = fixed_reciprocal;
    if (fixed == 0) {
      const auto share = [&](const Range<Int>& range) -> Count {
        return divisor.count(Window<Int>{0, range.count, 0, range.padded_count});
      };
      count = share(box.d) * share(box.w) * share(box.h);
      if (count == 0) count = 1;
      reciprocal = 1 / count;
    }
    this->store_each(offset, sums, [&](Total sum) -> Total {
      if constexpr (std::is_integral_v<In>) {
        return count == -1 ? 0 - sum : static_cast<int64_t>(sum) / count;
      } else {
        // One correction makes this as exact as a division. It is NaN for an infinite sum.
        const Total estimate = sum * reciprocal;
        const Total residue = std::fma(-estimate, count, sum);
        return residue == residue ? std::fma(residue, reciprocal, estimate) : estimate;
      }
    });
  }
};

template <class In, class Out>
struct AverageTranspose : Sum<In, Out, true, false> {
  using Total = Math<In>;
  static constexpr Traits kTraits = AverageTranspose::traits(kAverageTuning<In, Out>);

  Divisor divisor;
  Total scale;

  AverageTranspose(const void* from, void* to, Divisor by)
      : Sum<In, Out, true, false>(from, to),
        divisor(by),
        scale(by.fixed == 0 ? 1 : 1.0 / by.fixed) {}

  template <class Int>
  TORCHPOOL_DEVICE Total weight(const Dimension<Int>& axis, Int window) const {
    if (divisor.fixed != 0 || axis.identity) return 1;
    const Int count = divisor.count(axis.window(window));
    return 1 / static_cast<Total>(count > 0 ? count : 1);
  }

  template <int N, class Label>
  TORCHPOOL_DEVICE static Total term(const Pack<In, N>& pack, int lane, Label column, Label) {
    return widen(pack[lane]) * column.weight;
  }

  template <class Label>
  TORCHPOOL_DEVICE static Total lift(Total row, Label label) {
    return row * label.weight;
  }

  template <int N, class Int>
  TORCHPOOL_DEVICE void store(Int offset, const Total (&sums)[N], const Box<Int>&) const {
    this->store_each(offset, sums, [&](Total sum) { return sum * scale; });
  }
};

// Each input position gathers the values whose tap names it.
template <class T>
struct Scatter : Sum<T, T, true, true> {
  using Sum<T, T, true, true>::Sum;
  static constexpr Traits kTraits = Scatter::traits(kFloatTuning<T>);

  template <int N>
  struct Loaded {
    Pack<T, N> values;
    Pack<uint8_t, N> taps;
    Pack<int64_t, N> indices;
  };

  template <int N, class Int>
  TORCHPOOL_DEVICE Loaded<N> load(Int offset) const {
    Loaded<N> loaded{Pack<T, N>::load(this->source + offset)};
    if (this->indices != nullptr) {
      loaded.indices = Pack<int64_t, N>::load(this->indices + offset);
    } else {
      loaded.taps = Pack<uint8_t, N>::load(this->taps + offset);
    }
    return loaded;
  }

  template <int N>
  TORCHPOOL_DEVICE Loaded<N> padding() const {
    return {};
  }

  template <class Int, int N>
  TORCHPOOL_DEVICE Int tap(const Loaded<N>& loaded, int lane) const {
    if (this->indices == nullptr) return loaded.taps[lane];
    const int64_t index = loaded.indices[lane];
    return index == static_cast<Int>(index) ? index : kNoIndex;
  }

  template <int N, class Int, class Weight>
  TORCHPOOL_DEVICE Math<T> term(const Loaded<N>& loaded, int lane, Label<Int, Weight> column,
                                Label<Int, Weight> row) const {
    return tap<Int>(loaded, lane) == column.tap + row.tap ? widen(loaded.values[lane]) : 0;
  }

  template <int N, class Int>
  TORCHPOOL_DEVICE void store(Int offset, const Math<T> (&sums)[N], const Box<Int>&) const {
    this->store_each(offset, sums, [](Math<T> sum) { return sum; });
  }
};

template <class T>
TORCHPOOL_DEVICE T max_or_nan(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return b > a || b != b ? b : a;
}

// T is floating or unsigned. Elements are compared after a `flip`, which is its own inverse: a
// factor of 1 or -1, or a mask. That gives minima and signed integers the same kernels.
template <class T, bool kHasTaps>
struct Maximum : Operands<T, T, false, kHasTaps> {
  static constexpr bool kIsInteger = std::is_integral_v<T>;
  static constexpr Traits kTraits =
      Maximum::traits(!kIsInteger                   ? kFloatTuning<T>
                      : sizeof(T) == 1 && !kHasTaps ? Tuning::Lines
                                                    : Tuning::Minimal);
  using Key = std::conditional_t<kIsInteger && sizeof(T) < 4, uint32_t, Math<T>>;
  static constexpr Key kLowest = kIsInteger ? 0 : -std::numeric_limits<Key>::infinity();

  template <class Int>
  struct Winner {
    Key key;
    Int tap;
  };
  template <class Int>
  using State = std::conditional_t<kHasTaps, Winner<Int>, Key>;

  Key flip;

  Maximum(const void* from, void* to, void* any_taps, bool index_taps, Key order)
      : Operands<T, T, false, kHasTaps>(from, to, any_taps, index_taps), flip(order) {}

  TORCHPOOL_DEVICE Key flipped(Key key) const {
    if constexpr (kIsInteger) {
      return key ^ flip;
    } else {
      return key * flip;
    }
  }

  template <class Int>
  TORCHPOOL_DEVICE static State<Int> identity() {
    return {kLowest};
  }

  template <int N>
  TORCHPOOL_DEVICE Pack<T, N> padding() const {
    return Pack<T, N>::generate([&](int) { return narrow<T>(flipped(kLowest)); });
  }

  template <int N, class Int, class Weight>
  TORCHPOOL_DEVICE State<Int> term(const Pack<T, N>& pack, int lane, Label<Int, Weight> column,
                                   Label<Int, Weight>) const {
    if constexpr (kHasTaps) {
      return {flipped(widen(pack[lane])), column.tap};
    } else {
      return flipped(widen(pack[lane]));
    }
  }

  template <class State, class Label>
  TORCHPOOL_DEVICE static State lift(State row, Label label) {
    if constexpr (kHasTaps) row.tap += label.tap;
    return row;
  }

  TORCHPOOL_DEVICE static Key append(Key a, Key b) { return max_or_nan(a, b); }
  TORCHPOOL_DEVICE static Key merge(Key a, Key b) { return max_or_nan(a, b); }

  // The first of equals wins, but the last NaN.
  template <class Int>
  TORCHPOOL_DEVICE static Winner<Int> append(Winner<Int> a, Winner<Int> b) {
    const bool later_wins = b.key > a.key || b.key != b.key;
    return {later_wins ? b.key : a.key, later_wins ? b.tap : a.tap};
  }

  template <class Int>
  TORCHPOOL_DEVICE static Winner<Int> merge(Winner<Int> a, Winner<Int> b) {
    return a.tap < b.tap ? append(a, b) : append(b, a);
  }

  template <int N, class Int>
  TORCHPOOL_DEVICE void store(Int offset, const Key (&keys)[N], const Box<Int>&) const {
    Pack<T, N>::generate([&](int i) {
      return narrow<T>(flipped(keys[i]));
    }).store(this->result + offset);
  }

  template <int N, class Int>
  TORCHPOOL_DEVICE void store(Int offset, const Winner<Int> (&winners)[N],
                              const Box<Int>& box) const {
    Pack<T, N>::generate([&](int i) {
      return narrow<T>(flipped(winners[i].key));
    }).store(this->result + offset);
    // Padding ties with the lowest value, and then the first real element wins.
    const bool empty = box.d.count == 0 || box.h.count == 0 || box.w.count == 0;
    const Int first = empty ? kNoIndex : box.d.tap + box.h.tap + box.w.tap;
    const auto tap = [&](int i) { return winners[i].key == kLowest ? first : winners[i].tap; };
    static_assert(static_cast<uint8_t>(kNoIndex) == kNoTap);
    if (this->indices != nullptr) {
      Pack<int64_t, N>::generate(tap).store(this->indices + offset);
    } else {
      Pack<uint8_t, N>::generate(tap).store(this->taps + offset);
    }
  }
};

}  // namespace torchpool::cuda
