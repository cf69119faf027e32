// The maximum, the average and their gradients. A reduction says how to
//  - make a `term` of one lane of the source, and `lift` a row's reduction into its box's;
//  - `append` a later state to an earlier one, and `merge` two in no known order;
//  - `store` the states of a whole box.
#pragma once

#include <cmath>
#include <limits>

#include "cuda/kernels/problem.cuh"

namespace torchpool::cuda {

// What a row or a column of a box contributes to the tap and to the factor of its elements.
template <class Int, class Weight>
struct Label {
  Int tap = 0;
  Weight weight = 1;
};

// What finishing a result needs to know of its box.
template <class Int>
struct BoxFacts {
  Int counts[kAxes];   // What each axis contributes to an average's divisor.
  Int tap_origin = 0;  // What the state's tap is relative to.
};

// A double is wide enough on its own.
template <class T>
constexpr Tuning kFloatTuning = sizeof(T) <= 4 ? Tuning::Vectors : Tuning::Scalars;

// The tensors of a reduction, and the defaults of a plain sum.
template <class In, class Out, bool kIsTransposed, bool kHasTaps>
struct Operands {
  using Weight = std::conditional_t<std::is_same_v<In, double>, double, float>;
  using Source = In;
  static constexpr int kLanesPerState = 1;
  // For the mask: whether results are divided by a count, and whether `term` takes a presence.
  static constexpr bool kDivides = false, kTakesPresence = false;
  static constexpr bool kWeighsTaps = false;  // It has `tap_weight` in place of `weight`.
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

  static constexpr Traits traits(Tuning tuning, int state_size, bool packs_in_pairs = false,
                                 int merge_cost = 0) {
    return {tuning,      kTransposed, kReadsTaps,     kWritesTaps, sizeof(In),
            sizeof(Out), state_size,  packs_in_pairs, merge_cost};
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

  TORCHPOOL_DEVICE bool needs_counts() const { return false; }

  template <class Int>
  TORCHPOOL_DEVICE Int count(const Range<Int>&) const {
    return 1;
  }
};

template <class In, class Out, bool kTransposed, bool kHasTaps, class Total = Math<In>>
struct Sum : Operands<In, Out, kTransposed, kHasTaps> {
  using Operands<In, Out, kTransposed, kHasTaps>::Operands;
  template <class Int>
  using State = Total;
  static constexpr bool kIsIdempotent = false;  // Whether a term may be appended twice.

  template <class Int>
  TORCHPOOL_DEVICE static Total identity() {
    return 0;
  }

  template <class Label>
  TORCHPOOL_DEVICE static Total lift(Total row, Label) {
    return row;
  }

  TORCHPOOL_DEVICE static Total append(Total a, Total b) { return a + b; }
  TORCHPOOL_DEVICE static Total merge(Total a, Total b) { return a + b; }

  template <class Where, int N, class Finish>
  TORCHPOOL_DEVICE void store_each(Where where, const Total (&sums)[N],
                                   const Finish& finish) const {
    where.store(this->result, narrow_each<Out, N>([&](int i) { return finish(sums[i]); }));
  }
};

// In halves, because nvcc moves an __int128 to and from words only through the stack.
struct WideSum {
  uint64_t low;
  int64_t high;

  WideSum() = default;
  TORCHPOOL_DEVICE WideSum(__int128 sum) : low(sum), high(sum >> 64) {}
  TORCHPOOL_DEVICE operator __int128() const {
    return static_cast<unsigned __int128>(high) << 64 | low;
  }
};

// Wide enough that no sum overflows.
template <class T>
using AverageTotal = std::conditional_t<!std::is_integral_v<T>, Math<T>,
                                        std::conditional_t<sizeof(T) < 4, int64_t, WideSum>>;

// It wraps if it does not fit.
TORCHPOOL_DEVICE int64_t truncated_quotient(__int128 sum, int64_t count) {
  const unsigned __int128 dividend = sum < 0 ? -sum : sum;
  const uint64_t divisor = count < 0 ? 0 - static_cast<uint64_t>(count) : count;
  uint64_t high = dividend >> 64, low = dividend;
  if (high == 0) {
    low /= divisor;
  } else {
    // Long division: the quotient's bits enter `low` as the dividend's leave it.
    high %= divisor;
#pragma unroll 1
    for (int bit = 0; bit < 64; ++bit) {
      high = high << 1 | low >> 63, low <<= 1;
      if (high >= divisor) high -= divisor, ++low;
    }
  }
  return (sum < 0) != (count < 0) ? 0 - low : low;
}

// An average of passes keeps its intermediate results in Math<T>, so In and Out may differ.
template <class In, class Out>
struct Average : Sum<In, Out, false, false, AverageTotal<In>> {
  using Total = AverageTotal<In>;
  using Count = std::conditional_t<std::is_integral_v<In>, int64_t, Total>;
  static constexpr bool kDivides = true;
  static constexpr Traits kTraits = Average::traits(
      std::is_integral_v<In> ? Tuning::ScalarTeams : kFloatTuning<In>, sizeof(Total));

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

