// Moves runs of elements from a tensor into the buffer, or back.
#pragma once

#include "cpu/engines/stencil/cursor.h"
#include "cpu/simd/prefetch.h"
#include "cpu/simd/shuffles.h"

namespace torchpool::cpu {

// Calls put(offset in the buffer, item, is_real) for each phase of each vector of cells. Only the
// last vector of a run has a mask of its real lanes; the others have a null pointer.
template <int kStride, class R, class Put, class Advance>
INLINE void stage_in(const R& reduction, const Runs& runs, int64_t origin, int64_t block,
                     const Put& put, const Advance& advance) {
  using Bits = typename R::Bits;
  constexpr int kLanes = R::kLanes;
  const int64_t last = (runs.length - 1) / (kStride * kLanes) * kLanes;
  Bits masks[kStride];
  unroll<kStride>([&](int p) INLINED {
    masks[p] = first_lanes<Bits>(ceil_div(runs.length - last * kStride - p, kStride));
  });
  const int64_t first_block = runs.phase * block;
  for_each_run(runs, origin, [&](int64_t from, int64_t buffer) INLINED {
    int64_t at = first_block + buffer;
    const auto take = [&](bool is_last) INLINED {
      typename R::Item items[kStride];
      unroll<kStride>([&](int p) INLINED { items[p] = reduction.read(Phase<kStride>{p}, from); });
      unroll<kStride>(
          [&](int p) INLINED { put(at + p * block, items[p], is_last ? &masks[p] : nullptr); });
      advance();
      from += kStride * kLanes, at += kLanes;
    };
    for (int64_t x = 0; x < last; x += kLanes) take(false);
    take(true);
  });
}

// The same, slowly, for any stride and for runs at the tensor's end.
template <class R, class Put>
INLINE void stage_in_bounded(const R& reduction, const Runs& runs, int64_t origin, int64_t block,
                             Bounded loader, const Put& put) {
  const int64_t stride = loader.stride, cells = runs.length / stride, rest = runs.length % stride;
  for_each_run(runs, origin, [&](int64_t from, int64_t buffer) INLINED {
    for (int64_t x = 0; x * stride < runs.length; x += R::kLanes) {
      for (int64_t p = 0; p < stride; ++p) {
        const int64_t left = cells - x + (p < rest);
        const auto is_real = first_lanes<typename R::V>(std::min<int64_t>(left, R::kLanes));
        put((runs.phase + p) * block + buffer + x, reduction.read(loader, from + x * stride + p),
            &is_real);
      }
    }
  });
}

// Calls move(offset in the tensor, offset of the run in the block, position in the run, storer) for
// vectors that cover the runs.
template <int kLanes, class Move>
INLINE void stage_out(const Runs& runs, int64_t origin, const Move& move) {
  const int64_t length = runs.length, last = length - kLanes;
  if (last >= 0) {
    for_each_run(runs, origin, [&](int64_t to, int64_t buffer) INLINED {
      for (int64_t x = 0; x < last; x += kLanes) move(to + x, buffer, x, Adjacent{});
      move(to + last, buffer, last, Adjacent{});
    });
    return;
  }
  // A whole vector is quicker than part of one, and harmless over runs that are yet to be written.
  int64_t adjacent = 0;
  if (runs.inner.tensor == length &&
      (runs.outer.count == 1 || runs.outer.tensor == runs.inner.count * length)) {
    adjacent = runs.outer.count * runs.inner.count * length;
  }
  const int64_t last_whole = origin + runs.tensor + adjacent - kLanes;
  for_each_run(runs, origin, [&](int64_t to, int64_t buffer) INLINED {
    move(to, buffer, 0, Partial{to <= last_whole ? kLanes : static_cast<int>(length)});
  });
}

}  // namespace torchpool::cpu
