// The generalised mean (GeM) of a window, from that of its parts, and its derivative in the
// exponent. Only ratios of elements are raised to the power, so nothing overflows.
#pragma once

#include "reductions/powers.h"

namespace torchpool {

// One that could not be checked before the launch, and is wrong, makes the results NaN.
template <class Real>
TORCHPOOL_INLINE Real exponent_of(const Formula& formula) {
  constexpr Real kNaN = std::numeric_limits<Real>::quiet_NaN();
  const double p = *formula.learned;
  return p > 0 && p - p == 0 ? clamped(p, 1e-30, 1e30) : kNaN;
}

// Elements below `eps` count as that, and subnormal ones as 0.
template <class L>
struct PowerMean : Statistic {
  using Real = typename L::Real;
  using V = typename L::V;
  using Math = Powers<L>;
  static constexpr int kResults = 2, kMergeInstructions = 60;
  static constexpr bool kIsGlobalOnly = true, kTakesBlocks = true;

  struct State {
    V count;
    V top;     // The largest element.
    V powers;  // The sum of (x / top)^p,
    V logs;    // and of (x / top)^p * log2(x / top), for the derivative in p.
    // Under a small exponent all powers are near 1, and those sums round away how they differ. Then
    // this is the sum of (x / top)^p - 1, and `logs` is kept less `excess` / (p ln 2).
    V excess;
  };

  Real p, eps;
  int whole_p;  // 0 unless products will do, which they do not for the derivative.

  TORCHPOOL_INLINE explicit PowerMean(const Formula& formula)
      : p(exponent_of<Real>(formula)),
        eps(formula.number),
        whole_p(!formula.needs_second && Math::takes_products(p) ? p : 0) {}

  TORCHPOOL_INLINE State of(V count, V x) const {
    x = count == 0 ? V{} : L::larger(x, V{} + eps);
    return {count, x, x == x ? count : x, V{}, V{}};
  }

  TORCHPOOL_INLINE State merge(const State& a, const State& b) const {
    if (whole_p != 0) {
      const V top = L::larger(a.top, b.top);
      return {a.count + b.count, top,
              a.powers * weight_of(a.top, top) + b.powers * weight_of(b.top, top), V{}, V{}};
    }
    const auto rises = b.top > a.top;
    const State low = pick(rises, a, b);
    State all = pick(rises, b, a);
    const V log = Math::log2_of_ratio(low.top, all.top);
    const V weight = low.top < Math::kLeastNormal ? V{} : Math::exp2(p * log);
    all.count += low.count;
    all.powers += weight * low.powers;
    if (has_small_p()) {
      const Terms each = small_terms(low.top, log);
      all.logs += weight * (low.logs + low.excess * log) + low.count * each.logs;
      all.excess += weight * low.excess + low.count * each.excess;
    } else {
      all.logs += weight * (low.logs + low.powers * log);
    }
    return all;
  }

  TORCHPOOL_INLINE Results<V> result(const State& s) const {
    const auto& [count, top, powers, logs, excess] = s;
    V log = Math::log2_of_ratio(powers, count);
    if (has_small_p()) log = -3 * excess < count ? Math::log2_of_one_plus(excess / count) : log;
    log = (log + (powers - powers)) / p;  // Of mean / top.
    const V rise =
        has_small_p() ? (logs - count * small_terms(top, log).logs) / powers : logs / powers - log;
    const V root = Math::exp2(log / 2);  // Its square may underflow.
    const V mean = powers == 0 ? V{} : (top < Math::kLeastNormal ? V{} : top) * root * root;
    return {mean, mean == 0 ? V{} : mean * (rise * Math::kLn2 / p)};
  }

  // Whole powers of moderate numbers can be summed as they are, in one pass, and scaled afterwards.
  template <class Block>
  TORCHPOOL_INLINE State of_block(const Block& block) const {
    if (whole_p == 0) return of_ratios(block);
    V top{}, powers{};
    if (whole_p == 1) add_products<1>(block, top, powers);
    if (whole_p == 2) add_products<2>(block, top, powers);
    if (whole_p == 3) add_products<3>(block, top, powers);
    if (whole_p == 4) add_products<4>(block, top, powers);
    const V unit = top == 0 ? V{} + 1 : top;
    if (L::any((unit < Real(0x1p-24)) | (unit > Real(0x1p24)))) return of_ratios(block);
    return {block.count, top, powers / Math::product(unit, whole_p), V{}, V{}};
  }