  TORCHPOOL_DEVICE bool needs_counts() const { return fixed == 0; }

  template <class Int>
  TORCHPOOL_DEVICE Int count(const Range<Int>& range) const {
    return divisor.count(Window<Int>{0, range.count, 0, range.padded_count});
  }

  TORCHPOOL_DEVICE static Total quotient(Total sum, int64_t count) {
    if constexpr (std::is_integral_v<In>) {
      return count == 0 ? 0 : truncated_quotient(sum, count);
    } else {
      return count == 0 ? 0 : sum / count;
    }
  }

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const Total (&sums)[N], const BoxFacts<Int>& box) const {
    Count count = fixed, reciprocal = fixed_reciprocal;
    if (needs_counts()) {
      count = static_cast<Count>(box.counts[0]) * box.counts[1] * box.counts[2];
      if (count == 0) count = 1;
      reciprocal = 1 / count;
    }
    this->store_each(where, sums, [&](Total sum) -> Total {
      if constexpr (std::is_integral_v<In>) {
        return truncated_quotient(sum, count);
      } else if constexpr (sizeof(Out) < sizeof(Total)) {
        return sum * reciprocal;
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
  static constexpr Traits kTraits = AverageTranspose::traits(kFloatTuning<In>, sizeof(Total));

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

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const Total (&sums)[N], const BoxFacts<Int>&) const {
    this->store_each(where, sums, [&](Total sum) { return sum * scale; });
  }
};

// Each input position gathers the values whose tap names it.
template <class T>
struct Scatter : Sum<T, T, true, true> {
  using Sum<T, T, true, true>::Sum;
  static constexpr Traits kTraits = Scatter::traits(kFloatTuning<T>, sizeof(Math<T>));

  // A vector has byte taps.
  template <int N>
  struct Loaded {
    Pack<T, N> values;
    Pack<uint8_t, N> taps;
    int64_t index;
  };

  template <int N, class Int>
  TORCHPOOL_DEVICE Loaded<N> load(Int offset) const {
    Loaded<N> loaded{Pack<T, N>::load(this->source + offset)};
    if (N == 1 && this->indices != nullptr) {
      loaded.index = this->indices[offset];
    } else {
      loaded.taps = Pack<uint8_t, N>::load(this->taps + offset);
    }
    return loaded;
  }

  template <class Int, int N>
  TORCHPOOL_DEVICE bool has_tap(const Loaded<N>& loaded, int lane, Int tap) const {
    if constexpr (N == 1) {
      return (this->indices != nullptr ? loaded.index : loaded.taps[0]) == tap;
    } else {  // One instruction, since the byte need not be moved.
      return ((loaded.taps.words[lane / 4] ^ tap * 0x01010101u) & 0xffu << lane % 4 * 8) == 0;
    }
  }

  template <int N, class Int, class Weight>
  TORCHPOOL_DEVICE Math<T> term(const Loaded<N>& loaded, int lane, Label<Int, Weight> column,
                                Label<Int, Weight> row) const {
    return has_tap(loaded, lane, column.tap + row.tap) ? widen(loaded.values[lane]) : 0;
  }

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const Math<T> (&sums)[N], const BoxFacts<Int>&) const {
    this->store_each(where, sums, [](Math<T> sum) { return sum; });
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

template <class T>
TORCHPOOL_DEVICE T min_or_nan(T a, T b) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  if constexpr (std::is_same_v<T, float>) {
    asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
    return a;
  }
#endif
  return b < a || b != b ? b : a;
}

// T is floating or unsigned. Elements are compared after a `flip`, which is its own inverse: a
// factor of 1 or -1, or a mask. That gives minima and signed integers the same kernels.
template <class T, bool kHasTaps>
struct Maximum : Operands<T, T, false, kHasTaps> {
  static constexpr bool kIsInteger = std::is_integral_v<T>;
  static constexpr bool kIsIdempotent = true;
  using Key = std::conditional_t<kIsInteger && sizeof(T) < 4, uint32_t, Math<T>>;
  static constexpr Key kLowest = kIsInteger ? 0 : -std::numeric_limits<Key>::infinity();

  template <class Int>
  struct Winner {
    Key key;
    Int tap;
  };
  template <class Int>
  using State = std::conditional_t<kHasTaps, Winner<Int>, Key>;

  // Of the integers, only bytes are common: they are images and masks.
  static constexpr Traits kTraits =
      Maximum::traits(!kIsInteger                   ? kFloatTuning<T>
                      : sizeof(T) == 1 && !kHasTaps ? Tuning::Vectors
                                                    : Tuning::ScalarTeams,
                      sizeof(State<int>), /*packs_in_pairs=*/std::is_class_v<T>);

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

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const Key (&keys)[N], const BoxFacts<Int>&) const {
    where.store(this->result, narrow_each<T, N>([&](int i) { return flipped(keys[i]); }));
  }

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const Winner<Int> (&winners)[N],
                              const BoxFacts<Int>& box) const {
    where.store(this->result, narrow_each<T, N>([&](int i) { return flipped(winners[i].key); }));
    store_taps<N>(where, box.tap_origin, [&](int i) { return winners[i].tap; });
  }

  template <int N, class Where, class Int, class Tap>
  TORCHPOOL_DEVICE void store_taps(Where where, Int origin, const Tap& tap) const {
    static_assert(static_cast<uint8_t>(kNoIndex) == kNoTap);
    if (this->indices != nullptr) {
      where.store(this->indices,
                  Pack<int64_t, N>::generate([&](int i) { return origin + tap(i); }));
    } else {
      where.store(this->taps, Pack<uint8_t, N>::generate(tap));
    }
  }
};

// Calls `f` with a value of the type that Maximum takes, and with its flip.
template <class F>
void with_order(DType dtype, Extremum extremum, const F& f) {
  const bool reversed = extremum == Extremum::Min;
  with_float_type(dtype, [&](auto type) { f(type, reversed ? -1 : 1); });
  with_integer_type(dtype, [&](auto type) {
    using Extremes = std::numeric_limits<decltype(type)>;
    using Bits = Unsigned<sizeof(type)>;
    // The flip takes the value that never wins to 0.
    f(Bits{}, static_cast<Bits>(reversed ? Extremes::max() : Extremes::min()));
  });
  if (dtype == DType::Bool) f(uint8_t{}, uint8_t{reversed});
}

// The maximum of 16-bit floats in a tile's vectors: two lanes, or their two taps, share a word.
template <class T, bool kHasTaps>
struct PairMaximum : Maximum<T, kHasTaps> {
  static constexpr int kLanesPerState = 2;
  static constexpr uint32_t kBoth = 0x10001;
  static constexpr uint32_t kInfinities = (std::is_same_v<T, Half> ? 0x7c00 : 0x7f80) * kBoth;

