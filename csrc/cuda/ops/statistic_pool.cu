#include "cuda/kernels/masked.cuh"
#include "reductions/statistics.h"

namespace torchpool {
using namespace cuda;
namespace {

// The statistic S as a reduction. S is made on the device, since it may read a learned number.
template <class S, class T>
struct StatisticReduction : Operands<T, Math<T>, false, false> {
  using Real = Math<T>;
  using Base = Operands<T, Real, false, false>;
  using Merged = typename S::State;
  template <class Int>
  using State = Merged;
  static constexpr bool kTakesPresence = true;
  static constexpr Traits kTraits = Base::traits(Tuning::ScalarTeams, sizeof(Merged),
                                                 /*packs_in_pairs=*/false, S::kMergeInstructions);

  Real* second;
  Formula formula;

  template <int N>
  bool is_aligned() const {
    return Base::template is_aligned<N>() && elements_to_boundary(second) == 0;
  }

  void advance(int64_t source_offset, int64_t result_offset) {
    Base::advance(source_offset, result_offset);
    if (S::kResults > 1) second += result_offset;
  }

  template <class Int>
  TORCHPOOL_DEVICE static Merged identity() {
    return {};
  }

  TORCHPOOL_DEVICE Merged term(T x, bool is_present) const {
    return S(formula).of(is_present, is_present ? widen(x) : 0);
  }

  TORCHPOOL_DEVICE Merged append(Merged a, Merged b) const { return S(formula).merge(a, b); }

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const Merged (&states)[N], const BoxFacts<Int>&) const {
    const S statistic(formula);
    const auto result = [&](int i) { return statistic.result(states[i]); };
    where.store(this->result, Pack<Real, N>::generate([&](int i) { return result(i).first; }));
    if (S::kResults == 1) return;
    where.store(second, Pack<Real, N>::generate([&](int i) { return result(i).second; }));
  }
};

}  // namespace

void Kernels::statistic_pool(const Geometry& g, DType dtype, Formula formula, const void* input,
                             Mask mask, void* first, void* second) const {
  Statistics::visit(formula.place, [&](auto entry) {
    with_float_type(dtype, [&](auto type) {
      using T = decltype(type);
      using S = Chosen<decltype(entry), ScalarLanes<Math<T>>>;
      reduce(StatisticReduction<S, T>{{input, first}, static_cast<Math<T>*>(second), formula}, g,
             mask);
    });
  });
}

}  // namespace torchpool
