// Elements of any type as signed integers of the same size that sort as they do, so that each
// kernel is compiled for four types only.
#pragma once

#include <limits>

#include "cpu/order/plan.h"
#include "cpu/simd/memory.h"

namespace torchpool::cpu::order {

template <class F>
void with_key_type(int element_size, const F& f) {
  with_bits_type(element_size, [&](auto bits) { f(std::make_signed_t<decltype(bits)>{}); });
}

template <class K>
class Encoding {
  using V = Vec<K>;
  static constexpr K kLowest = std::numeric_limits<K>::min(), kHighest = ~kLowest;

 public:
  static constexpr K kNan = kLowest;  // Once it is `canonical`.

  explicit Encoding(const Query& query) : Encoding(query.dtype, query.descends()) {
    empty_ = query.quantile && query.quantile->is_extremum ? greatest_ : flip_;
  }

  K empty() const { return empty_; }  // The result of a window that has no element.
  K zero() const { return flip_; }
  K greatest() const { return greatest_; }

  INLINE V key_of(V bits) const { return by_magnitude(bits) ^ flip_; }
  INLINE V bits_of(V key) const { return by_magnitude(key ^ flip_); }

  // NaN and -0 are *odd*. They need a canonical key, from which their bits cannot be had back.
  bool can_be_odd() const { return sizeof(K) > 1 && magnitude_ != 0; }
  INLINE V is_odd(V bits) const {
    return (V)((bits & kHighest) > infinity_) | (V)(bits == kLowest);
  }
  INLINE V canonical(V key) const {
    const V bits = bits_of(key);
    key = Isa::select((V)(bits == kLowest), splat<V>(flip_), key);
    return Isa::select((V)((bits & kHighest) > infinity_), splat<V>(kNan), key);
  }

 private:
  Encoding(DType dtype, bool descends)
      : magnitude_(is_floating(dtype) ? kHighest : 0),
        infinity_(dtype == DType::Float64    ? 0x7ffLL << 52
                  : dtype == DType::Float32  ? 0xffLL << 23
                  : dtype == DType::BFloat16 ? 0xffLL << 7
                  : dtype == DType::Float16  ? 0x1fLL << 10
                                             : kHighest),
        flip_((dtype == DType::UInt8 || dtype == DType::UInt16 ? kLowest : 0) ^ -K{descends}),
        greatest_(dtype != DType::Bool ? infinity_
                  : descends           ? ~0
                                       : 1) {}

  // Between sign and magnitude and one's complement, either way.
  INLINE V by_magnitude(V v) const { return sizeof(K) == 1 ? v : v ^ ((V)(v < 0) & magnitude_); }

  K magnitude_, infinity_, flip_, greatest_, empty_;
};

}  // namespace torchpool::cpu::order
