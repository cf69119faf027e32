// A reduction in progress, over some lanes.
#pragma once

#include "cuda/kernels/reductions.cuh"

namespace torchpool::cuda {

template <class Op, class Int>
using LabelOf = Label<Int, typename Op::Weight>;

template <class Op, class Int, int kLanes>
struct Partial {
  using Label = LabelOf<Op, Int>;
  static constexpr int kStates = kLanes / Op::kLanesPerState;
  typename Op::template State<Int> states[kStates];

  template <class F>
  TORCHPOOL_DEVICE static Partial generate(const F& state) {
    Partial partial;
#pragma unroll
    for (int i = 0; i < kStates; ++i) partial.states[i] = state(i);
    return partial;
  }

  TORCHPOOL_DEVICE static Partial identity() {
    return generate([](int) { return Op::template identity<Int>(); });
  }

  template <class Loaded>
  TORCHPOOL_DEVICE static Partial of(const Op& op, const Loaded& loaded, Label column,
                                     Label row = {}) {
    return generate([&](int i) { return op.term(loaded, i, column, row); });
  }

  TORCHPOOL_DEVICE Partial lifted(Label row) const {
    return generate([&](int i) { return Op::lift(states[i], row); });
  }

  TORCHPOOL_DEVICE Partial then(const Op& op, const Partial& later) const {
    return generate([&](int i) { return op.append(states[i], later.states[i]); });
  }

  TORCHPOOL_DEVICE Partial merged(const Op& op, const Partial& other) const {
    return generate([&](int i) { return op.merge(states[i], other.states[i]); });
  }
};

}  // namespace torchpool::cuda
