// A planar tile's W axis, cut into vectors of targets and laid out lane by lane.
#pragma once

#include "cpu/access.h"
#include "cpu/pass.h"
#include "cpu/plan.h"

namespace torchpool::cpu {

// The kernels take `taps` steps through a row of sources, with all lanes together.
template <class R>
struct Column {
  using Bits = typename R::Bits;

  int64_t x;      // The first target.
  int64_t first;  // The source that the first step loads from.
  int64_t end;    // Past the last source that any step loads.
  int taps;
  Bits count;     // A lane is real in `count` steps,
  Bits skipped;   // after this many.
  Bits real_tap;  // The tap of its first real step,
  Bits tap;       // and that which step 0 would have.
  Bits source;    // For Method::Permuted.
  typename R::V divisor;
};

template <class R>
Column<R> make_column(const Pass& pass, Method method, int64_t x) {
  using Bits = typename R::Bits;
  const SpanTable& table = *pass.table[2];
  const Mapping& mapping = table.mapping();
  const Span* const spans = table.spans() + x;
  const int width = std::min<int64_t>(R::kLanes, table.size());
  const bool is_strided = method == Method::Strided || method == Method::Doubling;
  Column<R> column{x, method == Method::Permuted ? table.extent() : 0, 0, 1};
  LaneOf<Bits> count[R::kLanes]{}, skipped[R::kLanes]{}, tap[R::kLanes]{}, source[R::kLanes]{};
  typename R::Lane divisor[R::kLanes];
  for (int i = 0; i < R::kLanes; ++i) {
    divisor[i] = R::kDivides && i < width ? pass.divisor(2, x + i) : 1;
    tap[i] = spans[i].tap;
    if (spans[i].count == 0) continue;
    count[i] = spans[i].count;
    column.taps = std::max<int64_t>(column.taps, spans[i].count);
    if (method == Method::Permuted) column.first = std::min(column.first, spans[i].first);
    source[i] = spans[i].first - column.first;
    if (const int64_t gap = spans[i].first - table.start(x + i); is_strided && gap > 0) {
      skipped[i] = gap / mapping.step();
    }
  }
  if (is_strided) column.first = table.start(x), column.taps = mapping.axis.kernel;
  column.end = column.first + (column.taps - 1) * mapping.step() +
               R::kLanes * (is_strided ? mapping.stride() : 1);
  column.count = load<Bits>(count);
  column.skipped = load<Bits>(skipped);
  column.real_tap = load<Bits>(tap);
  column.tap = column.real_tap - column.skipped * splat<Bits>(table.tap_step());
  column.source = load<Bits>(source);
  column.divisor = load<typename R::V>(divisor);
  return column;
}

// With Method::Strided, columns that touch no padding are alike, and `inner` stands for them all.
template <class R>
struct Columns {
  std::vector<Column<R>> listed;
  size_t listed_before_inner = 0;
  Column<R> inner;
  int64_t inner_count = 0;

  void lay_out(const Pass& pass, Method method) {
    const SpanTable& table = *pass.table[2];
    const Mapping& mapping = table.mapping();
    listed.clear();
    listed_before_inner = inner_count = 0;
    for_each_vector<R::kLanes>(0, table.size(), [&](int64_t x, int count) {
      const int64_t end = table.start(x + R::kLanes) + mapping.axis.span() - 1;
      const bool is_inner = method == Method::Strided && count == R::kLanes && x % R::kLanes == 0 &&
                            table.start(x) >= 0 && end <= table.extent();
      if (!is_inner) {
        listed.push_back(make_column<R>(pass, method, x));
      } else if (inner_count++ == 0) {
        inner = make_column<R>(pass, method, x);
        listed_before_inner = listed.size();
      }
    });
  }
};

}  // namespace torchpool::cpu
