// The reductions that take a mask. They have the interface of reductions.cuh, for teams only.
#pragma once

#include "cuda/mask.cuh"
#include "cuda/reduce.cuh"
#include "reductions/moments.h"
#include "reductions/power_mean.h"

namespace torchpool::cuda {

// Gives a reduction's operands a mask.
template <class Base>
struct Masked : Base {
  using T = typename Base::Source;
  static constexpr Tuning kTuning =
      std::is_same_v<Math<T>, float> ? Tuning::VectorTeams : Tuning::ScalarTeams;

  template <int N>
  struct Loaded {
    Pack<T, N> values;
    uint32_t presence;

    TORCHPOOL_DEVICE bool has(int lane) const { return presence >> lane & 1; }
  };

  MaskReader mask;

  template <class... Arguments>
  explicit Masked(const MaskReader& mask, Arguments... arguments)
      : Base(arguments...), mask(mask) {}

  void advance(int64_t source_offset, int64_t result_offset) {
    Base::advance(source_offset, result_offset);
    mask.advance(source_offset);
  }

  template <int N, class Int>
  TORCHPOOL_DEVICE Loaded<N> load(Int offset) const {
    return {Pack<T, N>::load(this->source + offset), mask.template load<N>(offset)};
  }
};

template <class Op, class... Arguments>
void reduce_masked(const Geometry& g, Mask mask, const Limits& limits, Arguments... arguments) {
  reduce(Op(MaskReader(g, mask), arguments...), simplified(g, mask.has_channels), limits);
}

// The tap is kNoIndex for as long as nothing is present.
template <class T>
struct MaskedMaximum : Masked<Maximum<T, true>> {
  using Plain = Maximum<T, true>;
  using Masked<Plain>::Masked;
  template <class Int>
  using State = typename Plain::template Winner<Int>;
  static constexpr Traits kTraits = Plain::traits(MaskedMaximum::kTuning, sizeof(State<int>));

  template <class Int>
  TORCHPOOL_DEVICE static State<Int> identity() {
    return {Plain::kLowest, kNoIndex};
  }

  template <class Loaded, class Int, class Weight>
  TORCHPOOL_DEVICE State<Int> term(const Loaded& loaded, int lane, Label<Int, Weight> column,
                                   Label<Int, Weight> row) const {
    return loaded.has(lane) ? Plain::term(loaded.values, lane, column, row) : identity<Int>();
  }

  template <class State, class Label>
  TORCHPOOL_DEVICE static State lift(State row, Label label) {
    return row.tap < 0 ? row : Plain::lift(row, label);
  }

  template <class State>
  TORCHPOOL_DEVICE static State append(State a, State b) {
    return a.tap < 0 ? b : Plain::append(a, b);
  }

  template <class State>
  TORCHPOOL_DEVICE static State merge(State a, State b) {
    return a.tap < b.tap ? append(a, b) : append(b, a);
  }
};

// The defaults of a reduction whose state knows nothing of taps, and merges in any order.
template <class Self, class Base>
struct Unordered : Masked<Base> {
  using Masked<Base>::Masked;

  template <class State, class Label>
  TORCHPOOL_DEVICE static State lift(State row, Label) {
    return row;
  }

  template <class State>
  TORCHPOOL_DEVICE static State append(State a, State b) {
    return Self::merge(a, b);
  }
};

template <class T>
struct MaskedAverage : Unordered<MaskedAverage<T>, Average<T, T>> {
  using MaskedAverage::Unordered::Unordered;
  using Total = AverageTotal<T>;

  template <class Int>
  struct State {
    Total sum;
    Int absent;
  };
  static constexpr Traits kTraits =
      Average<T, T>::traits(Masked<Average<T, T>>::kTuning, sizeof(State<int>));

  template <class Int>
  TORCHPOOL_DEVICE static State<Int> identity() {
    return {};
  }

  template <class Loaded, class Int, class Weight>
  TORCHPOOL_DEVICE static State<Int> term(const Loaded& loaded, int lane, Label<Int, Weight>,
                                          Label<Int, Weight>) {
    return {loaded.has(lane) ? static_cast<Total>(widen(loaded.values[lane])) : 0,
            !loaded.has(lane)};
  }

