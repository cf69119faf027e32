// How the general engine's kernels reach a job's sources and targets.
#pragma once

#include "cpu/coverage.h"
#include "cpu/engines/general/job.h"
#include "cpu/reductions/reduction.h"
#include "cpu/simd/prefetch.h"

namespace torchpool::cpu {

// Checked reads are rare, so they get a small kernel that takes one line at a time.
template <Reading kReading>
constexpr int kLinesAtOnce = kReading == Reading::Bounded || !Isa::kIsTuned ? 1 : kGroupLines;

template <class R>
INLINE ItemArray<R> items_at(const Place& place) {
  return {static_cast<typename R::Lane*>(place.scratch), place.field_pitch};
}

// Reads the sources of one line. It has pointers of its own, so that all lines share an index.
template <Reading kReading, class R>
class LineReader {
 public:
  INLINE void seek(const R& reduction, const Job& job, int64_t source) {
    if constexpr (kReading == Reading::Scratch) {
      items_ = items_at<R>(job.from), items_.data += source;
      asm("" : "+r"(items_.data));  // Or the compiler adds `source` to the index again.
    } else {
      end_ = job.source_end - source;
      unroll<R::kInputs>([&](int i) INLINED {
        const Operand& input = reduction.operands.inputs[i];
        inputs_[i] = reinterpret_cast<uintptr_t>(input.data) + source * bytes_of(input.dtype);
      });
    }
  }

  INLINE typename R::Item read(R reduction, int64_t at) const {
    if constexpr (kReading == Reading::Scratch) return items_.get(at);
    unroll<R::kInputs>([&](int i) INLINED {
      reduction.operands.inputs[i].data = reinterpret_cast<void*>(inputs_[i]);
    });
    if constexpr (kReading == Reading::Tensor) return reduction.read(Adjacent{}, at);
    if constexpr (kReading == Reading::Bounded) return reduction.read(Bounded{end_}, at);
  }

 private:
  ItemArray<R> items_;
  uintptr_t inputs_[R::kInputs];  // No pointers, since a mask may be null.
  int64_t end_;
};

// The first `count` lanes of a state, to either kind of place.
template <class R>
INLINE void write(const R& reduction, const Place& to, int64_t at, typename R::State state,
                  int count) {
  if (R::kIsSeparable && to.scratch != nullptr) {
    items_at<R>(to).put(at, reduction.result(state), Partial{count});
  } else {
    reduction.write(Partial{count}, at, reduction.result(state));
  }
}

template <class R>
using LongBurst =
    Prefetching<PrefetchWalk::kLongBurstLines * kLineBytes / sizeof(typename R::Element)>;

template <class R>
INLINE void prefetch_sources(const R& reduction, PrefetchWalks& walks, int terms = 1) {
  walks.sources.turn(terms, [&](int64_t at, bool is_long) INLINED {
    is_long ? reduction.read(LongBurst<R>{}, at) : reduction.read(Prefetching<>{}, at);
  });
}

template <class R>
INLINE void prefetch_targets(const R& reduction, PrefetchWalks& walks) {
  walks.targets.turn(1, [&](int64_t at, bool is_long) INLINED {
    is_long ? reduction.write(LongBurst<R>{}, at, {}) : reduction.write(Prefetching<>{}, at, {});
  });
}

// Calls f(lines, readers, origin) for each n of the job's lines.
template <Reading kReading, int n, class R, class F>
INLINE void for_each_group(const R& reduction, const Job& job, const F& f) {
  for (const Offsets& origin : job.origins) {
    for (const Group& group : job.groups) {
      for (const Offsets* lines = group.lines; lines != group.lines + kGroupLines; lines += n) {
        if (lines != group.lines && lines[0].target == lines[-1].target) break;
        LineReader<kReading, R> readers[n];
        unroll<n>([&](int l) INLINED { readers[l].seek(reduction, job, lines[l].source); });
        Offsets lap = origin + Offsets{job.from.origin, job.to.origin, job.tap};
        for (int64_t laps = group.laps; laps > 0; --laps, lap = lap + group.lap_step) {
          Offsets at = lap;
          int64_t left = group.count;
          do {
            f(lines, readers, at);
            at = at + Offsets{1, 1, job.lane_tap} * group.step;
          } while (--left > 0);
        }
      }
    }
  }
}

}  // namespace torchpool::cpu
