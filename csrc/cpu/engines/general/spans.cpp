#include "cpu/engines/general/spans.h"

#include <cstring>
#include <utility>

namespace torchpool::cpu {
namespace {

// Steps through the adaptive bins of `elements`, without a division for each.
class Bins {
 public:
  Bins(int64_t elements, int64_t bins, int64_t first)
      : bins_(bins),
        whole_(elements / bins),
        part_(elements % bins),
        at_(first * elements / bins),
        rest_(first * elements % bins) {}

  Interval<int64_t> next() {
    const int64_t begin = at_;
    const bool carries = rest_ + part_ >= bins_;
    at_ += whole_ + carries, rest_ += part_ - (carries ? bins_ : 0);
    return {begin, at_ + (rest_ > 0)};
  }

 private:
  int64_t bins_, whole_, part_, at_, rest_;
};

}  // namespace

SpanTable::SpanTable(const Problem& problem, const Traits& traits, int a)
    : step(problem.step(a)),
      period(problem.transposed ? problem.geometry.axes[a].dilation
                                : problem.geometry.axes[a].cover_step),
      axis_(problem.geometry.axes[a]),
      divisor_(problem.divisor),
      transposed_(problem.transposed),
      index_taps_(problem.geometry.index_taps),
      counts_(traits.divides && problem.divisor.fixed == 0),
      tap_pitch_(traits.taps != Taps::Unused || problem.weights != nullptr) {
  // Weights are looked up for each axis apart.
  for (int later = a + 1; later < kAxes && problem.weights == nullptr; ++later) {
    const Axis& axis = problem.geometry.axes[later];
    tap_pitch_ *= index_taps_ ? axis.input : axis.kernel;
  }
  tap_step = tap_pitch_;
  if (transposed_) tap_step *= -axis_.cover_tap_step;
  if (index_taps_ && problem.longest(a) > 1) tap_step *= step;
}

int64_t SpanTable::divisor_of(int64_t source) const {
  return std::max<int64_t>(divisor_.count(axis_.window(origin_ + source)), 1);
}

template <class T>
void SpanTable::list_weights(T* weights, int64_t size) const {
  Bins bins(axis_.input, axis_.output, axis_.adaptive ? origin_ : 0);
  for (int64_t i = 0; i < extent_; ++i) {
    const Interval<int64_t> bin = bins.next();
    weights[i] = T{1} / (axis_.adaptive ? bin.end - bin.begin : divisor_of(i));
  }
  std::fill(weights + extent_, weights + size, 0);
}

template void SpanTable::list_weights(float*, int64_t) const;
template void SpanTable::list_weights(double*, int64_t) const;

// Whether every window involved lies wholly inside the input.
bool SpanTable::is_clear_of_edges(int64_t begin) const {
  if (axis_.adaptive) return false;
  const int64_t last = begin + size() - 1;
  if (!transposed_) {
    return axis_.start(begin) >= 0 && axis_.start(last) + axis_.span() <= axis_.input;
  }
  return begin >= axis_.span() && last + axis_.span() <= axis_.input &&
         (last + axis_.pad_before) / axis_.stride < axis_.output;
}

// The bins that hold an input are its own bin, if inputs and outputs change places.
void SpanTable::list_bins() {
  Bins bins(axis_.sources(transposed_), axis_.targets(transposed_), begin_);
  for (Span& span : spans_) {
    const Interval<int64_t> bin = bins.next();
    span = {bin.begin, bin.end - bin.begin, 0, counts_ ? bin.end - bin.begin : 0};
  }
  if (!transposed_ || !counts_) return;
  // Any window between an input's first and its last holds that input alone. Windows come in order,
  // so the counts of the first and the last need to be worked out only when they change.
  int64_t window = -2, count = 0;
  Bins windows(axis_.input, axis_.output, 0);
  const auto count_of = [&](int64_t wanted) {
    if (wanted == window) return count;
    if (wanted != window + 1) windows = Bins(axis_.input, axis_.output, wanted);
    const Interval<int64_t> bin = windows.next();
    window = wanted;
    return count = bin.end - bin.begin;
  };
  const int64_t shortest = std::max<int64_t>(axis_.input / axis_.output, 1);
  for (Span& span : spans_) {
    span.divisor = count_of(span.first) - shortest;
    span.divisor += 3 * (count_of(span.first + span.count - 1) - shortest);
  }
}

void SpanTable::list_sliding() {
  int64_t i = begin_;
  for (Span& span : spans_) {
    if (!transposed_) {
      const Window<int64_t> window = axis_.window(i++);
      span = {window.first, window.count, window.first_tap,
              counts_ ? std::max<int64_t>(divisor_.count(window), 1) : 0};
      continue;
    }
    const Cover<int64_t> cover = axis_.cover(i++);
    span = {cover.first, cover.count, cover.first_tap, 0};
    const auto is_whole = [&](int64_t w) {
      return divisor_.count(axis_.window(w)) == axis_.kernel;
    };
    // Only padding and overhang shorten a window, so the two ends speak for all.
    if (counts_ && cover.count > 0 &&
        !(is_whole(cover.first) && is_whole(cover.first + (cover.count - 1) * step))) {
      span.divisor = 1 + cover.first;
    }
  }
}

bool SpanTable::seek(int64_t begin, int64_t new_size) {
  const bool was_cleared = std::exchange(is_cleared_, false);
  if (!was_cleared && new_size == size()) {
    const int64_t shift = begin - begin_;
    if (shift == 0) return false;
    // Along a long axis the same table serves again and again.
    if ((!transposed_ || shift % axis_.stride == 0) && is_clear_of_edges(begin_) &&
        is_clear_of_edges(begin)) {
      origin_ += transposed_ ? shift / axis_.stride : shift * axis_.stride;
      begin_ = begin;
      return false;
    }
  }
  begin_ = begin;
  // A short table is worth comparing with the last, which costs far less than a new layout.
  constexpr int64_t kMostCompared = 1024;
  new_size <= kMostCompared ? spans_.swap(previous_) : previous_.clear();
  spans_.resize(new_size);
  axis_.adaptive ? list_bins() : list_sliding();
  int64_t low = axis_.sources(transposed_), high = 0;
  for (const Span& span : spans_) {
    if (span.count == 0) continue;
    low = std::min(low, span.first);
    high = std::max(high, span.first + (span.count - 1) * step + 1);
  }
  origin_ = high > 0 ? low : 0;
  extent_ = high - origin_;
  for (Span& span : spans_) {
    span.first = span.count > 0 ? span.first - origin_ : 0;
    span.tap = span.count > 0 ? (index_taps_ ? span.first : span.tap) * tap_pitch_ : 0;
  }
  return was_cleared || spans_.size() != previous_.size() ||
         std::memcmp(spans_.data(), previous_.data(), spans_.size() * sizeof(Span)) != 0;
}

void SpanTable::clear() {
  std::fill(spans_.begin(), spans_.end(), Span{0, 0, 0, 1});
  origin_ = extent_ = 0;
  is_cleared_ = true;
}

}  // namespace torchpool::cpu
