// Moves a sheet from a tensor into the buffer, or back.
#pragma once

#include <optional>
#include <vector>

#include "cpu/loaders.h"
#include "cpu/lookahead.h"
#include "cpu/phases.h"
#include "cpu/staged/cursor.h"

namespace torchpool::cpu {

// Calls read(part of the sheet, data, origin) so that `loaded` elements can be loaded from the
// start of any run. The last few runs of a tensor are read from a copy.
template <class T, class Read>
void within_bounds(const Sheet& sheet, const T* data, int64_t origin, int64_t end, int64_t loaded,
                   const Read& read) {
  const int64_t first = origin + sheet.tensor;
  const int64_t last = first + sheet.last();
  if (last + loaded <= end) return read(sheet, data, origin);
  if (last - first <= 512) {
    std::vector<T> copy(last - first + loaded);
    std::copy_n(data + first, last - first + sheet.run, copy.begin());
    return read(sheet, copy.data(), -sheet.tensor);
  }
  const auto loop = sheet.outer.count > 1 ? &Sheet::outer : &Sheet::inner;
  const int64_t kept = (sheet.*loop).count - std::max<int64_t>((sheet.*loop).count / 8, 1);
  Sheet head = sheet, tail = sheet;
  (head.*loop).count = kept, (tail.*loop).count -= kept;
  tail.tensor += kept * (sheet.*loop).tensor, tail.buffer += kept * (sheet.*loop).buffer;
  within_bounds(head, data, origin, end, loaded, read);
  within_bounds(tail, data, origin, end, loaded, read);
}

// How much stage_in loads for a run.
constexpr int64_t loaded_length(int64_t run, int64_t stride, int64_t lanes) {
  return ceil_div(run, stride * lanes) * stride * lanes;
}

// Calls put(offset in the buffer, vector, mask) for each phase of each vector of cells. The last
// vector of a run has a mask of its real lanes, and the others have std::nullopt. kStride is the
// last dimension's stride, or 0 for any.
template <int kStride, class V, class T, class Put>
TORCHPOOL_INLINE void stage_in(const Sheet& sheet, const T* data, int64_t origin,
                               int64_t any_stride, int64_t block, Lookahead& shared_ahead,
                               const Put& put) {
  using Bits = BitsOf<V>;
  constexpr int kLanes = kLanesOf<V>;
  const int64_t stride = kStride > 0 ? kStride : any_stride;
  const int64_t last = (sheet.run - 1) / (stride * kLanes) * kLanes,
                left = sheet.run - last * stride;
  const auto is_real = [&](int phase) TORCHPOOL_INLINE_LAMBDA {
    return (Bits)(as_signed(iota<Bits>()) < as_signed(splat<Bits>(ceil_div(left - phase, stride))));
  };
  Bits masks[kStride > 0 ? kStride : kMaxStride];
  for (int p = 0; p < stride; ++p) masks[p] = is_real(p);
  const int64_t first_block = sheet.phase * block;
  Lookahead ahead = shared_ahead;
  for_each_run(sheet, origin, [&](int64_t tensor, int64_t buffer) TORCHPOOL_INLINE_LAMBDA {
    const T* cells = data + tensor;
    int64_t at = first_block + buffer;
    const auto take = [&](const auto& mask_of) TORCHPOOL_INLINE_LAMBDA {
      if constexpr (kStride > 0) {
        const auto phases = load_phases<kStride, V>(cells);
        unroll<kStride>(
            [&](int p) TORCHPOOL_INLINE_LAMBDA { put(at + p * block, phases[p], mask_of(p)); });
        ahead.advance<ceil_div(kStride * kLanes * sizeof(T), kLineBytes)>();
      } else {
        for (int p = 0; p < stride; ++p) {
          put(at + p * block,
              generate<V>([&](int i) TORCHPOOL_INLINE_LAMBDA { return cells[i * stride + p]; }),
              mask_of(p));
        }
        ahead.advance();
      }
      cells += stride * kLanes, at += kLanes;
    };
    for (const int64_t end = at + last; at < end;) take([](int) { return std::nullopt; });
    take([&](int p) TORCHPOOL_INLINE_LAMBDA { return masks[p]; });
  });
  shared_ahead = ahead;
}

// Calls move(offset in the tensor, offset of the run in the block, position in the run, count) for
// vectors that cover the sheet.
template <int kLanes, class Move>
TORCHPOOL_INLINE void stage_out(const Sheet& sheet, int64_t origin, const Move& move) {
  const int64_t run = sheet.run, last = run - kLanes;
  if (last >= 0) {
    for_each_run(sheet, origin, [&](int64_t tensor, int64_t buffer) TORCHPOOL_INLINE_LAMBDA {
      for (int64_t x = 0; x < last; x += kLanes) move(tensor + x, buffer, x, kLanes);
      move(tensor + last, buffer, last, kLanes);
    });
    return;
  }
  // A whole vector is quicker than part of one, and harmless over runs that are yet to be written.
  int64_t adjacent = 0;
  if (sheet.inner.tensor == run &&
      (sheet.outer.count == 1 || sheet.outer.tensor == sheet.inner.count * run)) {
    adjacent = sheet.outer.count * sheet.inner.count * run;
  }
  const int64_t last_whole = origin + sheet.tensor + adjacent - kLanes;
  for_each_run(sheet, origin, [&](int64_t tensor, int64_t buffer) TORCHPOOL_INLINE_LAMBDA {
    move(tensor, buffer, 0, tensor <= last_whole ? kLanes : run);
  });
}

}  // namespace torchpool::cpu
