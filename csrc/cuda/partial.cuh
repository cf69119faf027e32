// A reduction in progress, over some lanes, and the loops that advance it.
#pragma once

#include "cuda/reductions.cuh"

namespace torchpool::cuda {

template <class Op, class Int>
using LabelOf = Label<Int, typename Op::Weight>;

template <class Op, class Int, int kLanes>
struct Partial {
  using Label = LabelOf<Op, Int>;
  typename Op::template State<Int> lanes[kLanes];

  template <class F>
  TORCHPOOL_DEVICE static Partial generate(const F& lane) {
    Partial partial;
#pragma unroll
    for (int i = 0; i < kLanes; ++i) partial.lanes[i] = lane(i);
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
    return generate([&](int i) { return Op::lift(lanes[i], row); });
  }

  TORCHPOOL_DEVICE Partial then(const Partial& later) const {
    return generate([&](int i) { return Op::append(lanes[i], later.lanes[i]); });
  }

  TORCHPOOL_DEVICE Partial merged(const Partial& other) const {
    return generate([&](int i) { return Op::merge(lanes[i], other.lanes[i]); });
  }
};

template <class Op, class Int>
TORCHPOOL_DEVICE LabelOf<Op, Int> label_of(const Op& op, const Dimension<Int>& axis,
                                           const Range<Int>& range, Int i) {
  return {range.tap + i * range.tap_step, op.weight(axis, range.first + i * range.step)};
}

template <class Int, class Weight>
TORCHPOOL_DEVICE Label<Int, Weight> operator+(Label<Int, Weight> a, Label<Int, Weight> b) {
  return {a.tap + b.tap, a.weight * b.weight};
}

// Reduces the elements of `range` in the row that starts at `offset`.
template <int kLanes, class Op, class Int>
TORCHPOOL_DEVICE Partial<Op, Int, kLanes> reduce_row(const Op& op, const Dimension<Int>& w,
                                                     Int offset, const Range<Int>& range,
                                                     LabelOf<Op, Int> row) {
  auto total = Partial<Op, Int, kLanes>::identity();
#pragma unroll(Op::kTransposed ? 1 : 4)
  for (Int i = 0; i < range.count; ++i) {
    const Int at = offset + (range.first + i * range.step) * w.source_pitch;
    total = total.then(total.of(op, op.template load<kLanes>(at), label_of(op, w, range, i), row));
  }
  return total;
}

// Reduces what `row(offset, label)` gives for each row of a box, in the volume at `offset`.
template <int kLanes, class Op, class Int, class Row>
TORCHPOOL_DEVICE Partial<Op, Int, kLanes> reduce_rows(const Op& op, const Problem<Int>& p,
                                                      Int offset, const Box<Int>& box,
                                                      const Row& row) {
  auto total = Partial<Op, Int, kLanes>::identity();
  if (box.h.count == 0 || box.w.count == 0) return total;
#pragma unroll 1
  for (Int i = 0; i < box.d.count; ++i) {
    const Int slice = offset + (box.d.first + i * box.d.step) * p.d.source_pitch;
    const auto slice_label = label_of(op, p.d, box.d, i);
#pragma unroll 1
    for (Int j = 0; j < box.h.count; ++j) {
      const auto label = slice_label + label_of(op, p.h, box.h, j);
      const Int start = slice + (box.h.first + j * box.h.step) * p.h.source_pitch;
      total = total.then(row(start, label).lifted(label));
    }
  }
  return total;
}

template <int kLanes, class Op, class Int>
TORCHPOOL_DEVICE Partial<Op, Int, kLanes> reduce_box(const Op& op, const Problem<Int>& p,
                                                     Int offset, const Box<Int>& box) {
  return reduce_rows<kLanes>(op, p, offset, box, [&](Int start, LabelOf<Op, Int> label) {
    return reduce_row<kLanes>(op, p.w, start, box.w, label);
  });
}

}  // namespace torchpool::cuda
