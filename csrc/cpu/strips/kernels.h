// Runs down each strip of a band, with the rows that later windows share kept in registers.
#pragma once

#include "cpu/lookahead.h"
#include "cpu/phases.h"
#include "cpu/reductions.h"
#include "cpu/strips/bands.h"
#include "cpu/strips/strip.h"
#include "cpu/variants.h"

namespace torchpool::cpu {

// What a kernel needs besides its band.
template <class R>
struct StripWork {
  R reduction;
  Side source, target;
  const std::vector<Strips<R>>& strips;
  // The rest of the divisor, by row of windows from the one before the band's first. Transposed,
  // its reciprocal.
  const float* row_scales;
};

// A place in a tensor, and the one to prefetch meanwhile.
struct Walk {
  int64_t at, ahead;

  TORCHPOOL_INLINE void next_row(const Side& side) { at += side.row, ahead += side.step; }
};

// Calls f(strips, source, target), with both walks at the first cell of a strip.
template <class R, class F>
TORCHPOOL_INLINE void for_each_strip(const StripWork<R>& work, const Band& band, const F& f) {
  const Side &from = work.source, &to = work.target;
  int64_t source_start = band.source_start, target_start = band.target_start;
  for (int64_t left = band.planes; left > 0; --left) {
    Walk source{0, source_start + band.source_lead}, target{0, target_start + band.target_lead};
    for (const Strips<R>& strips : work.strips) {
      for (int64_t x = strips.first, n = strips.count; n > 0; --n, x += R::kLanes) {
        source.at = source_start + x * from.stride, target.at = target_start + x * to.stride;
        f(strips, source, target);
      }
    }
    source_start += from.plane, target_start += to.plane;
  }
}

template <class S, class R>
void reduce_strips(const StripWork<R>& shared_work, const Band& shared_band) {
  using V = typename R::V;
  using Bits = typename R::Bits;
  using State = typename R::State;
  constexpr int kKernel = S::kKernel, kStride = S::kStride, kKept = kKernel - kStride;
  note_variant([] {});
  // Copies, which no store can alias.
  const StripWork<R> work = shared_work;
  const Band band = shared_band;
  const R& reduction = work.reduction;
  const auto* const input = static_cast<const typename R::Element*>(band.source);
  auto* const output = static_cast<typename R::Element*>(band.target);
  // Unzipped lanes are put in order once, when they are stored.
  constexpr bool kUnzips = kStride == 2 && !std::is_same_v<typename R::Element, BFloat16>;
  const auto reordered = [](auto v) { return kUnzips ? across_blocks(v) : v; };
  const auto phase_of = [](const auto* cells, int phase) TORCHPOOL_INLINE_LAMBDA {
    return kUnzips ? unzip_by_block(load<V>(cells), load<V>(cells + R::kLanes))[phase]
                   : load_phases<kStride, V>(cells)[phase];
  };

  const auto run = [&](const Strips<R>& strip, Walk& source, Walk& target) TORCHPOOL_INLINE_LAMBDA {
    Bits is_real[kKernel];
    unroll<kKernel>([&](int j)
                        TORCHPOOL_INLINE_LAMBDA { is_real[j] = reordered(strip.is_real[j]); });
    State scale{};
    if constexpr (R::kDivides)
      scale = scale.map([&](auto, auto v) { return reordered(v); }, strip.scale[0]);
    // Padding takes the first real tap, which stands unless some element beats the lowest value.
    const Bits first_tap = S::kPadding > 0 ? ~is_real[0] & 1 : Bits{};
    State padding = R::empty();
    if constexpr (R::kKeepsTaps) padding.tap = first_tap + kKernel;
    const auto reduce_row = [&](int64_t at) TORCHPOOL_INLINE_LAMBDA {
      State taps[kKernel];
      unroll<kKernel>([&](int j) TORCHPOOL_INLINE_LAMBDA {
        V v = reduction.encode(phase_of(input + at + j - j % kStride - S::kPadding, j % kStride));
        if (j != S::kPadding) v = R::or_padding(is_real[j], v);
        taps[j] = R::term({v, Bits{}}, j == 0 ? first_tap : constant<Bits>(j));
      });
      return merge_all<kKernel>(reduction, taps);
    };
    State rows[S::kDepth][kKernel];
    uint64_t y = band.begin * kStride - S::kPadding;
    source.at -= S::kPadding * work.source.row;
    source.ahead -= kKept * work.source.step;
    const auto read_row = [&](int i) TORCHPOOL_INLINE_LAMBDA {
      const bool is_inside = __builtin_expect(y++ < static_cast<uint64_t>(work.source.rows), true);
      unroll<S::kDepth>([&](int z) TORCHPOOL_INLINE_LAMBDA {
        rows[z][i] = is_inside ? reduce_row(source.at + z * band.next_slab) : padding;
        prefetch(input, source.ahead + z * band.next_slab);
      });
      source.next_row(work.source);
    };
    unroll<kKept>(read_row);
    const float* row_scale = work.row_scales;
    for (int64_t left = band.end - band.begin; left > 0; --left, target.next_row(work.target)) {
      unroll<kStride>([&](int i) TORCHPOOL_INLINE_LAMBDA { read_row(kKept + i); });
      State window[S::kDepth * kKernel];
      unroll<S::kDepth * kKernel>([&](int i) TORCHPOOL_INLINE_LAMBDA {
        window[i] = R::shifted(rows[i / kKernel][i % kKernel], constant<Bits>(i * kKernel));
      });
      unroll<kKept>([&](int i) TORCHPOOL_INLINE_LAMBDA { rows[0][i] = rows[0][i + kStride]; });
      State result = merge_all<S::kDepth * kKernel>(reduction, window);
      if constexpr (R::kDivides) {
        result = result.map([by = *++row_scale](auto v, auto w) { return v / (w * by); }, scale);
      }
      prefetch(output, target.ahead);
      store(output + target.at, reordered(reduction.decode(R::lanes_of(result))));
      if constexpr (R::kKeepsTaps) {
        prefetch(band.target_taps, target.ahead);
        store(band.target_taps + target.at, reordered(result.tap));
      }
    }
  };
  for_each_strip(work, band, run);
}

// Each row of windows is added to the rows of cells that it touches, and finishes the first.
template <class S, class R>
void transpose_strips(const StripWork<R>& shared_work, const Band& shared_band) {
  using V = typename R::V;
  using Bits = typename R::Bits;
  using State = typename R::State;
  constexpr int kKernel = S::kKernel, kStride = S::kStride;
  constexpr int kFirstShift = S::shift(0), kKept = S::shift(kKernel - 1) - kFirstShift;
  note_variant([] {});
  const StripWork<R> work = shared_work;
  const Band band = shared_band;
  const auto* const values = static_cast<const typename R::Element*>(band.source);
  auto* const output = static_cast<typename R::Element*>(band.target);
  // The compiler drops an addition to -0, but not one to 0.
  const State nothing = R::empty().map([](auto v, auto) { return -v; }, R::empty());

  const auto run = [&](const Strips<R>& strip, Walk& source, Walk& target) TORCHPOOL_INLINE_LAMBDA {
    State sums[(kKept + 1) * kStride][kStride] = {};  // By row of inputs, then by phase.
    uint64_t window = band.begin - kFirstShift - kKept;
    source.at -= (kFirstShift + kKept) * work.source.row;
    source.ahead -= kKept * work.source.step;
    const float* row_scale = work.row_scales + 1 - kFirstShift - kKept;
    const auto add_row = [&](int) TORCHPOOL_INLINE_LAMBDA {
      typename R::Item items[3] = {};  // By 1 + shift.
      if (__builtin_expect(window++ < static_cast<uint64_t>(work.source.rows), true)) {
        unroll<kKept + 1>([&](int i) TORCHPOOL_INLINE_LAMBDA {
          const int shift = kFirstShift + i;
          auto& [value, tap] = items[1 + shift];
          value = keep(strip.is_real[1 + shift], load<V>(values + source.at - shift));
          if constexpr (R::kReadsTaps) {
            tap = load<Bits>(band.source_taps + source.at - shift);
            // Only windows that do not overlap can be deep.
            if (kKept == 0) tap -= splat<Bits>(band.first_tap);
          }
        });
      }
      prefetch(values, source.ahead);
      if constexpr (R::kReadsTaps) prefetch(band.source_taps, source.ahead);
      source.next_row(work.source);
      unroll<(kKept + 1) * kStride * kStride>([&](int i) TORCHPOOL_INLINE_LAMBDA {
        const int row = i / kStride, phase = i % kStride;
        sums[row][phase] = row < kKept * kStride ? sums[row + kStride][phase] : nothing;
      });
      unroll<kKernel>([&](int i) TORCHPOOL_INLINE_LAMBDA {
        State phases[2] = {nothing, nothing};
        unroll<kKernel>([&](int j) TORCHPOOL_INLINE_LAMBDA {
          State term = R::term(items[1 + S::shift(j)], constant<Bits>(i * kKernel + j));
          if constexpr (R::kDivides)
            term = term.map(std::multiplies<>{}, strip.scale[1 + S::shift(j)]);
          phases[S::phase(j)] = R::merge(phases[S::phase(j)], term);
        });
        unroll<kStride>([&](int p) TORCHPOOL_INLINE_LAMBDA {
          State& sum = sums[(S::shift(i) - kFirstShift) * kStride + S::phase(i)][p];
          sum = sum.map([&](auto a, auto b) { return a + (R::kDivides ? b * *row_scale : b); },
                        phases[p]);
        });
      });
      ++row_scale;
    };
    unroll<kKept>(add_row);
    const int64_t end = std::min(band.end * kStride, work.target.rows);
    for (int64_t left = end - band.begin * kStride; left > 0; left -= kStride) {
      add_row(0);
      unroll<kStride>([&](int row) TORCHPOOL_INLINE_LAMBDA {
        if (row > 0 && left == 1) return;
        prefetch(output, target.ahead);
        if constexpr (kStride == 1) {
          store(output + target.at, R::lanes_of(sums[row][0]));
        } else {
          store_zipped(output + target.at, sums[row][0].value, sums[row][1].value);
        }
        target.next_row(work.target);
      });
    }
  };
  for_each_strip(work, band, run);
}

}  // namespace torchpool::cpu
