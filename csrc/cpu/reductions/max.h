// Max and min pooling, without and with the tap of each winner.
#pragma once

#include <limits>

#include "cpu/engines/global/block.h"
#include "cpu/reductions/reduction.h"

namespace torchpool::cpu {

// A bijection from elements to *keys*, under which the wanted extremum is the largest key. It lets
// min share max's kernels, and types of one width share theirs.
template <class V>
class Keys {
  using Lane = LaneOf<V>;
  using Bits = BitsOf<V>;

 public:
  Keys(DType dtype, Extremum extremum) {
    const int bits = 8 * bytes_of(dtype);
    uint64_t flip = extremum == Extremum::Min ? ~uint64_t{0} : 0;
    if constexpr (std::is_floating_point_v<Lane>) {
      flip <<= 8 * sizeof(Lane) - 1;
    } else if (bits == 8) {  // Bytes are loaded as unsigned.
      flip = (flip & (dtype == DType::Bool ? 1 : 0xff)) ^ (dtype == DType::Int8 ? 0x80 : 0);
    } else if (dtype == DType::UInt16) {
      flip = (flip & 0xffff) ^ (sizeof(Lane) == 2 ? 0x8000 : 0);
    }
    flip_ = splat<Bits>(flip);
    if (dtype == DType::Float16 || dtype == DType::BFloat16) {
      magnitude_ = splat<Bits>(0x7fff);
      nan_codes_ = splat<Bits>(dtype == DType::Float16 ? 0x3ff : 0x7f);
    }
  }

  // 16-bit floats can be compared as integers, which doubles the lanes. A negative one has its
  // magnitude inverted, and subtracting the number of NaN codes wraps the negative NaNs to the top.
  INLINE V encode(V v) const {
    if constexpr (sizeof(Lane) == 2) return (V)(((Bits)fold_sign(v) ^ flip_) - nan_codes_);
    return (V)((Bits)v ^ flip_);
  }
  INLINE V decode(V v) const {
    if constexpr (sizeof(Lane) == 2) return fold_sign((V)(((Bits)v + nan_codes_) ^ flip_));
    return encode(v);
  }

  // The key of a window with no real element.
  static INLINE V lowest() {
    using Limits = std::numeric_limits<Lane>;
    return splat<V>(Limits::has_infinity ? -Limits::infinity() : Limits::lowest());
  }

 private:
  INLINE V fold_sign(V v) const { return (V)((Bits)v ^ keep(v < 0, magnitude_)); }

  Bits flip_, magnitude_{}, nan_codes_{};
};

template <class T>
struct Max : Reduction<Max<T>, OneOf<T>, T> {
  using V = Vec<T>;
  using Bits = BitsOf<V>;
  using State = Fields<V, 1>;

  static constexpr bool kIsIdempotent = true, kHasSpecialValues = std::is_floating_point_v<T>;
  static constexpr double kMergeCost = sizeof(T) == 8 || kHasSpecialValues ? 1 : 0.6;
  static constexpr double kConvertCost = sizeof(T) == 2 ? 1 : 0.1;
  static constexpr bool kHasStencil = true;
  static constexpr int kFixedStrides = sizeof(T) == 2 || std::is_same_v<T, float> ? 3 : 0;

  Max(const Operands& operands, Extremum extremum)
      : Max::Reduction(operands), keys_(operands.inputs[0].dtype, extremum) {}

  template <class Loader>
  INLINE State read(const Loader& loader, int64_t at) const {
    return {keys_.encode(loader.template get<V>(this->template input<T>(0), at))};
  }
  template <class Storer>
  INLINE void write(const Storer& storer, int64_t at, State s) const {
    storer.put(this->template output<T>(0), at, keys_.decode(s[0]));
  }

  INLINE State empty() const { return {keys_.lowest()}; }
  INLINE State or_padding(Bits is_real, State s) const {
    return {Isa::select(is_real, s[0], keys_.lowest())};
  }

