// The arithmetic of a staged tile: one flat loop for each step of its program.
#pragma once

#include "cpu/coverage.h"
#include "cpu/engines/stencil/program.h"
#include "cpu/reductions/reduction.h"
#include "cpu/simd/prefetch.h"

namespace torchpool::cpu {

struct Lookaheads {
  Lookahead source, target;
};

// Only the first kFields fields of the terms are read; the others are known to be 0.
template <bool kIsPlain, int kFields, class R, bool kIsWeighted = false>
NOINLINE void run_step(const R reduction, const Program::Step& step, ItemArray<R> buffer,
                       Lookaheads& shared_ahead) {
  using State = typename R::State;
  using Bits = typename R::Bits;
  constexpr int kLanes = R::kLanes, kVectors = vectors_per_turn(R::kFields);
  constexpr int kResultFields = R::kIsSeparable ? R::kFields : R::kOutputs;
  note_variant([] {});
  Lookaheads ahead = shared_ahead;
  const Term *const first = step.terms.data(), *const end = first + step.terms.size();
  const int64_t target = step.target;
  for (int64_t left = step.length; left > 0; left -= kVectors * kLanes) {
    ahead.source.advance(), ahead.target.advance();
    const auto state_of = [&](const Term* term, int v) INLINED {
      auto item = buffer.template get<kFields>(term->offset + v * kLanes);
      if (R::kFields > 1) Isa::keep_in_register(item[0]);
      return reduction.term(item, splat<Bits>(term->tap));
    };
    State states[kVectors];
    unroll<kVectors>([&](int v) INLINED {
      states[v] = state_of(first, v);
      if constexpr (kIsWeighted) states[v] = reduction.weigh(states[v], R::scale_of(first->weight));
    });
    for (const Term* term = first + 1; term != end; ++term) {
      unroll<kVectors>([&](int v) INLINED {
        if constexpr (kIsWeighted) {
          states[v] = {
              Isa::multiply_add(state_of(term, v)[0], R::scale_of(term->weight), states[v][0])};
        } else {
          states[v] = kIsPlain ? reduction.merge_plain(states[v], state_of(term, v))
                               : reduction.merge_padded(states[v], state_of(term, v));
        }
      });
    }
    unroll<kVectors>([&](int v) INLINED {
      buffer.template put<kResultFields>(target + v * kLanes, reduction.result(states[v]));
    });
    buffer.data += kVectors * kLanes;
  }
  shared_ahead = ahead;
}

template <class R>
void run_program(const R& reduction, const Program& program, bool is_plain, ItemArray<R> buffer,
                 Lookaheads& ahead) {
  for (const Program::Step& step : program.steps) {
    auto run = run_step<true, R::kFields, R>;
    if (step.terms[0].offset < program.sources_size) run = run_step<true, R::kLoadedFields, R>;
    if constexpr (R::kHasSpecialValues) {
      if (!is_plain) run = run_step<false, R::kFields, R>;
    }
    if constexpr (R::kWeighs && R::kRunsTransposed) {
      if (step.is_weighted) run = run_step<true, R::kFields, R, true>;
    }
    run(reduction, step, buffer, ahead);
  }
}

}  // namespace torchpool::cpu
