// Where a pass gets its elements from and puts its results: a tensor, or scratch between passes.
#pragma once

#include "cpu/loaders.h"
#include "cpu/passes/pass.h"
#include "cpu/reductions.h"
#include "cpu/scratch.h"
#include "cpu/streaming.h"

namespace torchpool::cpu {

// Elements before `end` may be read, though only those of real windows mean anything.
template <class R>
struct TensorReader {
  using Element = typename R::Element;

  R reduction;
  const Element* data;
  const uint8_t* taps;
  int64_t end;

  template <class Loader>
  TORCHPOOL_INLINE typename R::Item read(const Loader& loader, int64_t at) const {
    typename R::Item item{reduction.encode(loader.template get<typename R::V>(data, at)),
                          typename R::Bits{}};
    if constexpr (R::kReadsTaps) item.tap = loader.template get<typename R::Bits>(taps, at);
    return item;
  }
};

template <class R>
struct ScratchReader {
  using Element = typename R::Lane;

  const Element* data;
  const typename Scratch<R>::Tap* taps;
  int64_t end;

  explicit ScratchReader(const Scratch<R>& scratch)
      : data(scratch.values()), taps(scratch.taps()), end(scratch.size()) {}

  template <class Loader>
  TORCHPOOL_INLINE typename R::Item read(const Loader& loader, int64_t at) const {
    typename R::Item item{loader.template get<typename R::V>(data, at), typename R::Bits{}};
    if constexpr (R::kKeepsTaps) item.tap = loader.template get<typename R::Bits>(taps, at);
    return item;
  }
};

template <class Reader>
constexpr bool kIsTensor = false;
template <class R>
constexpr bool kIsTensor<TensorReader<R>> = true;

// Null if all channels have the same.
template <class R>
TORCHPOOL_INLINE auto channel_divisors(const Pass& pass) {
  return static_cast<const LaneOf<typename R::Scale>*>(
      R::kDivides && R::kIsSeparable ? pass.channel_divisors : nullptr);
}

template <class R>
TORCHPOOL_INLINE typename R::V channel_divisor(const Pass& pass, int64_t channel) {
  const auto* const divisors = channel_divisors<R>(pass);
  return divisors ? load<typename R::V>(divisors + channel) : splat<typename R::V>(1);
}

// One type for every destination: its branches are predicted, and it halves the kernels to compile.
template <class R>
struct Writer {
  enum class To { Scratch, Tensor, Stream, TensorAndIndices };
  // Dividing keeps the average of equal whole numbers exact. Gradients, which have many more
  // results for each load, multiply by the reciprocal instead.
  enum class Scaling { None, Divide, Multiply };  // With None, divisors are 1.

  R reduction;
  To to;
  Scaling scaling;
  void* values;
  void* taps;
  int32_t first_index = 0;  // Index taps count from the tile's first element until they are stored.

  // What `write` needs to know of a divisor.
  TORCHPOOL_INLINE typename R::Scale scale(typename R::Scale divisor) const {
    if constexpr (R::kDivides) {
      if (scaling == Scaling::Multiply) return 1 / divisor;
    }
    return divisor;
  }

  TORCHPOOL_INLINE void write_lanes(int64_t at, typename R::V lanes, int count) const {
    auto* const first = static_cast<typename R::Element*>(values) + at;
    to == To::Stream ? stream(first, lanes) : store(first, lanes, count);
  }

  TORCHPOOL_INLINE void write(int64_t at, typename R::State s,
                              [[maybe_unused]] typename R::Scale scale, int count) const {
    if constexpr (R::kDivides) {
      s = s.map([&](auto v, auto) { return scaling == Scaling::Divide ? v / scale : v * scale; },
                s);
    }
    if (R::kIsSeparable && to == To::Scratch) {
      store(static_cast<typename R::Lane*>(values) + at, R::lanes_of(s), count);
      if constexpr (R::kKeepsTaps) {
        store(static_cast<typename Scratch<R>::Tap*>(taps) + at, s.tap, count);
      }
      return;
    }
    write_lanes(at, reduction.decode(R::lanes_of(s)), count);
    if constexpr (R::kKeepsTaps) {
      using Signed = decltype(as_signed(s.tap));
      // -1 is kNoIndex, and kNoTap in its low byte.
      if (sizeof(LaneOf<Signed>) == 2 || to != To::TensorAndIndices) {
        const Signed tap = larger(as_signed(s.tap), splat<Signed>(-1));
        store(static_cast<uint8_t*>(taps) + at, (typename R::Bits)tap, count);
      } else if constexpr (sizeof(LaneOf<Signed>) > 2) {
        const Signed index = larger(as_signed(s.tap) + first_index, splat<Signed>(-1));
        store(static_cast<int64_t*>(taps) + at, index, count);
      }
    }
  }
};

}  // namespace torchpool::cpu
