// Overlapping windows along one axis at a cost that is independent of their length (van Herk, Gil
// and Werman). A window is a suffix of one block of sources merged with a prefix of the next, so
// nothing is ever subtracted: an infinity leaves with its window, and no digits are lost.
#pragma once

#include "cpu/passes/access.h"
#include "cpu/passes/plan.h"
#include "cpu/variants.h"

namespace torchpool::cpu {

// A vector of channels at position 0 of the scanned axis.
template <class R>
struct Strand {
  typename R::V divisor;
  int64_t source, target;
};

// As many are scanned together as the registers hold.
template <class R>
constexpr int kStrands = R::kKeepsTaps ? 3 : 4;

// `Running` is a State, or a Total where windows are too long for that to be accurate.
template <class Running, class Loader, class R, class Reader>
__attribute__((noinline)) void scan(const Pass& pass, int axis, const Strand<R>* strands,
                                    typename R::State* suffixes, const Loader loader,
                                    const Reader reader, const Writer<R> writer) {
  using State = typename R::State;
  using Bits = typename R::Bits;
  constexpr int n = kStrands<R>;
  note_variant([] {});
  constexpr bool kIsTotal = !std::is_same_v<Running, State>;
  const auto narrowed = [](Running running) TORCHPOOL_INLINE_LAMBDA {
    if constexpr (kIsTotal) {
      return R::from_total(running);
    } else {
      return running;
    }
  };
  const Span* const spans = pass.table[axis]->spans();
  const double* const divisors = pass.divisors[axis];
  const int64_t size = pass.length[axis], period = pass.table[axis]->mapping().step();
  const int64_t source_pitch = pass.source.axis[axis], target_pitch = pass.target.axis[axis];
  const int lanes = std::min<int64_t>(pass.channels, R::kLanes);
  const Term step = pass.step(axis);
  int64_t sources[n], targets[n];
  unroll<n>([&](int s) { sources[s] = strands[s].source, targets[s] = strands[s].target; });

  // With dilation, every period-th target shares sources.
  for (int64_t phase = 0; phase < std::min(period, size); ++phase) {
    // Counted in steps from `block`, suffixes cover [0, middle) and `running` [middle, reached).
    int64_t block = 0, middle = 0, reached = 0;
    Running running[n] = {};
    const auto take = [&](int64_t j, const auto& f) TORCHPOOL_INLINE_LAMBDA {
      const int64_t at = block * source_pitch + j * step.offset;
      const Bits tap = splat<Bits>(j * step.tap);
      // The next strands usually lie beside these.
      if constexpr (kIsTensor<Reader>) {
        Lookahead{reinterpret_cast<uintptr_t>(reader.data + at + sources[0]) + 256}.advance<2>();
      }
      unroll<n>([&](int s) TORCHPOOL_INLINE_LAMBDA {
        const State term = R::term(reader.read(loader, at + sources[s]), tap);
        if constexpr (kIsTotal) {
          running[s] = f(running[s], R::to_total(term), s);
        } else {
          running[s] = f(running[s], term, s);
        }
      });
    };
    for (int64_t i = phase; i < size; i += period) {
      const Span span = spans[i];
      if (writer.to != Writer<R>::To::Scratch) {
        const auto* const first = static_cast<typename R::Element*>(writer.values) + targets[0];
        Lookahead{reinterpret_cast<uintptr_t>(first + i * target_pitch) + 256}.advance<2>();
      }
      const auto divisor = splat<typename R::V>(R::kDivides && divisors ? divisors[i] : 1);
      const auto write = [&](const auto& state_of) TORCHPOOL_INLINE_LAMBDA {
        unroll<n>([&](int s) TORCHPOOL_INLINE_LAMBDA {
          writer.write(targets[s] + i * target_pitch, state_of(s),
                       writer.scale(strands[s].divisor * divisor), lanes);
        });
      };
      int64_t low = span.first - block;
      if (__builtin_expect(period > 1, false)) low /= period;
      if (span.count > 0 && low >= middle) {
        block = span.first, low = 0, middle = reached = span.count;
        int64_t j = middle - 1;
        const auto keep = [&](Running suffix, int s) TORCHPOOL_INLINE_LAMBDA {
          suffixes[j * n + s] = narrowed(suffix);
          return suffix;
        };
        take(j,
             [&](Running, Running term, int s) TORCHPOOL_INLINE_LAMBDA { return keep(term, s); });
        while (--j >= 0) {
          take(j, [&](Running later, Running term, int s)
                      TORCHPOOL_INLINE_LAMBDA { return keep(R::merge(term, later), s); });
        }
      }
      if (reached == middle && reached < low + span.count) {
        take(reached++, [](Running, Running term, int) TORCHPOOL_INLINE_LAMBDA { return term; });
      }
      while (span.count > 0 && reached < low + span.count) {
        take(reached++, [](Running earlier, Running term, int)
                            TORCHPOOL_INLINE_LAMBDA { return R::merge(earlier, term); });
      }
      const Bits shift = splat<Bits>(span.tap - low * step.tap);
      State states[n];
      if (__builtin_expect(span.count > 0 && reached > middle, true)) {
        unroll<n>([&](int s) TORCHPOOL_INLINE_LAMBDA {
          states[s] = R::shifted(R::merge(suffixes[low * n + s], narrowed(running[s])), shift);
        });
      } else {
        unroll<n>([&](int s) TORCHPOOL_INLINE_LAMBDA {
          states[s] = span.count > 0 ? R::shifted(suffixes[low * n + s], shift) : R::empty();
        });
      }
      write([&](int s) TORCHPOOL_INLINE_LAMBDA { return states[s]; });
    }
  }
}

template <class R, class Reader>
void reduce_scan(const Pass& pass, const Reader& reader, const Writer<R>& writer) {
  using State = typename R::State;
  const int axis = pass.table[0] ? 0 : pass.table[1] ? 1 : 2;
  const int64_t longest = pass.table[axis]->mapping().longest();
  const std::unique_ptr<State[]> suffixes(new State[longest * kStrands<R>]);
  Strand<R> strands[kStrands<R>];
  const auto run = [&] {
    // One careful kernel serves both rare cases.
    if (pass.channels < R::kLanes || (R::kIsSum && longest > kMaxChain)) {
      scan<typename R::Total>(pass, axis, strands, suffixes.get(), Bounded{reader.end}, reader,
                              writer);
    } else {
      scan<State>(pass, axis, strands, suffixes.get(), Contiguous{}, reader, writer);
    }
  };
  int n = 0;
  const int a = axis == 0 ? 1 : 0, b = axis == 2 ? 1 : 2;
  for (int64_t plane = 0; plane < pass.planes; ++plane) {
    for (int64_t i = 0; i < pass.length[a]; ++i) {
      for (int64_t j = 0; j < pass.length[b]; ++j) {
        const auto offset = [&](const Pitches& pitch) {
          return plane * pitch.plane + i * pitch.axis[a] + j * pitch.axis[b];
        };
        const auto divisor =
            splat<typename R::V>(R::kDivides ? pass.divisor(a, i) * pass.divisor(b, j) : 1);
        for_each_vector<R::kLanes>(pass.channels, [&](int64_t channel, int) {
          strands[n++] = {divisor * channel_divisor<R>(pass, channel),
                          offset(pass.source) + channel, offset(pass.target) + channel};
          if (n == kStrands<R>) run(), n = 0;
        });
      }
    }
  }
  if (n == 0) return;
  std::fill(strands + n, strands + kStrands<R>, strands[0]);
  run();
}

}  // namespace torchpool::cpu
