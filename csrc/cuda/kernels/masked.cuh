// Gives any forward reduction a mask, for teams only. An absent element is an empty window.
#pragma once

#include "cuda/kernels/mask.cuh"
#include "cuda/kernels/reduce.cuh"

namespace torchpool::cuda {

// An empty window's tap is kNoIndex, and a sum that is divided counts what it lacks.
template <class Op>
struct Masked : Op {
  using T = typename Op::Source;
  template <class Int>
  struct Counted {
    typename Op::template State<Int> sum;
    Int absent;
  };
  template <class Int>
  using State = std::conditional_t<Op::kDivides, Counted<Int>, typename Op::template State<Int>>;
  static constexpr Traits kTraits =
      Op::traits(std::is_same_v<Math<T>, float> ? Tuning::VectorTeams : Tuning::ScalarTeams,
                 sizeof(State<int>), /*packs_in_pairs=*/false, Op::kTraits.merge_cost);

  template <int N>
  struct Loaded {
    Pack<T, N> values;
    uint32_t presence;
  };

  MaskReader mask;

  void advance(int64_t source_offset, int64_t result_offset) {
    Op::advance(source_offset, result_offset);
    mask.advance(source_offset);
  }

  template <int N, class Int>
  TORCHPOOL_DEVICE Loaded<N> load(Int offset) const {
    return {Pack<T, N>::load(this->source + offset), mask.template load<N>(offset)};
  }

  template <class Int>
  TORCHPOOL_DEVICE static State<Int> identity() {
    State<Int> state{Op::template identity<Int>()};
    if constexpr (Op::kWritesTaps) state.tap = kNoIndex;
    return state;
  }

  template <int N, class Int, class Weight>
  TORCHPOOL_DEVICE State<Int> term(const Loaded<N>& loaded, int lane, Label<Int, Weight> column,
                                   Label<Int, Weight> row) const {
    const bool is_present = loaded.presence >> lane & 1;
    if constexpr (Op::kTakesPresence) {
      return Op::term(loaded.values[lane], is_present);
    } else if constexpr (Op::kDivides) {
      return {is_present ? Op::term(loaded.values, lane, column, row) : identity<Int>().sum,
              !is_present};
    } else {
      return is_present ? Op::term(loaded.values, lane, column, row) : identity<Int>();
    }
  }

  template <class State, class Label>
  TORCHPOOL_DEVICE static State lift(State row, Label label) {
    if constexpr (Op::kWritesTaps) row = row.tap < 0 ? row : Op::lift(row, label);
    return row;
  }

  template <class State>
  TORCHPOOL_DEVICE State append(State a, State b) const {
    if constexpr (Op::kDivides) {
      return {a.sum + b.sum, a.absent + b.absent};
    } else if constexpr (Op::kWritesTaps) {
      return a.tap < 0 ? b : Op::append(a, b);
    } else {
      return Op::append(a, b);
    }
  }

  template <class State>
  TORCHPOOL_DEVICE State merge(State a, State b) const {
    if constexpr (Op::kWritesTaps) return a.tap < b.tap ? append(a, b) : append(b, a);
    return append(a, b);
  }

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const State<Int> (&states)[N],
                              const BoxFacts<Int>& box) const {
    if constexpr (Op::kDivides) {
      const int64_t taps = int64_t{box.counts[0]} * box.counts[1] * box.counts[2];
      where.store(this->result, narrow_each<T, N>([&](int i) {
                    return Op::quotient(states[i].sum, this->needs_counts()
                                                           ? taps - states[i].absent
                                                           : this->divisor.fixed);
                  }));
    } else {
      Op::store(where, states, box);
    }
  }
};

template <class Op>
void reduce(const Op& op, const Geometry& g, Mask mask) {
  reduce(Masked<Op>{op, MaskReader(g, mask)}, simplified(g, mask.has_channels));
}

}  // namespace torchpool::cuda
