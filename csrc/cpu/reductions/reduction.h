// What to do with the elements of a window. The engines are written once over this interface.
//
// A reduction derives from Reduction and defines `State merge(a, b)`: the state of window a
// followed by window b. Everything else has a default here, which it may hide. An item and a state
// are each a few vectors, called fields.
#pragma once

#include "cpu/reductions/element.h"

namespace torchpool::cpu {

template <class V, int kCount>
struct Fields {
  V field[kCount];

  INLINE V& operator[](int i) { return field[i]; }
  INLINE V operator[](int i) const { return field[i]; }

  friend INLINE Fields operator+(Fields a, Fields b) {
    unroll<kCount>([&](int i) INLINED { a[i] += b[i]; });
    return a;
  }
  friend INLINE Fields operator*(Fields a, Fields b) {
    unroll<kCount>([&](int i) INLINED { a[i] *= b[i]; });
    return a;
  }
};

template <class M, class V, int kCount>
INLINE Fields<V, kCount> pick(M mask, Fields<V, kCount> if_set, Fields<V, kCount> if_clear) {
  unroll<kCount>([&](int i) INLINED { if_set[i] = Isa::select(mask, if_set[i], if_clear[i]); });
  return if_set;
}

// `TypeList` is the OneOf that the first input and the first output are.
template <class Self, class TypeList, class LaneType, int kFieldCount = 1,
          class StateType = Fields<Vec<LaneType>, kFieldCount>>
struct Reduction {
  using Types = TypeList;
  using Element = typename Types::First;
  using Lane = LaneType;
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;
  using Item = Fields<V, kFieldCount>;
  using State = StateType;

  static constexpr int kLanes = kLanesOf<V>, kFields = kFieldCount;
  static constexpr int kLoadedFields = kFields;  // `read` leaves any others 0.
  static constexpr int kInputs = 1, kOutputs = 1;
  static constexpr bool kRunsForward = true, kRunsTransposed = false;
  // Transposed, it is the gradient of an average or of a maximum, which gradients/ can take too.
  static constexpr bool kIsGradient = false;

  static constexpr Taps kTaps = Taps::Unused;
  // A state can be an item in turn, so that axes can go one at a time.
  static constexpr bool kIsSeparable = true;
  static constexpr bool kIsIdempotent = false;  // Merging a term twice changes nothing.
  static constexpr bool kHasShortSums = false;  // It has no Total, and its lanes are float32.
  // For Masked: `read` is told which lanes are present, and the mask may be null.
  static constexpr bool kTakesPresence = false;
  // The rough cycles to merge one vector from scratch, and to convert it first.
  static constexpr double kMergeCost = 0.6, kConvertCost = 0;

  // The general engine takes any problem. The others are faster for some, but each costs build
  // time. The fixed engine is compiled for the strides in this mask of 1 and 2.
  static constexpr bool kHasGeneral = true, kHasStencil = false;
  static constexpr bool kHasGlobal = false;  // It has `State of_block(block)`.
  static constexpr int kFixedStrides = 0;

  Operands operands;
  double max_terms = 1e30;  // In a window, for the result to be right.

  explicit Reduction(const Operands& operands) : operands(operands) {}

  // A vector of sources, and one of results.
  template <class Loader>
  INLINE Item read(const Loader& loader, int64_t at) const {
    return {Types::template get<V>(loader, operands.inputs[0], at)};
  }
  template <class Storer>
  INLINE void write(const Storer& storer, int64_t at, Item item) const {
    Types::put(storer, operands.outputs[0], at, item[0]);
  }

  // The state of a window with no real element.
  INLINE State empty() const { return {}; }

  // The state of a window of one item, which is at this tap of it.
  INLINE State term(Item item, Bits /*tap*/) const { return item; }

  // What `write` is given for a finished window.
  INLINE Item result(State state) const { return state; }

  // The same for a window of one term, if the reduction has a quicker way to it.
  static constexpr bool kHasQuickLoneTerm = false;
  INLINE Item lone_result(Item item, Bits tap) const {
    return self().result(self().term(item, tap));
  }

  // The item, but with no effect on a merge in the lanes that `is_real` clears.
  INLINE Item or_padding(Bits is_real, Item item) const {
    unroll<kFields>([&](int f) INLINED { item[f] = keep(is_real, item[f]); });
    return item;
  }

