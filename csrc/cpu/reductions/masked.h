// Gives any forward reduction a mask, as its second input. An absent element is an empty window.
#pragma once

#include "cpu/engines/global/block.h"
#include "cpu/reductions/reduction.h"

namespace torchpool::cpu {

// The fields are R's and, if that divides, how many elements its count includes that are absent.
template <class R>
struct Masked
    : Reduction<Masked<R>, typename R::Types, typename R::Lane, R::kFields + R::kDivides> {
  using Lane = typename R::Lane;
  using V = Vec<Lane>;
  using Bits = BitsOf<V>;
  using State = Fields<V, R::kFields + R::kDivides>;

  static constexpr int kInputs = 2, kOutputs = R::kOutputs;
  static constexpr Taps kTaps = R::kTaps;
  static constexpr bool kHasTaps = kTaps == Taps::Recorded;
  static constexpr bool kDivides = R::kDivides, kIsIdempotent = R::kIsIdempotent;
  static constexpr bool kHasShortSums = std::is_same_v<Lane, float> && !kIsIdempotent;
  static constexpr double kMergeCost = R::kMergeCost + 0.6 * kDivides, kConvertCost = !kHasTaps;
  static constexpr bool kHasGeneral = R::kHasGeneral, kHasGlobal = std::is_floating_point_v<Lane>;
  static constexpr int kFixedStrides = sizeof(Lane) == 4 && (kHasTaps || kDivides) ? 2 : 0;

  Masked(const R& plain, Divisor divisor)
      : Masked::Reduction(plain.operands),
        plain_(plain),
        absence_(splat<V>(divisor.fixed == 0)),
        fixed_(divisor.fixed),
        has_mask_(plain.operands.mask() != nullptr) {}

  template <class Loader>
  INLINE State read(const Loader& loader, int64_t at) const {
    Bits is_present = ~Bits{};
    if (!R::kTakesPresence || has_mask_) {
      is_present = (Bits)(loader.template get<SignedOf<V>>(this->operands.mask(), at) > 0);
    }
    if constexpr (R::kTakesPresence) {
      return bound().read(loader, at, is_present);
    } else {
      const State s = or_padding(is_present, joined(bound().read(loader, at), V{}));
      return joined(part(s), keep(~is_present, absence_));
    }
  }
  template <class Storer>
  INLINE void write(const Storer& storer, int64_t at, State s) const {
    bound().write(storer, at, part(s));
  }

  // A scan adds the taps of two windows to an absent element's, so that lies twice as far below 0.
  INLINE State empty() const {
    const auto none = plain_.empty();
    return joined(shifted(plain_, none, (Bits)none[R::kFields - 1]), V{});
  }
  INLINE State term(State s, Bits tap) const {
    return joined(shifted(plain_, part(s), tap), absent(s));
  }
  INLINE State or_padding(Bits is_real, State s) const {
    return kHasTaps ? pick(is_real, s, empty()) : Masked::Reduction::or_padding(is_real, s);
  }

  INLINE State merge(State a, State b) const {
    return joined(plain_.merge_padded(part(a), part(b)), absent(a) + absent(b));
  }
  INLINE State divide(State s, V count) const {
    const V present = count == absent(s) ? splat<V>(1) : count - absent(s);
    return joined(plain_.divide(part(s), present), V{});
  }

  // Absent pixels never reach a block, so these count down from 0 by those that are present.
  INLINE State of_block(const Block<V>& block) const {
    return joined(plain_.of_block(block), -absence_ * block.count);
  }
  INLINE State finish_blocks(State s) const { return divide(s, splat<V>(fixed_)); }

 private:
  // Engines point `operands` at copies and parts of the tensors.
  INLINE R bound() const {
    R plain = plain_;
    plain.operands = this->operands;
    return plain;
  }

  // Only if R divides. Otherwise nothing is made of it.
  static INLINE V absent(State s) { return s[R::kFields + kDivides - 1]; }
  static INLINE typename R::State part(State s) {
    typename R::State own;
    unroll<R::kFields>([&](int f) INLINED { own[f] = s[f]; });
    return own;
  }
  static INLINE State joined(typename R::State own, V lacking) {
    State s;
    unroll<R::kFields>([&](int f) INLINED { s[f] = own[f]; });
    if constexpr (kDivides) s[R::kFields] = lacking;
    return s;
  }

  R plain_;
  V absence_;  // What an absent element takes from the divisor.
  int64_t fixed_;
  bool has_mask_;
};

}  // namespace torchpool::cpu
