#include "cpu/spans.h"

#include <algorithm>
#include <utility>

namespace torchpool::cpu {

constexpr Span kEmptySpan{0, 0, kEmptyTap<int32_t>};

SpanTable::SpanTable(const Mapping& mapping, int64_t tap_pitch, bool index_taps)
    : mapping_(mapping), tap_pitch_(tap_pitch), index_taps_(index_taps) {
  if (mapping.transposed) {
    tap_step_ = -mapping.axis.cover_tap_step * tap_pitch;
  } else {
    tap_step_ = index_taps && mapping.longest() > 1 ? mapping.step() * tap_pitch : tap_pitch;
  }
}

// Whether every window involved lies wholly inside the input.
bool SpanTable::is_clear_of_edges(int64_t begin) const {
  const Axis& axis = mapping_.axis;
  if (axis.adaptive) return false;
  const int64_t last = begin + size_ - 1;
  if (!mapping_.transposed) {
    return axis.start(begin) >= 0 && axis.start(last) + axis.span() <= axis.input;
  }
  return begin >= axis.span() && last + axis.span() <= axis.input &&
         (last + axis.pad_before) / axis.stride < axis.output;
}

bool SpanTable::seek(int64_t begin, int64_t size) {
  const Axis& axis = mapping_.axis;
  if (!std::exchange(is_cleared_, false) && size == size_) {
    const int64_t shift = begin - begin_;
    if (shift == 0) return false;
    // Along a long axis the same table serves again and again.
    if ((!mapping_.transposed || shift % axis.stride == 0) && is_clear_of_edges(begin_) &&
        is_clear_of_edges(begin)) {
      origin_ += mapping_.transposed ? shift / axis.stride : shift * axis.stride;
      begin_ = begin;
      return false;
    }
  }
  begin_ = begin;
  size_ = size;
  spans_.assign(size + kMaxLanes, kEmptySpan);
  int64_t low = mapping_.sources(), high = 0;
  const auto record = [&](int64_t i, const auto& found) {
    if (found.count == 0) return;
    spans_[i] = {found.first, found.count, found.first_tap};
    low = std::min(low, found.first);
    high = std::max(high, found.first + (found.count - 1) * mapping_.step() + 1);
  };
  for (int64_t i = 0; i < size; ++i) {
    mapping_.transposed ? record(i, axis.cover(begin + i)) : record(i, axis.window(begin + i));
  }
  origin_ = high > 0 ? low : 0;
  extent_ = high - origin_;
  for (int64_t i = 0; i < size; ++i) {
    Span& span = spans_[i];
    if (span.count == 0) continue;
    span.first -= origin_;
    span.tap = (index_taps_ ? span.first : span.tap) * tap_pitch_;
  }
  return true;
}

void SpanTable::clear() {
  std::fill(spans_.begin(), spans_.end(), kEmptySpan);
  origin_ = extent_ = 0;
  is_cleared_ = true;
}

void make_span_tables(const Geometry& geometry, bool transposed, SpanTable (&tables)[kAxes]) {
  int64_t tap_pitch = 1;
  for (int a = kAxes - 1; a >= 0; --a) {
    const Axis& axis = geometry.axes[a];
    tables[a] = SpanTable({axis, transposed}, tap_pitch, geometry.index_taps);
    tap_pitch *= geometry.index_taps ? axis.input : std::min<int64_t>(axis.kernel, kMaxByteTaps);
  }
}

}  // namespace torchpool::cpu