  template <class Int>
  TORCHPOOL_DEVICE static State<Int> merge(State<Int> a, State<Int> b) {
    return {a.sum + b.sum, a.absent + b.absent};
  }

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const State<Int> (&states)[N],
                              const Footprint<Int>& box) const {
    const int64_t taps = int64_t{box.counts[0]} * box.counts[1] * box.counts[2];
    where.store(this->result, narrow_each<T, N>([&](int i) -> Total {
                  const Total sum = states[i].sum;
                  const int64_t count =
                      this->needs_counts() ? taps - states[i].absent : this->divisor.fixed;
                  if constexpr (std::is_integral_v<T>) {
                    return count == 0 ? 0 : truncated_quotient(sum, count);
                  } else {
                    return count == 0 ? 0 : sum / count;
                  }
                }));
  }
};

// The operands of a reduction that gives two statistics.
template <class T>
struct Statistics : Operands<T, Math<T>, false, false> {
  using Real = Math<T>;
  using Base = Operands<T, Real, false, false>;

  Real* second;

  Statistics(const void* from, void* first, void* second)
      : Base(from, first), second(static_cast<Real*>(second)) {}

  template <int N>
  bool is_aligned() const {
    return Base::template is_aligned<N>() && elements_to_boundary(second) == 0;
  }

  void advance(int64_t source_offset, int64_t result_offset) {
    Base::advance(source_offset, result_offset);
    second += result_offset;
  }
};

template <class T>
struct VarMean : Unordered<VarMean<T>, Statistics<T>> {
  using Real = Math<T>;
  template <class Int>
  using State = Moments<Real>;
  static constexpr Traits kTraits =
      Statistics<T>::traits(Masked<Statistics<T>>::kTuning, sizeof(Moments<Real>)).merging_in(20);

  Real correction;

  VarMean(const MaskReader& mask, double correction, const void* from, void* variance, void* mean)
      : VarMean::Unordered(mask, from, variance, mean), correction(correction) {}

  template <class Int>
  TORCHPOOL_DEVICE static State<Int> identity() {
    return {};
  }

  template <class Loaded, class Label>
  TORCHPOOL_DEVICE static Moments<Real> term(const Loaded& loaded, int lane, Label, Label) {
    return Moments<Real>::of(loaded.has(lane), loaded.has(lane) ? widen(loaded.values[lane]) : 0);
  }

  TORCHPOOL_DEVICE static Moments<Real> merge(Moments<Real> a, Moments<Real> b) {
    return Moments<Real>::merge(a, b);
  }

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const Moments<Real> (&states)[N],
                              const Footprint<Int>&) const {
    using Results = Pack<Real, N>;
    where.store(this->result,
                Results::generate([&](int i) { return states[i].variance(correction); }));
    where.store(this->second, Results::generate([&](int i) { return states[i].mean(); }));
  }
};

template <class T>
struct Gem : Unordered<Gem<T>, Statistics<T>> {
  using Real = Math<T>;
  using Mean = PowerMean<Real>;

  // A merge has no operands to read the exponent from. An empty state's is 0.
  struct Partial {
    Mean mean;
    Real p;
  };
  template <class Int>
  using State = Partial;
  static constexpr Traits kTraits =
      Statistics<T>::traits(Masked<Statistics<T>>::kTuning, sizeof(Partial)).merging_in(60);

  const double* exponent;
  Real eps;

  Gem(const MaskReader& mask, Power power, const void* from, void* mean, void* slope)
      : Gem::Unordered(mask, from, mean, slope), exponent(power.exponent), eps(power.eps) {}

  template <class Int>
  TORCHPOOL_DEVICE static Partial identity() {
    return {};
  }

  template <class Loaded, class Label>
  TORCHPOOL_DEVICE Partial term(const Loaded& loaded, int lane, Label, Label) const {
    return {Mean::of(loaded.has(lane), widen(loaded.values[lane]), eps), Mean::exponent(*exponent)};
  }

  TORCHPOOL_DEVICE static Partial merge(Partial a, Partial b) {
    const Real p = std::fmax(a.p, b.p);
    return {Mean::merge(a.mean, b.mean, p), p};
  }

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const Partial (&states)[N],
                              const Footprint<Int>&) const {
    const auto result = [&](int i) { return states[i].mean.result(Mean::exponent(*exponent)); };
    where.store(this->result, Pack<Real, N>::generate([&](int i) { return result(i).mean; }));
    where.store(this->second, Pack<Real, N>::generate([&](int i) { return result(i).slope; }));
  }
};

}  // namespace torchpool::cuda
