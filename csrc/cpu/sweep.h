// The kernel for short windows in any layout: three nested loops over vectors of alike windows.
#pragma once

#include "cpu/columns.h"

namespace torchpool::cpu {

// Each window is `column` in each of `row_count` rows. With lanes along the channels the column has
// one step, and the "rows" are all of a window's pixels.
template <class R>
struct Sweep {
  const Pass* pass;
  const Column<R>* column;
  const Term* rows;
  int row_count;
  Term step;
  int64_t source, target;
  double divisor;
  int lanes;      // Those to store.
  Loop loops[3];  // Outermost first.
};

template <class R, int kCount>
TORCHPOOL_INLINE typename R::State merge_all(const typename R::State* states) {
  if constexpr (kCount == 1) {
    return states[0];
  } else if constexpr (kCount == 2) {
    return R::merge(states[0], states[1]);
  } else {
    return R::merge(merge_all<R, kCount - 2>(states), states[kCount - 2], states[kCount - 1]);
  }
}

// kSteps and kRows, unless 0, fix the window's shape; fixed steps are adjacent elements.
template <class Loader, int kSteps, int kRows, bool kMasks, class R, class Reader>
void sweep(const Sweep<R>& s, const Reader& shared_reader, const Writer<R>& shared_writer) {
  using Bits = typename R::Bits;
  using State = typename R::State;
  // Copies, which no store can alias.
  const Reader reader = shared_reader;
  const Writer<R> writer = shared_writer;
  const Loop planes = s.loops[0], down = s.loops[1], across = s.loops[2];
  const Term* const rows = s.rows;
  const int row_count = s.row_count, steps = s.column->steps, lanes = s.lanes;
  const int64_t source_step = kSteps > 0 ? 1 : s.step.offset;
  const Loader loader(s.column->offsets, reader.begin, reader.end);
  const auto scale = writer.scale(s.column->divisor * splat<typename R::V>(s.divisor));
  const Bits tap = loader.arrange(s.column->tap), tap_step = splat<Bits>(s.step.tap);
  // Step 0 carries the first real tap, which then stands if no real element beats the padding.
  const Bits real_tap = kMasks && R::kKeepsTaps ? loader.arrange(s.column->real_tap) : tap;
  // With the sign bit flipped, one signed comparison tests 0 <= step - skipped < count.
  const Bits sign = ~(~Bits{} >> 1), position = sign - loader.arrange(s.column->skipped);
  const auto limit = as_signed(sign + loader.arrange(s.column->count));

  constexpr int kFixedSteps = std::max(kSteps, 1), kFixedRows = std::max(kRows, 1);
  int64_t offsets[kFixedRows];
  Bits masks[kFixedSteps], taps[kFixedRows][kFixedSteps];
  unroll<kFixedSteps>([&](int j) TORCHPOOL_INLINE_LAMBDA {
    masks[j] = (Bits)(as_signed(position + splat<Bits>(j)) < limit);
    unroll<kFixedRows>([&](int r) TORCHPOOL_INLINE_LAMBDA {
      offsets[r] = kRows > 0 ? rows[r].offset - rows[0].offset : 0;
      taps[r][j] = (j == 0 ? real_tap : tap + splat<Bits>(j * s.step.tap)) +
                   splat<Bits>(kRows > 0 ? rows[r].tap : 0);
    });
  });

  const auto term = [&](int64_t at, Bits its_tap, Bits mask) TORCHPOOL_INLINE_LAMBDA {
    const State state = R::term(reader.read(loader, at), its_tap);
    return kMasks ? R::only(mask, state) : state;
  };
  const auto reduce_fixed = [&](int64_t at, Bits row_tap) TORCHPOOL_INLINE_LAMBDA {
    State terms[kFixedRows * kFixedSteps];
    unroll<kFixedRows * kFixedSteps>([&](int i) TORCHPOOL_INLINE_LAMBDA {
      const int r = i / kFixedSteps, j = i % kFixedSteps;
      terms[i] = term(at + offsets[r] + j, taps[r][j] + row_tap, masks[j]);
    });
    State state = merge_all<R, kFixedRows * kFixedSteps>(terms);
    Bits step_tap = tap + row_tap, step_position = position;
    for (int j = 1; kSteps == 0 && j < steps; ++j) {
      const auto mask = (Bits)(as_signed(step_position += 1) < limit);
      state = R::merge(state, term(at += source_step, step_tap += tap_step, mask));
    }
    return state;
  };
  const auto reduce_window = [&](int64_t at) TORCHPOOL_INLINE_LAMBDA {
    if constexpr (kRows > 0) return reduce_fixed(at, Bits{});
    if (row_count == 0) return R::empty();
    State state = reduce_fixed(at + rows[0].offset, splat<Bits>(rows[0].tap));
    for (int r = 1; r < row_count; ++r) {
      state = R::merge(state, reduce_fixed(at + rows[r].offset, splat<Bits>(rows[r].tap)));
    }
    return state;
  };

  const auto nest = [](const Loop& loop, Shift at, const auto& body) TORCHPOOL_INLINE_LAMBDA {
    int64_t left = loop.count;
    do {
      body(at);
      at.source += loop.shift.source, at.target += loop.shift.target;
    } while (--left > 0);
  };
  // About what a window adds to those before it; 8 terms are 2x2x2.
  constexpr int kTerms = kSteps * kRows, kLinesAhead = kTerms == 8 ? 4 : kTerms >= 4 ? 2 : 1;
  const Bits down_tap = splat<Bits>(down.shift.tap), across_tap = splat<Bits>(across.shift.tap);
  Lookahead source_ahead = s.pass->source_ahead, target_ahead = s.pass->target_ahead;
  const Shift start{s.source + (kRows > 0 ? rows[0].offset : 0), s.target};
  nest(planes, start, [&](Shift plane) TORCHPOOL_INLINE_LAMBDA {
    Bits row_shift{};
    nest(down, plane, [&](Shift row) TORCHPOOL_INLINE_LAMBDA {
      Bits shift = std::exchange(row_shift, row_shift + down_tap);
      nest(across, row, [&](Shift at) TORCHPOOL_INLINE_LAMBDA {
        State state =
            R::shifted(reduce_window(at.source), std::exchange(shift, shift + across_tap));
        state = state.map([&](auto v, auto) TORCHPOOL_INLINE_LAMBDA { return loader.restore(v); },
                          state);
        writer.write(at.target, state, scale, lanes);
        kTerms > 0 ? source_ahead.advance<kLinesAhead>() : source_ahead.advance();
        target_ahead.advance<1>();
      });
    });
  });
  s.pass->source_ahead = source_ahead, s.pass->target_ahead = target_ahead;
}

template <class R, class Reader>
using SweepKernel = void (*)(const Sweep<R>&, const Reader&, const Writer<R>&);

// Unrolled shapes are most of the build time. Rare types and x86 without AVX2 do not earn them.
template <class T>
constexpr bool kUnrollsShapes =
#if defined(__x86_64__) && !defined(__AVX2__)
    false;
#else
    sizeof(T) <= 4 && !std::is_same_v<T, Half> && !std::is_same_v<T, int32_t>;
#endif

// A window shape that is common enough to be unrolled.
template <int kSteps, int kRows>
struct Shape {};

// The kernel of the first shape that fits, else the general one. `steps` is 0 if they are dilated.
template <class R, class Reader, class Loader, bool kMayMask, int... kSteps, int... kRows>
SweepKernel<R, Reader> pick_shape(int steps, int rows, bool needs_masks, Shape<kSteps, kRows>...) {
  SweepKernel<R, Reader> kernel = sweep < Loader, kMayMask ? 0 : 1, 0, kMayMask, R, Reader > ;
  if constexpr (kUnrollsShapes<typename R::Element>) {
    (void)((steps == kSteps && (rows == kRows || kRows == 0) && rows > 0 &&
            (kernel = needs_masks ? sweep<Loader, kSteps, kRows, kMayMask, R, Reader>
                                  : sweep<Loader, kSteps, kRows, false, R, Reader>,
             true)) ||
           ...);
  }
  return kernel;
}

// `stride` is 0 for Method::Permuted. The conditions leave out kernels that no plan can ask for:
// scratch is only read along W, and taps only at all, by a transposed reduction.
template <class R, class Reader>
SweepKernel<R, Reader> pick_sweep(int stride, int steps, int rows, bool masks) {
  using Element = typename Reader::Element;
  using Unit = Strided<1, R::kLanes, Element>;
  constexpr bool kIsForward = !R::kReadsTaps && std::is_same_v<Reader, TensorReader<R>>;
  if (stride == 1 && steps == 1 && !masks) {
    return pick_shape<R, Reader, Unit, false>(
        1, rows, false, Shape<1, 1>{}, Shape<1, 2>{}, Shape<1, 3>{}, Shape<1, 4>{}, Shape<1, 5>{},
        Shape<1, 6>{}, Shape<1, 7>{}, Shape<1, 8>{}, Shape<1, 9>{});
  }
  if constexpr (R::kIsSum) {
    if (stride == 0) {
      return pick_shape<R, Reader, Permuted<typename R::Bits>, true>(
          steps, rows, masks, Shape<1, 1>{}, Shape<2, 1>{}, Shape<2, 2>{});
    }
  }
  if constexpr (kIsForward) {
    if (stride == 2) {
      return pick_shape<R, Reader, Strided<2, R::kLanes, Element>, true>(
          steps, rows, masks, Shape<2, 2>{}, Shape<2, 0>{}, Shape<3, 3>{}, Shape<3, 0>{});
    }
    if constexpr (max_lane_stride(R::kLanes, kVectorBytes) >= 4) {
      if (stride == 3) {
        return pick_shape<R, Reader, Strided<3, R::kLanes, Element>, true>(steps, rows, masks,
                                                                           Shape<3, 0>{});
      }
      if (stride == 4) return sweep<Strided<4, R::kLanes, Element>, 0, 0, true, R, Reader>;
    }
  }
  if constexpr (R::kIsSum || kIsForward) {
    return pick_shape<R, Reader, Unit, true>(steps, rows, masks, Shape<3, 3>{}, Shape<3, 1>{},
                                             Shape<3, 0>{}, Shape<5, 1>{});
  }
  return nullptr;
}

}  // namespace torchpool::cpu