 private:
  TORCHPOOL_INLINE bool has_small_p() const { return p < Real(0.25); }

  // What an element adds under a small exponent. `log` is log2(x / top).
  struct Terms {
    V excess, logs;
  };
  TORCHPOOL_INLINE Terms small_terms(V x, V log) const {
    const typename Math::Excess excess = Math::excess_of_exp2(p * log);
    const auto is_zero = x < Math::kLeastNormal;
    return {is_zero ? V{} - 1 : excess.value,
            is_zero ? V{} + quick_quotient(1 / Math::kLn2, p) : log * (excess.value - excess.bend)};
  }

  // (x / top)^whole_p, where both may be 0 or infinite.
  TORCHPOOL_INLINE V weight_of(V x, V top) const {
    constexpr Real kMost = std::numeric_limits<Real>::max();
    const V unit = L::smaller(L::larger(top, V{} + Math::kLeastNormal), V{} + kMost);
    return Math::product((x >= Math::kLeastNormal ? L::smaller(x, unit) : V{}) / unit, whole_p);
  }

  template <class Block>
  TORCHPOOL_INLINE V element(const Block& block, int i) const {
    return block.if_present(i, L::larger(block.value_with_prefetch(i), eps - V{}));
  }

  template <int kPower, class Block>
  TORCHPOOL_INLINE void add_products(const Block& block, V& top, V& powers) const {
    for (int i = 0; i < block.size; ++i) {
      const V x = element(block, i);
      top = L::larger(top, x), powers += Math::product(x, kPower);
    }
  }

  // In several loops, because the processor cannot overlap the turns of a longer one.
  template <class Block>
  TORCHPOOL_INLINE State of_ratios(const Block& block) const {
    V x[Block::kRoom], log[Block::kRoom], top{}, logs{}, excess{};
    typename L::Bits has_nan{};
    for (int i = 0; i < block.size; ++i) {
      x[i] = element(block, i);
      top = L::larger(top, x[i]), has_nan |= L::either_is_nan(x[i], x[i]);
    }
    V powers = (V)has_nan;  // All ones are a NaN.
    for (int i = 0; i < block.size; ++i) log[i] = Math::log2_of_ratio(x[i], top);
    for (int i = 0; i < block.size; ++i) {
      const V power = x[i] >= Math::kLeastNormal ? Math::exp2(p * log[i]) : V{};
      powers += power, logs = L::multiply_add(power, log[i], logs);
    }
    if (has_small_p()) {
      logs = V{};
      for (int i = 0; i < block.size; ++i) {
        const Terms terms = small_terms(x[i], log[i]);
        excess += block.if_present(i, terms.excess), logs += block.if_present(i, terms.logs);
      }
    }
    return {block.count, top, powers, logs, excess};
  }

  template <class Condition>
  static TORCHPOOL_INLINE State pick(Condition is_a, const State& a, const State& b) {
    return {is_a ? a.count : b.count, is_a ? a.top : b.top, is_a ? a.powers : b.powers,
            is_a ? a.logs : b.logs, is_a ? a.excess : b.excess};
  }
};

// scale * (x / center)^(p - 1), or 0 if x is below eps.
template <class L>
struct PowerMeanGradient : Gradient<L> {
  using Real = typename L::Real;
  using V = typename L::V;
  using Math = Powers<L>;
  static constexpr bool kReadsInput = true;

  Real p, least;
  int whole_power;

  TORCHPOOL_INLINE explicit PowerMeanGradient(const Formula& formula)
      : p(exponent_of<Real>(formula)),
        least(formula.number < Math::kLeastNormal ? Math::kLeastNormal : formula.number),
        whole_power(Math::takes_products(p - 1) ? p - 1 : 0) {}

  TORCHPOOL_INLINE bool has_start() const { return whole_power == 0; }
  TORCHPOOL_INLINE V start(V x, V center) const {
    return (p - 1 + (center - center)) * Math::log2_of_ratio(x, center);
  }

  TORCHPOOL_INLINE V at(V x, V log, Factors<V> f) const {
    const V power = has_start() ? Math::exp2(log) : Math::product(x / f.center, whole_power);
    return f.scale * (x < least ? V{} : power);
  }
};

}  // namespace torchpool
