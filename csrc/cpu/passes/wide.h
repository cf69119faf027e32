// Lanes along each window's rows, for wide windows that hardly overlap, such as global ones.
#pragma once

#include "cpu/parallel.h"
#include "cpu/passes/access.h"
#include "cpu/passes/pass.h"
#include "cpu/variants.h"

namespace torchpool::cpu {

// One of each pair of lanes that merge_lanes<kCount> merges: within blocks first, then across.
template <int kLanes, int kCount, int kParity>
struct Pairs {
  static constexpr int kBlock = kBlockLanes<kLanes>;
  static constexpr int source(int i) {
    if (kCount > kBlock) return i / kBlock * kLanes + kParity * kBlock + i % kBlock;
    return EveryOtherInBlock<kLanes, kParity>::source(i);
  }
};

// Lane i of the result merges all lanes of states[i].
template <class R, int kCount = R::kLanes>
TORCHPOOL_INLINE typename R::State merge_lanes(const typename R::State* states) {
  if constexpr (kCount == 1) {
    return states[0];
  } else {
    const auto a = merge_lanes<R, kCount / 2>(states);
    const auto b = merge_lanes<R, kCount / 2>(states + kCount / 2);
    const auto even =
        a.map([](auto x, auto y) { return shuffle<Pairs<R::kLanes, kCount, 0>>(x, y); }, b);
    const auto odd =
        a.map([](auto x, auto y) { return shuffle<Pairs<R::kLanes, kCount, 1>>(x, y); }, b);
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
                                             Lookahead& ahead, int64_t at, int64_t first_tap,
                                             int64_t count) {
  using Bits = typename R::Bits;
  constexpr int kLanes = R::kLanes;
  Bits tap = iota<Bits>() + splat<Bits>(first_tap);
  const auto next = [&](const auto& loader) TORCHPOOL_INLINE_LAMBDA {
    const auto term = R::term(reader.read(loader, at), tap);
    ahead.advance<1>();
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
  return R::merge(state, only<R>(is_real, next(Bounded{reader.end})));
}

// A window's rows are cut into chunks, which threads share if they have nothing else to do.
constexpr int64_t kWideChunk = 4 * kParallelElements;

template <class R, class Reader>
__attribute__((noinline)) typename R::State reduce_long_window(typename R::State start,
                                                               const Reader reader,
                                                               Lookahead& ahead, const Row& row,
                                                               int64_t source, const Span& span) {
  constexpr int64_t kBlock = kMaxChain * R::kLanes;
  const auto reduce_chunk = [&](const Term& term, int64_t begin, Lookahead& shared_ahead) {
    Lookahead own = shared_ahead;
    auto total = R::to_total(start);
    for (const int64_t end = std::min(begin + kWideChunk, span.count); begin < end;
         begin += kBlock) {
      const auto part = merge_run<R>(start, reader, own, source + term.offset + begin,
                                     term.tap + span.tap + begin, std::min(kBlock, end - begin));
      total = R::merge(total, R::to_total(part));
    }
    shared_ahead = own;
    return total;
  };
  auto total = R::to_total(start);
  for (int r = 0; r < row.count; ++r) {
    const Term term = row.terms[r];
    if (span.count <= kWideChunk) {
      total = R::merge(total, reduce_chunk(term, 0, ahead));
      continue;
    }
    if constexpr (kIsTensor<Reader>) note_variant([] {});
    std::vector<typename R::Total> parts(ceil_div(span.count, kWideChunk), total);
    parallel_for(parts.size(), 1, [&](int64_t begin, int64_t end) {
      const auto* const first = reader.data + source + term.offset + begin * kWideChunk;
      Lookahead own{reinterpret_cast<uintptr_t>(first) + kLeadBytes, R::kLanes * sizeof(*first)};
      for (int64_t i = begin; i < end; ++i) parts[i] = reduce_chunk(term, i * kWideChunk, own);
    });
    for (const auto& part : parts) total = R::merge(total, part);
  }
  return R::from_total(total);
}

template <class R, class Reader>
TORCHPOOL_INLINE typename R::State reduce_wide_window(const Reader& reader, Lookahead& ahead,
                                                      const Row& row, int64_t source,
                                                      const Span& span) {
  auto state = R::empty();
  if (row.count == 0 || span.count == 0) return state;
  // The first tap stands unless some element beats the lowest value.
  state = R::term({state.value, typename R::Bits{}},
                  splat<typename R::Bits>(row.terms[0].tap + span.tap));
  if (row.count * (span.count + R::kLanes) > (R::kIsSum ? kMaxChain * R::kLanes : kWideChunk)) {
    Lookahead copy = ahead;  // Keeps `ahead` in registers.
    state = reduce_long_window<R>(state, reader, copy, row, source, span);
    ahead = copy;
    return state;
  }
  for (int r = 0; r < row.count; ++r) {
    const Term term = row.terms[r];
    state =
        merge_run<R>(state, reader, ahead, source + term.offset, term.tap + span.tap, span.count);
  }
  return state;
}

// Whole planes that are so small that set-up would outweigh them are taken a few side by side.
// Returns how many it finished.
template <class R, class Reader>
int64_t reduce_small_planes(const Pass& pass, const Reader reader, const Writer<R> writer,
                            Lookahead& ahead) {
  using Bits = typename R::Bits;
  constexpr int kLanes = R::kLanes, kTogether = std::min(kLanes, 4);
  const Span span = pass.span(kW, 0);
  if (pass.target.plane != 1 || pass.terms.size() != 1 || span.count == 0 ||
      span.count > 32 * kLanes)
    return 0;
  const Row& row = pass.rows[0];
  const int64_t pitch = pass.source.plane, first = row.terms[0].offset + span.first;
  const int64_t last = (span.count - 1) / kLanes * kLanes;
  const auto is_real = (Bits)(as_signed(iota<Bits>()) < as_signed(splat<Bits>(span.count - last)));
  const Bits first_tap = iota<Bits>() + splat<Bits>(row.terms[0].tap + span.tap);
  const auto scale = writer.scale(splat<typename R::V>(row.divisor * pass.divisor(kW, 0)));

  Lookahead together{ahead.next, ahead.step * kTogether};
  int64_t plane = 0;
  for (; plane + kLanes <= pass.planes &&
         first + (plane + kLanes - 1) * pitch + last + kLanes <= reader.end;
       plane += kLanes) {
    typename R::State states[kLanes];
    for (int group = 0; group < kLanes; group += kTogether) {
      typename R::State merged[kTogether];
      unroll<kTogether>([&](int i) TORCHPOOL_INLINE_LAMBDA {
        merged[i] = R::term({R::empty().value, Bits{}}, first_tap);
      });
      const auto take = [&](int64_t x, bool is_last) TORCHPOOL_INLINE_LAMBDA {
        const Bits tap = first_tap + splat<Bits>(x);
        unroll<kTogether>([&](int i) TORCHPOOL_INLINE_LAMBDA {
          const auto term =
              R::term(reader.read(Contiguous{}, first + (plane + group + i) * pitch + x), tap);
          merged[i] = R::merge(merged[i], is_last ? only<R>(is_real, term) : term);
        });
        together.advance<kTogether / 2>();
      };
      for (int64_t x = 0; x < last; x += kLanes) take(x, false);
      take(last, true);
      unroll<kTogether>([&](int i) TORCHPOOL_INLINE_LAMBDA { states[group + i] = merged[i]; });
    }
    writer.write(plane, merge_lanes<R>(states), scale, kLanes);
  }
  ahead.next = together.next;
  if constexpr (kIsTensor<Reader>) {
    if (plane > 0) note_variant([] {});
  }
  return plane;
}

template <class R, class Reader>
void reduce_wide(const Pass& pass, const Reader reader, const Writer<R> writer) {
  note_variant([] {});
  // Adjacent targets are finished together, even across rows and planes.
  typename R::State states[R::kLanes] = {};
  typename R::Lane divisors[R::kLanes] = {};
  Lookahead ahead = pass.source_ahead;
  int pending = 0;
  int64_t next_target = 0;
  const auto finish = [&]() __attribute__((noinline)) {
    writer.write(next_target - pending, merge_lanes<R>(states),
                 writer.scale(load<typename R::V>(divisors)), pending);
  };
  const Span* const spans = pass.table[kW]->spans();
  for (int64_t plane = reduce_small_planes(pass, reader, writer, ahead); plane < pass.planes;
       ++plane) {
    for (const Row& row : pass.rows) {
      for (int64_t x = 0; x < pass.length[kW]; ++x) {
        const int64_t target = plane * pass.target.plane + row.target + x;
        if (pending == R::kLanes || (pending > 0 && target != next_target)) finish(), pending = 0;
        const int64_t source = plane * pass.source.plane + spans[x].first;
        if constexpr (R::kDivides) divisors[pending] = row.divisor * pass.divisor(kW, x);
        states[pending++] = reduce_wide_window<R>(reader, ahead, row, source, spans[x]);
        next_target = target + 1;
      }
    }
  }
  if (pending > 0) finish();
}

}  // namespace torchpool::cpu
