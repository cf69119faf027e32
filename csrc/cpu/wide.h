// Lanes along each window's rows, for wide windows that hardly overlap, such as global ones.
#pragma once

#include "cpu/access.h"
#include "cpu/pass.h"
#include "cpu/plan.h"

namespace torchpool::cpu {

// Lane i of the result merges all lanes of states[i].
template <class R, int kCount = R::kLanes>
TORCHPOOL_INLINE typename R::State merge_lanes(const typename R::State* states) {
  if constexpr (kCount == 1) {
    return states[0];
  } else {
    const auto a = merge_lanes<R, kCount / 2>(states);
    const auto b = merge_lanes<R, kCount / 2>(states + kCount / 2);
    const auto even = a.map([](auto x, auto y) { return shuffle<EveryOther<0>>(x, y); }, b);
    const auto odd = a.map([](auto x, auto y) { return shuffle<EveryOther<1>>(x, y); }, b);
    if constexpr (R::kKeepsTaps) {
      return R::merge_interleaved(even, odd);
    } else {
      return R::merge(even, odd);
    }
  }
}

// Merges `count` adjacent sources into `state`, each lane taking every kLanes-th.
template <class R, class Reader>
TORCHPOOL_INLINE typename R::State merge_run(typename R::State state, const Reader& reader,
                                             int64_t at, int64_t first_tap, int64_t count) {
  using Bits = typename R::Bits;
  constexpr int kLanes = R::kLanes;
  Bits tap = iota<Bits>() + splat<Bits>(first_tap);
  const auto next = [&](const auto& loader) TORCHPOOL_INLINE_LAMBDA {
    const auto term = R::term(reader.read(loader, at), tap);
    at += kLanes, count -= kLanes, tap += splat<Bits>(kLanes);
    return term;
  };
  while (count >= 4 * kLanes) {
    const auto a = next(Contiguous{}), b = next(Contiguous{});
    const auto c = next(Contiguous{}), d = next(Contiguous{});
    state = R::merge(state, R::merge(R::merge(a, b), R::merge(c, d)));
  }
  while (count >= kLanes) state = R::merge(state, next(Contiguous{}));
  if (count == 0) return state;
  const auto is_real = (Bits)(as_signed(iota<Bits>()) < as_signed(splat<Bits>(count)));
  return R::merge(state, R::only(is_real, next(Bounded{{}, reader.end})));
}

template <class R, class Reader>
TORCHPOOL_INLINE typename R::State reduce_wide_window(const Reader& reader, const Row& row,
                                                      int64_t source, const Span& span) {
  auto state = R::empty();
  if (row.count == 0 || span.count == 0) return state;
  // The first tap stands unless some element beats the lowest value.
  state = R::term({state.value, typename R::Bits{}},
                  splat<typename R::Bits>(row.terms[0].tap + span.tap));
  constexpr int64_t kBlock = kMaxChain * R::kLanes;
  if (R::kIsSum && row.count * (span.count + R::kLanes) > kBlock) {
    auto total = R::to_total(state);
    for (int r = 0; r < row.count; ++r) {
      for (int64_t done = 0; done < span.count; done += kBlock) {
        const auto part = merge_run<R>(state, reader, source + row.terms[r].offset + done, 0,
                                       std::min(kBlock, span.count - done));
        total = R::merge(total, R::to_total(part));
      }
    }
    return R::from_total(total);
  }
  for (int r = 0; r < row.count; ++r) {
    const Term term = row.terms[r];
    state = merge_run<R>(state, reader, source + term.offset, term.tap + span.tap, span.count);
  }
  return state;
}

template <class R, class Reader>
void reduce_wide(const Pass& pass, const Reader reader, const Writer<R> writer) {
  // Adjacent targets are finished together, even across rows and planes.
  typename R::State states[R::kLanes] = {};
  typename R::Lane divisors[R::kLanes] = {};
  int pending = 0;
  int64_t next_target = 0;
  const auto finish = [&]() __attribute__((noinline)) {
    writer.write(next_target - pending, merge_lanes<R>(states), load<typename R::V>(divisors),
                 pending);
  };
  const Span* const spans = pass.table[2]->spans();
  for (int64_t plane = 0; plane < pass.planes; ++plane) {
    for (const Row& row : pass.rows) {
      for (int64_t x = 0; x < pass.length[2]; ++x) {
        const int64_t target = plane * pass.target.plane + row.target + x;
        if (pending == R::kLanes || (pending > 0 && target != next_target)) finish(), pending = 0;
        const int64_t source = plane * pass.source.plane + spans[x].first;
        if constexpr (R::kDivides) divisors[pending] = row.divisor * pass.divisor(2, x);
        states[pending++] = reduce_wide_window<R>(reader, row, source, spans[x]);
        next_target = target + 1;
      }
    }
  }
  if (pending > 0) finish();
}

}  // namespace torchpool::cpu
