// Turns stored taps into the places of their winners, and trusts none of them.
#pragma once

#include <vector>

#include "cpu/problem.h"

namespace torchpool::cpu {

// `Index` is unsigned, and must be wide enough by `with_index_type`.
template <class Index>
class TapDecoder {
 public:
  static constexpr int64_t kMostTaps = 1024;  // In one call.
  static constexpr int64_t kSlack = 8;        // After offsets, which are written as whole vectors.

  TapDecoder(const Geometry& g, const void* taps);

  // Each takes taps [first, first + count), and gives all ones for a tap that is no real element.

  // Offsets in the input, counted from `origin`. They may wrap.
  void decode(int64_t first, int64_t count, int64_t origin, Index* offsets);
  // Indices within a volume, of byte taps. They are written past the caches if `streams`.
  void decode_indices(int64_t first, int64_t count, bool streams, int64_t* indices);

 private:
  // Where a window starts along each axis, and the offset of its volume and channel.
  template <class T>
  struct Start {
    T z, y, x, offset;
  };

  template <class F>
  void for_each_vector(int64_t first, int64_t count, const F& f);
  template <bool kAsOffsets, class Put>
  void decode_bytes(int64_t first, int64_t count, Index base, const Put& put);
  Start<int64_t> window_of(int64_t pixel) const;
  void advance(Start<int64_t>& window, int64_t pixels) const;

  const Geometry& g_;
  const void* const taps_;
  const int64_t volume_, tap_count_;
  // Short rows and small volumes share lanes, through a list of their windows' starts.
  static constexpr int64_t kMostListed = 8192;
  const bool is_listed_;
  int64_t listed_ = -1;
  Start<std::vector<Index>> list_;
};

// Calls f with the narrowest type that can hold `elements` offsets and every padded position.
template <class F>
void with_index_type(const Geometry& g, int64_t elements, const F& f) {
  for (const Axis& axis : g.axes) {
    elements = std::max(elements, axis.pad_before + axis.input + axis.pad_after + axis.span());
  }
  elements <= INT32_MAX ? f(uint32_t{}) : f(uint64_t{});
}

}  // namespace torchpool::cpu
