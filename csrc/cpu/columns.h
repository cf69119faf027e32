// A vector of targets along a planar tile's W axis, laid out lane by lane.
#pragma once

#include "cpu/access.h"
#include "cpu/pass.h"
#include "cpu/plan.h"
#include "cpu/segments.h"

namespace torchpool::cpu {

// A kernel takes `steps` steps through a row of sources, with all lanes together. Padding is never
// stored: lanes in it are loaded from whatever lies beside the row, and masked.
template <class R>
struct Column {
  using Bits = typename R::Bits;

  int64_t x = 0;                 // The first target.
  int64_t first = 0;             // Where step 0 loads from,
  int64_t offsets[R::kLanes]{};  // and each lane's distance from there.
  int64_t reach = R::kLanes;     // All loads stay this close to `first`.
  int steps = 1;
  bool needs_masks = false;
  Bits skipped{};   // A lane is real after this many steps,
  Bits count{};     // for this many.
  Bits real_tap{};  // The tap of its first real step,
  Bits tap{};       // and that which step 0 would have.
  typename R::V divisor = splat<typename R::V>(1);

  // Adjacent elements, each a window of its own.
  Column() {
    for (int i = 0; i < R::kLanes; ++i) offsets[i] = i;
  }

  Column(const Pass& pass, Method method, int64_t first_target) : Column() {
    first = x = first_target;
    const int width = std::min<int64_t>(R::kLanes, pass.length[2]);
    if (R::kDivides && pass.divisors[2]) {
      divisor =
          generate<typename R::V>([&](int i) { return i < width ? pass.divisor(2, x + i) : 1; });
    }
    if (pass.table[2] == nullptr) return;
    const SpanTable& table = *pass.table[2];
    const Mapping& mapping = table.mapping();
    const Span* const spans = table.spans() + x;
    const bool is_strided = method == Method::Strided || method == Method::Doubling;
    first = is_strided ? table.start(x) : table.extent();
    if (is_strided) steps = mapping.axis.kernel;
    for (int i = 0; i < width && !is_strided; ++i) {
      if (spans[i].count > 0) first = std::min(first, spans[i].first);
      steps = std::max<int64_t>(steps, spans[i].count);
    }
    LaneOf<Bits> gaps[R::kLanes]{};
    for (int i = 0; i < R::kLanes; ++i) {
      const int64_t offset = spans[i].count > 0 ? spans[i].first - first : 0;
      offsets[i] = is_strided ? i * mapping.stride() : offset;
      if (offset > offsets[i]) gaps[i] = (offset - offsets[i]) / mapping.step();
      needs_masks |= i < width && spans[i].count < steps;
    }
    reach = (steps - 1) * mapping.step() + R::kLanes * (is_strided ? mapping.stride() : 1);
    skipped = load<Bits>(gaps);
    count = generate<Bits>([&](int i) { return spans[i].count; });
    if constexpr (R::kKeepsTaps || R::kReadsTaps) {
      real_tap = generate<Bits>([&](int i) { return spans[i].tap; });
      tap = real_tap - skipped * splat<Bits>(table.tap_step());
    }
  }

  std::optional<Shift> shift_to(const Column& other) const {
    const auto same = [](const auto& a, const auto& b) {
      return std::memcmp(&a, &b, sizeof(a)) == 0;
    };
    const Bits tap_shift = other.real_tap - real_tap;
    if (!same(offsets, other.offsets) || !same(skipped, other.skipped) ||
        !same(count, other.count) || !same(divisor, other.divisor) ||
        !same(tap_shift, splat<Bits>(tap_shift[0]))) {
      return std::nullopt;
    }
    return Shift{other.first - first, other.x - x, as_signed(tap_shift)[0]};
  }
};

template <class R>
void list_columns(const Pass& pass, Method method, std::vector<Column<R>>& columns) {
  columns.clear();
  columns.reserve(ceil_div(pass.length[2], R::kLanes));
  for_each_vector<R::kLanes>(0, pass.length[2],
                             [&](int64_t x, int) { columns.emplace_back(pass, method, x); });
}

}  // namespace torchpool::cpu
