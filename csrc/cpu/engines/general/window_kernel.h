// Merges a list of terms for each line. Lines may lie anywhere, so this one kernel serves any
// window, any number of channels and both directions.
#pragma once

#include "cpu/engines/general/access.h"

namespace torchpool::cpu {

// Sets each line's state to that of its window, which starts at source `at`.
template <int n, Reading kReading, class R>
INLINE void merge_terms(const R& reduction, const Job& job,
                        const LineReader<kReading, R> (&readers)[n], int64_t at,
                        PrefetchWalks& walks, typename R::State (&states)[n]) {
  const auto state_of = [&](const Term* term, int l) INLINED {
    return reduction.term(readers[l].read(reduction, at + term->offset),
                          splat<typename R::Bits>(term->tap));
  };
  const auto update = [&](const auto& f)
                          INLINED { unroll<n>([&](int l) INLINED { states[l] = f(l); }); };
  const Term *term = job.terms.first, *const end = job.terms.last;
  constexpr bool kMayWeigh = R::kDivides && R::kRunsTransposed;
  if (term == end || (kMayWeigh && job.is_weighted)) {
    update([&](int) INLINED { return reduction.empty(); });
    for (; kMayWeigh && term != end; ++term) {
      if (n > 1 && term != job.terms.first) prefetch_sources(reduction, walks);
      const auto weight = R::scale_of(term->weight);
      update([&](int l) INLINED {
        return reduction.merge(states[l], reduction.weigh(state_of(term, l), weight));
      });
    }
    return;
  }
  update([&](int l) INLINED { return state_of(term, l); });
  if (kReading == Reading::Scratch && R::kTaps == Taps::Recorded && job.is_unordered) {
    while (++term < end) {
      if (n > 1) prefetch_sources(reduction, walks);
      update([&](int l)
                 INLINED { return reduction.merge_interleaved(states[l], state_of(term, l)); });
    }
    return;
  }
  // Two terms a turn pay where merging is cheap.
  for (++term; n > 1 && R::kFields == 1 && R::kHasStencil && term + 1 < end; term += 2) {
    prefetch_sources(reduction, walks, 2);
    update([&](int l) INLINED {
      return reduction.merge_three(states[l], state_of(term, l), state_of(term + 1, l));
    });
  }
  for (; term < end; ++term) {
    if (n > 1) prefetch_sources(reduction, walks);
    update([&](int l) INLINED { return reduction.merge(states[l], state_of(term, l)); });
  }
}

template <Reading kReading, class R>
void reduce_windows(const void* shared_reduction, const Job& shared_job) {
  using Bits = typename R::Bits;
  using State = typename R::State;
  constexpr int n = kLinesAtOnce<kReading>;
  note_variant([] {});
  // Copies, which no store can alias.
  const R reduction = *static_cast<const R*>(shared_reduction);
  const Job job = shared_job;
  PrefetchWalks walks = job.walks != nullptr ? *job.walks : PrefetchWalks{};
  if constexpr (Isa::kCanStream) {
    if (n > 1 && job.streams) note_variant(StreamedWindows{});
  }
  const bool stores_vectors = n > 1 && (job.width == R::kLanes || job.spills);
  const Bits lane_taps = job.lane_tap != 0 ? iota<Bits>() : Bits{};
  const auto scale = R::scale_of(job.divisor);
  const auto reciprocal = R::scale_of(R::kWeighs ? 1.0 / job.divisor : 0);
  const auto each = [](const auto& f) INLINED { unroll<n>(f); };

  const auto reduce = [&](const Offsets* lines, const auto& readers, Offsets at) INLINED {
    if (n > 1) prefetch_sources(reduction, walks), prefetch_targets(reduction, walks);
    State states[n];
    merge_terms(reduction, job, readers, at.source, walks, states);
    if (R::kTaps == Taps::Recorded && job.shifts_taps) {
      each([&](int l) INLINED {
        states[l] = shifted(reduction, states[l], splat<Bits>(at.tap + lines[l].tap) + lane_taps);
      });
    }
    if (R::kDivides && job.finish == Finish::Divide) {
      each([&](int l) INLINED { states[l] = reduction.divide(states[l], scale); });
    } else if (R::kWeighs && job.finish == Finish::Multiply) {
      each([&](int l) INLINED { states[l] = reduction.weigh(states[l], reciprocal); });
    }
    const auto target = [&](int l) INLINED { return at.target + lines[l].target; };
    if (__builtin_expect(!stores_vectors, false)) {
      State copies[n];  // Which can be indexed by a variable.
      each([&](int l) INLINED { copies[l] = states[l]; });
#pragma GCC unroll 1
      for (int l = 0; l < n; ++l) write(reduction, job.to, target(l), copies[l], job.width);
    } else if (R::kIsSeparable && job.to.scratch != nullptr) {
      each([&](int l) INLINED { items_at<R>(job.to).put(target(l), reduction.result(states[l])); });
    } else {
      const MaybeStreamed storer{job.streams};
      each([&](int l) INLINED { reduction.write(storer, target(l), reduction.result(states[l])); });
    }
  };
  const auto copy_lone_terms = [&](const Offsets* lines, const auto& readers, Offsets at) INLINED {
    prefetch_sources(reduction, walks), prefetch_targets(reduction, walks);
    const Term term = *job.terms.first;
    each([&](int l) INLINED {
      const auto item = readers[l].read(reduction, at.source + term.offset);
      reduction.write(MaybeStreamed{job.streams}, at.target + lines[l].target,
                      reduction.lone_result(item, splat<Bits>(term.tap)));
    });
  };
  R::kHasQuickLoneTerm && stores_vectors && job.terms.last - job.terms.first == 1
      ? for_each_group<kReading, n>(reduction, job, copy_lone_terms)
      : for_each_group<kReading, n>(reduction, job, reduce);
  if (job.walks != nullptr) *job.walks = walks;
}

}  // namespace torchpool::cpu