  // A NaN in `a` survives `larger`, and a mask of all ones is a NaN.
  INLINE State merge(State a, State b) const {
    return {(V)((Bits)Isa::larger(a[0], b[0]) | (Bits)(b[0] != b[0]))};
  }
  INLINE State merge_three(State a, State b, State c) const {
    return {(V)((Bits)Isa::larger(a[0], Isa::larger(b[0], c[0])) | Isa::either_is_nan(b[0], c[0]))};
  }

  // A sum keeps a NaN in one instruction.
  INLINE V screen(V seen, State s) const { return kHasSpecialValues ? seen + s[0] : seen; }
  INLINE bool is_plain(V seen) const { return Isa::is_zero(seen != seen); }
  INLINE State merge_plain(State a, State b) const { return {Isa::larger(a[0], b[0])}; }

 private:
  Keys<V> keys_;
};

// The fields are the largest key and its tap. With kHasFloatKeys, 16-bit floats are compared as
// integers, so that keys which differ can tie: the NaNs, and the two zeros.
template <class Lane, class Elements, bool kHasFloatKeys = false>
struct Argmax : Reduction<Argmax<Lane, Elements, kHasFloatKeys>, Elements, Lane, 2> {
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;
  using Signed = SignedOf<V>;
  using State = Fields<V, 2>;

  static constexpr int kLoadedFields = 1, kOutputs = 2;
  static constexpr Taps kTaps = Taps::Recorded;
  static constexpr bool kIsIdempotent = true, kHasSpecialValues = true;
  static constexpr double kMergeCost = 1.8, kConvertCost = kHasFloatKeys ? 1 : 0;
  static constexpr bool kIsCommon = kHasFloatKeys || std::is_same_v<Elements, OneOf<float>>;
  static constexpr bool kHasStencil =
      kIsCommon || sizeof(Lane) == 2 || std::is_same_v<Lane, double>;
  static constexpr int kFixedStrides = kIsCommon ? 3 : 0;

  Argmax(const Operands& operands, Extremum extremum)
      : Argmax::Reduction(operands), keys_(operands.inputs[0].dtype, extremum) {
    const DType dtype = operands.inputs[0].dtype;
    if constexpr (kHasFloatKeys) {
      const V infinity = splat<V>(dtype == DType::Float16 ? 0x7c00 : 0x7f80);
      infinity_ = Isa::larger(keys_.encode(infinity), keys_.encode(infinity | splat<V>(0x8000)));
      negative_zero_ = keys_.encode(splat<V>(0x8000));
      lower_zero_ = Isa::larger(negative_zero_, keys_.encode(V{})) - 1;
    } else if constexpr (std::is_integral_v<Lane>) {
      const bool is_unsigned = bytes_of(dtype) == 1 || (dtype == DType::UInt16 && sizeof(Lane) > 2);
      floor_ = splat<V>(is_unsigned ? 0 : ~uint64_t{0} << (8 * bytes_of(dtype) - 1));
    }
  }

  template <class Loader>
  INLINE State read(const Loader& loader, int64_t at) const {
    return {keys_.encode(Elements::template get<V>(loader, this->operands.inputs[0], at))};
  }

  template <class Storer>
  INLINE void write(const Storer& storer, int64_t at, State s) const {
    if constexpr (std::is_integral_v<Lane> && !kHasFloatKeys) s[0] = Isa::larger(s[0], floor_);
    Elements::put(storer, this->operands.outputs[0], at, keys_.decode(s[0]));
    // -1 is kNoIndex, and kNoTap in its low byte.
    const Signed tap = Isa::larger((Signed)s[1], splat<Signed>(-1));
    if (this->operands.outputs[1].dtype == DType::UInt8) {
      storer.put(this->template output<uint8_t>(1), at, (Bits)tap);
    } else {
      put_indices(storer, this->template output<int64_t>(1), at, tap);
    }
  }

  INLINE State empty() const {
    return {keys_.lowest(), (V)splat<Signed>(-tap_limit(sizeof(Lane)))};
  }
  INLINE State term(State s, Bits tap) const { return {s[0], (V)((Bits)s[1] + tap)}; }
  INLINE State or_padding(Bits is_real, State s) const {
    return {Isa::select(is_real, s[0], keys_.lowest()), s[1]};
  }

