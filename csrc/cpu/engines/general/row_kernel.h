// Windows along the rows of a channels-first tensor. Each window fills vectors of its own, whose
// lanes are merged at the end, for a vector's worth of windows together.
#pragma once

#include "cpu/engines/general/access.h"
#include "cpu/runtime.h"
#include "cpu/simd/shuffles.h"

namespace torchpool::cpu {

// The low or the high halves of two vectors.
template <class V, int kHalf>
struct Halves {
  static constexpr int n = kLanesOf<V> / 2;
  static constexpr int source(int i) { return (i / n * 2 + kHalf) * n + i % n; }
};

// Lane i of the result merges all lanes of states[i].
template <int kCount, class R>
INLINE typename R::State merge_lanes(const R& reduction, typename R::State* states) {
  if constexpr (kCount == 1) {
    return states[0];
  } else {
#pragma GCC unroll 4
    for (int i = 0; i < kCount / 2; ++i) {
      typename R::State even, odd;
      unroll<R::kFields>([&](int f) INLINED {
        using V = typename R::V;
        const V a = states[2 * i][f], b = states[2 * i + 1][f];
        // Lanes are merged within segments first, where shuffles are cheap.
        const Pair<V> pair =
            kCount * kSegmentLanes<V> > R::kLanes
                ? Isa::unzip_in_segments(a, b)
                : Pair<V>{shuffle<Halves<V, 0>>(a, b), shuffle<Halves<V, 1>>(a, b)};
        even[f] = pair.even, odd[f] = pair.odd;
      });
      states[i] = reduction.merge_interleaved(even, odd);
    }
    return merge_lanes<kCount / 2>(reduction, states);
  }
}

// Reduces kRuns runs of `count` adjacent sources side by side, each lane taking every kLanes-th.
// The runs are `pitch` apart. `loader` is for their last vectors.
template <int kRuns, class R, class Loader>
INLINE void reduce_runs(const R& reduction, const Loader& loader, int64_t at, int64_t pitch,
                        int64_t count, int64_t first_tap, typename R::State* results) {
  using Bits = typename R::Bits;
  constexpr int kLanes = R::kLanes, kTogether = kLinesAtOnce<Reading::Tensor> / kRuns;
  Bits tap = iota<Bits>() + splat<Bits>(first_tap);
  // Memory is asked for in order, however the runs are read.
  int64_t ahead = at + kPrefetchLeadBytes / sizeof(typename R::Element);
  const auto prefetch = [&]() INLINED {
    reduction.read(Prefetching<kRuns * kTogether * kLanes>{}, ahead);
    ahead += kRuns * kTogether * kLanes;
  };
  // The first tap stands unless some element beats the lowest value.
  typename R::State states[kRuns];
  unroll<kRuns>([&](int r)
                    INLINED { states[r] = reduction.term(reduction.or_padding(Bits{}, {}), tap); });
  const auto take = [&](auto vectors) INLINED {
    constexpr int n = vectors;
    unroll<kRuns>([&](int r) INLINED {
      typename R::State terms[n];
      unroll<n>([&](int v) INLINED {
        terms[v] = reduction.term(reduction.read(Adjacent{}, at + r * pitch + v * kLanes),
                                  tap + splat<Bits>(v * kLanes));
      });
      states[r] = reduction.merge(states[r], merge_all<n>(reduction, terms));
    });
    at += n * kLanes, count -= n * kLanes, tap += splat<Bits>(n * kLanes);
  };
  while (count > kTogether * kLanes) prefetch(), take(std::integral_constant<int, kTogether>{});
  prefetch();
  while (kTogether > 1 && count > kLanes) take(std::integral_constant<int, 1>{});
  const Bits is_real = first_lanes<Bits>(count);
  unroll<kRuns>([&](int r) INLINED {
    const auto last = reduction.or_padding(is_real, reduction.read(loader, at + r * pitch));
    results[r] = reduction.merge(states[r], reduction.term(last, tap));
  });
}

// A sum adds vectors in small trees, so its chain may be a little longer than elsewhere.
template <class R>
constexpr int64_t kLongestRun =
    R::kIsIdempotent ? 2 * kParallelElements
                     : 2 * kMaxChain * R::kLanes * kLinesAtOnce<Reading::Tensor>;

// Of any number of adjacent sources. A very long run is cut into parts, which the threads share if
// they have nothing else to do.
template <class R>
NOINLINE typename R::State reduce_long_run(const R& reduction, int64_t at, int64_t count,
                                           int64_t first_tap, int64_t source_end) {
  using State = typename R::State;
  using Total = decltype(reduction.to_total(State{}));
  note_variant([] {});
  const auto total_of = [&](int64_t x, int64_t end) NOINLINE {
    Total total{};
    for (const int64_t begin = x; x < end; x += kLongestRun<R>) {
      State state;
      reduce_runs<1>(reduction, Bounded{source_end}, at + x, 0, std::min(kLongestRun<R>, end - x),
                     first_tap + x, &state);
      total = x == begin ? reduction.to_total(state)
                         : reduction.merge_totals(total, reduction.to_total(state));
    }
    return total;
  };
  constexpr int64_t kMostParts = 32;
  const int64_t parts = std::min(count / (2 * kParallelElements), kMostParts);
  if (parts < 2) return reduction.from_total(total_of(0, count));
  const int64_t part = ceil_div(count, parts * R::kLanes) * R::kLanes;
  Total totals[kMostParts];
  parallel_for(parts, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i)
      totals[i] = total_of(i * part, std::min((i + 1) * part, count));
  });
  for (int i = 1; i < parts; ++i) totals[0] = reduction.merge_totals(totals[0], totals[i]);
  return reduction.from_total(totals[0]);
}