  // Other merges, for reductions that can do better or need more care.
  INLINE State merge_three(State a, State b, State c) const {
    return self().merge(a, self().merge(b, c));
  }
  // The windows' elements interleave, so ties go by their taps, which are the second field.
  INLINE State merge_interleaved(State a, State b) const {
    if constexpr (Self::kTaps == Taps::Recorded) {
      const auto b_is_first = (SignedOf<V>)b[1] < (SignedOf<V>)a[1];
      return self().merge(pick(b_is_first, b, a), pick(b_is_first, a, b));
    }
    return self().merge(a, b);
  }
  // Either may be empty.
  INLINE State merge_padded(State a, State b) const { return self().merge(a, b); }

  // Some values, such as NaN, may need a slower merge. `screen` starts from V{} and is shown every
  // item of a tile, and if the outcome `is_plain`, then `merge_plain` will do.
  static constexpr bool kHasSpecialValues = false;
  INLINE V screen(V seen, Item) const { return seen; }
  INLINE bool is_plain(V) const { return true; }
  INLINE State merge_plain(State a, State b) const { return self().merge(a, b); }

  // A Total stays accurate over any number of merges.
  INLINE State to_total(State state) const { return state; }
  INLINE State from_total(State total) const { return total; }
  INLINE State merge_totals(State a, State b) const { return self().merge(a, b); }

  // With kDivides, engines work out each window's count by the problem's Divisor. Forward they
  // `divide` the window's state by it, and transposed they `weigh` each term by its reciprocal.
  static constexpr bool kDivides = false;
  static constexpr bool kWeighs = false;  // By the reciprocal of a power of two, `weigh` is exact.
  using Count = Lane;
  using Scale = V;
  template <class T>
  static INLINE Scale scale_of(T count) {
    return splat<V>(count);
  }
  static INLINE Scale load_scale(const Count* counts) { return load<V>(counts); }
  INLINE State divide(State state, Scale) const { return state; }
  template <class S>
  INLINE State weigh(State state, S) const {
    return state;
  }

 protected:
  template <class T>
  INLINE const T* input(int i) const {
    return static_cast<const T*>(operands.inputs[i].data);
  }
  template <class T>
  INLINE T* output(int i) const {
    return static_cast<T*>(operands.outputs[i].data);
  }

 private:
  INLINE const Self& self() const { return static_cast<const Self&>(*this); }
};

// A copy in which the compiler can see the type of the recorded taps, and drops the other's code.
template <class R>
INLINE R with_tap_type(R reduction, bool index_taps) {
  if (R::kTaps == Taps::Recorded) {
    reduction.operands.outputs[1].dtype = index_taps ? DType::Int64 : DType::UInt8;
  }
  return reduction;
}

// The state of the same window, `tap` further on in a larger one.
template <class R>
INLINE typename R::State shifted(const R& reduction, typename R::State state,
                                 [[maybe_unused]] typename R::Bits tap) {
  if constexpr (R::kTaps == Taps::Recorded) return reduction.term(state, tap);
  return state;
}

template <int kCount, class R>
INLINE typename R::State merge_all(const R& reduction, const typename R::State* states) {
  if constexpr (kCount == 1) {
    return states[0];
  } else if constexpr (kCount == 2) {
    return reduction.merge(states[0], states[1]);
  } else {
    return reduction.merge_three(merge_all<kCount - 2>(reduction, states), states[kCount - 2],
                                 states[kCount - 1]);
  }
}

// Items in scratch. Fields lie `pitch` lanes apart, so that a vector can start at any element.
template <class R>
struct ItemArray {
  using Item = typename R::Item;

  typename R::Lane* data;
  int64_t pitch;

  template <int kFields = R::kFields>
  INLINE Item get(int64_t at) const {
    Item item{};
    unroll<kFields>([&](int f) INLINED { item[f] = load<typename R::V>(data + f * pitch + at); });
    return item;
  }

  template <int kFields = R::kFields, class Storer = Adjacent>
  INLINE void put(int64_t at, Item item, const Storer& storer = {}) const {
    unroll<kFields>([&](int f) INLINED { storer.put(data + f * pitch, at, item[f]); });
  }
};

}  // namespace torchpool::cpu