  struct Winners {
    uint32_t keys, taps;
  };
  template <class Int>
  using State = std::conditional_t<kHasTaps, Winners, uint32_t>;

  uint32_t signs;

  explicit PairMaximum(const Maximum<T, kHasTaps>& op)
      : Maximum<T, kHasTaps>(op), signs(op.flip < 0 ? 0x8000 * kBoth : 0) {}

  TORCHPOOL_DEVICE static Pair<T> pair(uint32_t word) { return reinterpret<Pair<T>>(word); }

  template <int N, class Label>
  TORCHPOOL_DEVICE State<int> term(const Pack<T, N>& pack, int word, Label column, Label) const {
    if constexpr (kHasTaps) {
      return {pack.words[word] ^ signs, column.tap * kBoth};
    } else {
      return pack.words[word] ^ signs;
    }
  }

  // No tap ever leaves its 16 bits, so one addition serves both.
  template <class Label>
  TORCHPOOL_DEVICE static State<int> lift(State<int> row, Label label) {
    if constexpr (kHasTaps) row.taps += label.tap * kBoth;
    return row;
  }

  TORCHPOOL_DEVICE static uint32_t append(uint32_t a, uint32_t b) {
    return reinterpret<uint32_t>(__hmax2_nan(pair(a), pair(b)));
  }

  TORCHPOOL_DEVICE static Winners append(Winners a, Winners b) {
    // The minimum turns an earlier NaN into infinity, which only a later NaN beats.
    const uint32_t later_wins =
        __hgtu2_mask(pair(b.keys), __hmin2(pair(a.keys), pair(kInfinities)));
    const auto select = [&](uint32_t x, uint32_t y) {
      return (x & ~later_wins) | (y & later_wins);
    };
    return {select(a.keys, b.keys), select(a.taps, b.taps)};
  }

  template <class Where, int N>
  TORCHPOOL_DEVICE void store(Where where, const State<int> (&states)[N],
                              const BoxFacts<int>& box) const {
    const auto values = Pack<uint32_t, N>::generate([&](int i) {
      if constexpr (kHasTaps) {
        return states[i].keys ^ signs;
      } else {
        return states[i] ^ signs;
      }
    });
    where.store(this->result, reinterpret<Pack<T, 2 * N>>(values));
    if constexpr (kHasTaps) {
      this->template store_taps<2 * N>(where, box.tap_origin, [&](int i) {
        return static_cast<uint16_t>(states[i / 2].taps >> 16 * (i % 2));
      });
    }
  }
};

}  // namespace torchpool::cuda
