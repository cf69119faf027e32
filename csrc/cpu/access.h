// Where a pass gets its elements from and puts its results: a tensor, or scratch between passes.
#pragma once

#include <memory>

#include "cpu/loaders.h"
#include "cpu/pass.h"
#include "cpu/reductions.h"

namespace torchpool::cpu {

// States, with values and taps in separate arrays so that a load can start at any element.
template <class R>
class Scratch {
 public:
  using Tap = LaneOf<typename R::Bits>;

  Scratch() = default;
  explicit Scratch(int64_t size)
      : vectors_(ceil_div(size, R::kLanes) + kSlackVectors),
        memory_(new typename R::V[vectors_ * (R::kKeepsTaps ? 2 : 1)]) {}

  int64_t size() const { return vectors_ * R::kLanes; }
  auto* values() const { return reinterpret_cast<typename R::Lane*>(memory_.get()); }
  Tap* taps() const { return reinterpret_cast<Tap*>(memory_.get() + vectors_); }

 private:
  static constexpr int kSlackVectors = 2;  // A whole vector can be moved at any element.
  int64_t vectors_ = 0;
  std::unique_ptr<typename R::V[]> memory_;
};

// Elements [begin, end) may be read, though only those of real windows mean anything.
template <class R>
struct TensorReader {
  using Element = typename R::Element;

  R reduction;
  const Element* data;
  const uint8_t* taps;
  int64_t begin, end;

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
  int64_t begin, end;

  explicit ScratchReader(const Scratch<R>& scratch)
      : data(scratch.values()), taps(scratch.taps()), begin(0), end(scratch.size()) {}

  template <class Loader>
  TORCHPOOL_INLINE typename R::Item read(const Loader& loader, int64_t at) const {
    typename R::Item item{loader.template get<typename R::V>(data, at), typename R::Bits{}};
    if constexpr (R::kKeepsTaps) item.tap = loader.template get<typename R::Bits>(taps, at);
    return item;
  }
};

template <class R>
TORCHPOOL_INLINE typename R::V channel_divisor(const Pass& pass, int64_t channel) {
  using V = typename R::V;
  if (!R::kDivides || pass.channel_divisors == nullptr) return splat<V>(1);
  return load<V>(static_cast<const typename R::Lane*>(pass.channel_divisors) + channel);
}

// One type for every destination: its branches are predicted, and it halves the kernels to compile.
template <class R>
struct Writer {
  enum class To { Scratch, Tensor, TensorAndIndices };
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
  TORCHPOOL_INLINE typename R::V scale(typename R::V divisor) const {
    if constexpr (R::kDivides) {
      if (scaling == Scaling::Multiply) return 1 / divisor;
    }
    return divisor;
  }

  TORCHPOOL_INLINE void write(int64_t at, typename R::State s, [[maybe_unused]] typename R::V scale,
                              int count) const {
    if constexpr (R::kDivides)
      s.value = scaling == Scaling::Divide ? s.value / scale : s.value * scale;
    if (!R::kReadsTaps && to == To::Scratch) {
      store(static_cast<typename R::Lane*>(values) + at, s.value, count);
      if constexpr (R::kKeepsTaps) {
        store(static_cast<typename Scratch<R>::Tap*>(taps) + at, s.tap, count);
      }
      return;
    }
    store(static_cast<typename R::Element*>(values) + at, reduction.decode(s.value), count);
    if constexpr (R::kKeepsTaps) {
      using Signed = decltype(as_signed(s.tap));
      // -1 is kNoIndex, and kNoTap in its low byte.
      if (to == To::Tensor) {
        const Signed tap = larger(as_signed(s.tap), splat<Signed>(-1));
        store(static_cast<uint8_t*>(taps) + at, (typename R::Bits)tap, count);
      } else {
        const Signed index = larger(as_signed(s.tap) + first_index, splat<Signed>(-1));
        store(static_cast<int64_t*>(taps) + at, index, count);
      }
    }
  }
};

}  // namespace torchpool::cpu