  // Of equal keys the first wins, and of NaNs the last.
  INLINE State merge(State a, State b) const {
    if constexpr (kHasFloatKeys) {
      const V to_beat = (a[0] < infinity_ ? a[0] : infinity_) - (a[0] == lower_zero_);
      return {Isa::larger(a[0], b[0]), Isa::select(b[0] > to_beat, b[1], a[1])};
    } else if constexpr (std::is_floating_point_v<Lane>) {
      return pick((b[0] > a[0]) | (b[0] != b[0]), b, a);
    } else {
      return merge_plain(a, b);
    }
  }
  INLINE State merge_padded(State a, State b) const {
    const auto is_empty = (Signed)a[1] < 0;
    if constexpr (!kHasFloatKeys) return pick((b[0] > a[0]) | (b[0] != b[0]) | is_empty, b, a);
    const State merged = merge(a, b);
    return {merged[0], Isa::select(is_empty, b[1], merged[1])};
  }

  INLINE State of_block(const Block<V>& block) const {
    const auto key = [&](int i) INLINED { return keys_.encode(block.value(i)); };
    V best = keys_.lowest();
    Bits has_nan{}, tap = (Bits)empty()[1];
    for (int i = 0; i < block.size; ++i) {
      const V rival = Isa::select(block.is_present[i], keys_.encode(block.value_with_prefetch(i)),
                                  keys_.lowest());
      best = Isa::larger(best, rival), has_nan |= (Bits)(rival != rival);
    }
    const auto take_tap = [&](int i, auto wins) INLINED {
      tap = Isa::select((Bits)wins & block.is_present[i], splat<Bits>(block.pixels[i]), tap);
    };
    for (int i = block.size - 1; i >= 0; --i) take_tap(i, key(i) == best);
    if (!Isa::is_zero(has_nan)) {
      for (int i = 0; i < block.size; ++i) take_tap(i, key(i) != key(i));
      best = Isa::select(has_nan, splat<V>(std::numeric_limits<Lane>::quiet_NaN()), best);
    }
    return {best, (V)(tap + block.lane_taps)};
  }

  // The lowest key is special too, since it ties with padding.
  INLINE V screen(V seen, State s) const {
    if constexpr (kHasFloatKeys) {
      // The lowest key wraps around to join the NaNs.
      return seen | ((V)((Bits)s[0] - 1) >= infinity_) | (s[0] == negative_zero_);
    } else if constexpr (std::is_floating_point_v<Lane>) {
      return seen + s[0];  // Keeps both NaN and -inf, in one instruction.
    } else {
      return seen | (s[0] == keys_.lowest());
    }
  }
  INLINE bool is_plain(V seen) const {
    if constexpr (std::is_floating_point_v<Lane>) return Isa::is_zero(~(seen > keys_.lowest()));
    return Isa::is_zero(seen);
  }
  INLINE State merge_plain(State a, State b) const {
    if constexpr (sizeof(Lane) == 8) return pick(b[0] > a[0], b, a);
    return {Isa::larger(a[0], b[0]), Isa::select(b[0] > a[0], b[1], a[1])};
  }

 private:
  Keys<V> keys_;
  V infinity_{}, lower_zero_{}, negative_zero_{};  // As keys.
  V floor_{};  // The lowest key of an integer type, which may be narrower than the lanes.
};

// By the width of their lanes, which must hold the taps as well as the elements.
using FloatArgmax16 = Argmax<int16_t, OneOf<int16_t>, /*kHasFloatKeys=*/true>;
using FloatArgmax32 = Argmax<float, OneOf<float>>;
using WidenedArgmax32 = Argmax<float, OneOf<BFloat16, Half>>;
using NarrowArgmax32 = Argmax<float, NarrowFloat>;
using FloatArgmax64 = Argmax<double, AnyFloat>;
using IntegerArgmax16 = Argmax<int16_t, OneOf<int16_t, uint8_t>>;
using IntegerArgmax32 = Argmax<int32_t, OneOf<int32_t, int16_t, uint8_t>>;
using IntegerArgmax64 = Argmax<int64_t, OneOf<int64_t, int32_t, int16_t, uint8_t>>;

}  // namespace torchpool::cpu
