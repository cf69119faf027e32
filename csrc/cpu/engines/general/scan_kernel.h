// Overlapping windows along one axis, at a cost that is independent of their length (van Herk, Gil
// and Werman). A window is a suffix of one block of sources merged with a prefix of the next, so
// nothing is ever subtracted: an infinity leaves with its window, and no digits are lost.
#pragma once

#include "cpu/engines/general/access.h"

namespace torchpool::cpu {

// Writes to scratch.
template <Reading kReading, class R>
void scan_windows(const void* shared_reduction, const Job& shared_job) {
  using Bits = typename R::Bits;
  using State = typename R::State;
  // A whole group of large states would not fit the registers.
  constexpr int n = std::min(kLinesAtOnce<kReading>, R::kFields > 2 ? 2 : kGroupLines);
  note_variant([] {});
  // Copies, which no store can alias.
  const R reduction = *static_cast<const R*>(shared_reduction);
  const Job job = shared_job;
  using Total = decltype(reduction.to_total(State{}));
  const Span* const spans = job.table->spans();
  const int64_t size = job.table->size(), period = job.table->period;
  const int64_t step = job.table->step, tap_step = job.table->tap_step;
  const auto* const weights = static_cast<const typename R::Count*>(job.weights);
  PrefetchWalks walks = job.walks != nullptr ? *job.walks : PrefetchWalks{};
  const ItemArray<R> targets = items_at<R>(job.to);
  const auto each = [](const auto& f) INLINED { unroll<n>(f); };

  // Reduces the targets from `first` on whose windows start inside its own. Returns the next.
  const auto scan_block = [&](const Offsets* lines, const auto& readers, Offsets at,
                              int64_t first) INLINED {
    const int64_t middle = spans[first].first + spans[first].count * step;
    int64_t last = first;
    while (middle > 0 && last + period < size && spans[last + period].count > 0 &&
           spans[last + period].first < middle) {
      last += period;
    }
    // Until the end, taps count from the block's start, since a negative one means an empty window.
    const int64_t middle_tap = spans[first].count * tap_step;
    int64_t source = middle, tap = middle_tap;
    Total running[n];
    const auto take = [&](const auto& combine) INLINED {
      if (n > 1) prefetch_sources(reduction, walks);
      const int64_t offset = at.source + source * job.source_pitch;
      each([&](int l) INLINED {
        State state = reduction.term(readers[l].read(reduction, offset), splat<Bits>(tap));
        if (R::kDivides && R::kRunsTransposed && weights != nullptr) {
          state = reduction.weigh(state, R::scale_of(weights[source]));
        }
        running[l] = combine(running[l], reduction.to_total(state));
      });
    };
    const auto start = [](Total, Total term) INLINED { return term; };

    State* suffix = static_cast<State*>(job.suffixes);
    each([&](int l) INLINED { running[l] = reduction.to_total(reduction.empty()); });
    if (middle > 0) source -= step, tap -= tap_step, take(start);
    for (int64_t i = last; i >= first; i -= period, suffix += n) {
      while (source > spans[i].first) {
        source -= step, tap -= tap_step;
        take([&](Total later, Total term) INLINED { return reduction.merge_totals(term, later); });
      }
      const Bits shift = splat<Bits>(spans[i].tap - tap);
      each([&](int l) INLINED {
        suffix[l] = shifted(reduction, reduction.from_total(running[l]), shift);
      });
    }

    source = middle, tap = middle_tap;
    const auto end_of = [&](int64_t i) { return spans[i].first + spans[i].count * step; };
    if (end_of(last) > middle) take(start), source += step, tap += tap_step;
    for (int64_t i = first; i <= last; i += period) {
      suffix -= n;
      if (n > 1) prefetch_targets(reduction, walks);
      const int64_t end = end_of(i);
      for (; source < end; source += step, tap += tap_step) {
        take([&](Total earlier, Total term)
                 INLINED { return reduction.merge_totals(earlier, term); });
      }
      State states[n];
      each([&](int l) INLINED { states[l] = suffix[l]; });
      if (end > middle) {
        const Bits shift = splat<Bits>(spans[i].tap + spans[i].count * tap_step - tap);
        each([&](int l) INLINED {
          states[l] = reduction.merge(states[l],
                                      shifted(reduction, reduction.from_total(running[l]), shift));
        });
      }
      const int64_t target = at.target + i * job.target_pitch;
      if (n > 1 && __builtin_expect(job.width == R::kLanes, true)) {
        each([&](int l) INLINED { targets.put(target + lines[l].target, states[l]); });
        continue;
      }
      each([&](int l) INLINED { suffix[l] = states[l]; });
#pragma GCC unroll 1
      for (int l = 0; l < n; ++l) {
        targets.put(target + lines[l].target, suffix[l], Partial{job.width});
      }
    }
    return last + period;
  };

  const auto scan = [&](const Offsets* lines, const auto& readers, Offsets at) INLINED {
    for (int64_t phase = 0; phase < std::min(period, size); ++phase) {
      for (int64_t i = phase; i < size;) i = scan_block(lines, readers, at, i);
    }
  };
  for_each_group<kReading, n>(reduction, job, scan);
  if (job.walks != nullptr) *job.walks = walks;
}

}  // namespace torchpool::cpu
