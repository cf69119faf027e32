// The arithmetic of a staged tile: one flat loop for each step of its stencil.
#pragma once

#include "cpu/lookahead.h"
#include "cpu/scratch.h"
#include "cpu/staged/stencil.h"
#include "cpu/variants.h"

namespace torchpool::cpu {

// The vectors that a step works on together: as many as the registers hold.
template <class R>
constexpr int kChunkVectors = sizeof(typename R::State) > kVectorBytes || R::kReadsTaps ? 4 : 8;

enum class StepKind {
  Plain,       // Keys are plain, or the reduction has no others.
  PlainFirst,  // The same, on sources whose taps are all 0 and need not be read.
  Special,     // Any keys. Padding has a negative tap.
  Single,      // Only one window can have chosen each target.
};

struct Lookaheads {
  Lookahead source, target;
};

template <StepKind kKind, class R>
__attribute__((noinline)) void run_step(const R reduction, const Stencil::Step& step,
                                        const Scratch<R>& buffer, Lookaheads& shared_ahead) {
  using State = typename R::State;
  using Bits = typename R::Bits;
  constexpr int kLanes = R::kLanes, kChunk = kChunkVectors<R> * kLanes;
  constexpr bool kHasTaps = R::kReadsTaps || (R::kKeepsTaps && kKind != StepKind::PlainFirst);
  note_variant([] {});
  const auto merge = [&](State a, State b) TORCHPOOL_INLINE_LAMBDA {
    if constexpr (R::kHasSpecialKeys && kKind != StepKind::Special) {
      return R::merge_plain(a, b);
    } else {
      State merged = reduction.merge(a, b);
      if constexpr (R::kKeepsTaps) merged.tap = select(as_signed(a.tap) < 0, b.tap, merged.tap);
      return merged;
    }
  };
  Lookaheads ahead = shared_ahead;
  const Stencil::Term *const first = step.terms.begin(), *const end = step.terms.end();
  const int64_t target = step.target;
  auto* values = buffer.values();
  auto* taps = buffer.taps();
  for (int64_t left = step.length; left > 0; left -= kChunk, values += kChunk, taps += kChunk) {
    ahead.source.advance(), ahead.target.advance();
    const auto each = [](const auto& f) TORCHPOOL_INLINE_LAMBDA { unroll<kChunkVectors<R>>(f); };
    const auto item = [&](const Stencil::Term* term, int v) TORCHPOOL_INLINE_LAMBDA {
      const int64_t at = term->offset + v * kLanes;
      typename R::Item found{load<typename R::V>(values + at),
                             kHasTaps ? load<Bits>(taps + at) : Bits{}};
      if constexpr (R::kKeepsTaps) keep_in_register(found.value);
      return found;
    };
    if constexpr (kKind == StepKind::Single) {
      const Bits tap = splat<Bits>(first->tap);
      each([&](int v) TORCHPOOL_INLINE_LAMBDA {
        store(values + target + v * kLanes, R::chosen(item(first, v), tap));
      });
    } else {
      State states[kChunkVectors<R>];
      each([&](int v) TORCHPOOL_INLINE_LAMBDA {
        states[v] = R::term(item(first, v), splat<Bits>(first->tap));
      });
      const Stencil::Term* term = first + 1;
      do {
        const Bits tap = splat<Bits>(term->tap);
        each([&](int v) TORCHPOOL_INLINE_LAMBDA {
          states[v] = merge(states[v], R::term(item(term, v), tap));
        });
      } while (++term != end);
      each([&](int v) TORCHPOOL_INLINE_LAMBDA {
        store(values + target + v * kLanes, R::lanes_of(states[v]));
        if constexpr (R::kKeepsTaps) store(taps + target + v * kLanes, states[v].tap);
      });
    }
  }
  shared_ahead = ahead;
}

template <class R>
void run_stencil(const R& reduction, const Stencil& stencil, bool is_plain,
                 const Scratch<R>& buffer, Lookaheads& ahead) {
  for (const Stencil::Step& step : stencil.steps) {
    auto run = run_step<StepKind::Plain, R>;
    if constexpr (R::kKeepsTaps) {
      if (step.terms[0].offset < stencil.sources_size) run = run_step<StepKind::PlainFirst, R>;
    }
    if constexpr (R::kHasSpecialKeys) {
      if (!is_plain) run = run_step<StepKind::Special, R>;
    }
    if constexpr (R::kReadsTaps) {
      if (step.terms.size() == 1) run = run_step<StepKind::Single, R>;
    }
    run(reduction, step, buffer, ahead);
  }
}

}  // namespace torchpool::cpu