// Reads the tensor. With weights, no span is longer than a vector.
template <class R>
void reduce_rows(const void* shared_reduction, const Job& shared_job) {
  using State = typename R::State;
  using Count = typename R::Count;
  constexpr int kLanes = R::kLanes, kRuns = std::min(kLanes, kLinesAtOnce<Reading::Tensor>);
  note_variant([] {});
  // Copies, which no store can alias.
  const R reduction = *static_cast<const R*>(shared_reduction);
  const Job job = shared_job;
  const Span* const spans = job.table->spans();
  const int64_t size = job.table->size();
  const auto* const weights = static_cast<const Count*>(job.weights);
  State states[kLanes] = {};
  Count divisors[kLanes];
  std::fill_n(divisors, kLanes, job.divisor != 0 ? job.divisor : spans[0].divisor);
  // Whole rows that are so short that set-up would outweigh them are taken a few side by side.
  const Span first = spans[0];
  const bool are_short = kRuns > 1 && size == 1 && weights == nullptr && job.row_pitch != 0 &&
                         first.count > 0 && first.count <= kMaxChain * kLanes / 4;

  const auto finish = [&](int64_t target, int count) INLINED {
    State state = merge_lanes<kLanes>(reduction, states);
    state = shifted(reduction, state, splat<typename R::Bits>(job.tap));
    if (job.finish != Finish::None) state = reduction.divide(state, R::load_scale(divisors));
    write(reduction, job.to, job.to.origin + target, state, count);
  };

  const Offsets* row = job.origins.first;
  for (int64_t at = job.from.origin + first.first;
       are_short && job.origins.last - row >= kLanes &&
       at + (kLanes - 1) * job.row_pitch + first.count + kLanes <= job.source_end;
       row += kLanes) {
    for (int r = 0; r < kLanes; r += kRuns, at += kRuns * job.row_pitch) {
      reduce_runs<kRuns>(reduction, Adjacent{}, at, job.row_pitch, first.count, first.tap,
                         states + r);
    }
    finish(row - job.origins.first, kLanes);
  }
  for (int64_t x = 0; row != job.origins.last;) {
    // Adjacent targets are finished together, even across rows and planes.
    const int64_t target = row->target + x;
    int count = 0;
    for (; count < kLanes && row != job.origins.last && row->target + x == target + count;
         ++count) {
      const Span& span = spans[x];
      const int64_t at = job.from.origin + row->source + span.first;
      if (__builtin_expect(span.count == 0, false)) {
        states[count] = reduction.empty();
      } else if (span.count > kLongestRun<R> || at + span.count + kLanes > job.source_end) {
        states[count] = reduce_long_run(*static_cast<const R*>(shared_reduction), at, span.count,
                                        span.tap, job.source_end);
      } else {
        reduce_runs<1>(reduction, Adjacent{}, at, 0, span.count, span.tap, states + count);
      }
      if (R::kDivides && R::kRunsTransposed && weights != nullptr) {
        states[count] = reduction.weigh(states[count], R::load_scale(weights + span.first));
      }
      if (R::kDivides && job.divisor == 0) divisors[count] = span.divisor;
      if (++x == size) x = 0, ++row;
    }
    finish(target, count);
  }
}

}  // namespace torchpool::cpu
