// Runs down each strip of a band, with the rows that later windows share kept in registers.
#pragma once

#include "cpu/coverage.h"
#include "cpu/engines/fixed/bands.h"
#include "cpu/engines/fixed/strips.h"
#include "cpu/reductions/reduction.h"
#include "cpu/simd/prefetch.h"
#include "cpu/simd/shuffles.h"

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

  INLINE void next_row(const Side& side) { at += side.row, ahead += side.step; }
};

// Calls f(strips, source, target), with both walks at the first cell of a strip.
template <class R, class F>
INLINE void for_each_strip(const StripWork<R>& work, const Band& band, const F& f) {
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

// The band's own tensors, which may be copies.
template <class R>
INLINE R rebound(R reduction, const Band& band) {
  reduction.operands = band.operands;
  return with_tap_type(reduction, /*index_taps=*/false);
}

template <class S, class R>
void reduce_strips(const StripWork<R>& shared_work, const Band& shared_band) {
  using Bits = typename R::Bits;
  using State = typename R::State;
  constexpr int kKernel = S::kKernel, kStride = S::kStride, kKept = kKernel - kStride;
  note_variant([] {});
  // Copies, which no store can alias.
  const StripWork<R> work = shared_work;
  const Band band = shared_band;
  const R reduction = rebound(work.reduction, band);
  // Unzipped lanes are put in order once, when they are stored.
  constexpr bool kInOrder = kStride == 1 || std::is_same_v<typename R::Element, BFloat16>;
  const auto reordered = [](auto v) { return kInOrder ? v : Isa::across_segments(v); };

  const auto run = [&](const Strips<R>& strip, Walk& source, Walk& target) INLINED {
    Bits is_real[kKernel];
    unroll<kKernel>([&](int j) INLINED { is_real[j] = reordered(strip.is_real[j]); });
    const auto scale = strip.scale[0];
    // Padding takes the first real tap, which stands unless some element beats the lowest value.
    const Bits first_tap = S::kPadding > 0 ? ~is_real[0] & 1 : Bits{};
    const State padding = reduction.term(reduction.or_padding(Bits{}, {}), first_tap + kKernel);
    const auto reduce_row = [&](int64_t at) INLINED {
      State taps[kKernel];
      unroll<kKernel>([&](int j) INLINED {
        auto item = reduction.read(Phase<kStride, kInOrder>{j % kStride},
                                   at + j - j % kStride - S::kPadding);
        if (j != S::kPadding) item = reduction.or_padding(is_real[j], item);
        taps[j] = reduction.term(item, j == 0 ? first_tap : constant<Bits>(j));
      });
      return merge_all<kKernel>(reduction, taps);
    };
    State rows[S::kDepth][kKernel];
    uint64_t y = band.begin * kStride - S::kPadding;
    source.at -= S::kPadding * work.source.row;
    source.ahead -= kKept * work.source.step;
    const auto read_row = [&](int i) INLINED {
      const bool is_inside = __builtin_expect(y++ < static_cast<uint64_t>(work.source.rows), true);
      unroll<S::kDepth>([&](int z) INLINED {
        rows[z][i] = is_inside ? reduce_row(source.at + z * band.next_slab) : padding;
        reduction.read(Prefetching<>{}, source.ahead + z * band.next_slab);
      });
      source.next_row(work.source);
    };
    unroll<kKept>(read_row);
    const float* row_scale = work.row_scales;
    for (int64_t left = band.end - band.begin; left > 0; --left, target.next_row(work.target)) {
      unroll<kStride>([&](int i) INLINED { read_row(kKept + i); });
      State window[S::kDepth * kKernel];
      unroll<S::kDepth * kKernel>([&](int i) INLINED {
        window[i] = shifted(reduction, rows[i / kKernel][i % kKernel], constant<Bits>(i * kKernel));
      });
      unroll<kKept>([&](int i) INLINED { rows[0][i] = rows[0][i + kStride]; });
      State state = merge_all<S::kDepth * kKernel>(reduction, window);
      if constexpr (!kInOrder) {
        unroll<R::kFields>([&](int f) INLINED { state[f] = reordered(state[f]); });
      }
      if constexpr (R::kDivides) state = reduction.divide(state, scale * R::scale_of(*++row_scale));
      reduction.write(Prefetching<>{}, target.ahead, {});
      reduction.write(Adjacent{}, target.at, reduction.result(state));
    }
  };
  for_each_strip(work, band, run);
}

// A storer that is given the even phase of a run, and then the odd one.
template <class V>
struct Zipping {
  V& even;
  bool is_odd;

  template <class T>
  INLINE void put(T* data, int64_t at, V v) const {
    is_odd ? store_zipped(data + at, even, v) : void(even = v);
  }
};

// Each row of windows is added to the rows of cells that it touches, and finishes the first.
template <class S, class R>
void transpose_strips(const StripWork<R>& shared_work, const Band& shared_band) {
  using Bits = typename R::Bits;
  using State = typename R::State;
  constexpr int kKernel = S::kKernel, kStride = S::kStride;
  constexpr int kFirstShift = S::shift(0), kKept = S::shift(kKernel - 1) - kFirstShift;
  static_assert(R::kOutputs == 1);
  note_variant([] {});
  const StripWork<R> work = shared_work;
  const Band band = shared_band;
  const R reduction = rebound(work.reduction, band);

  const auto run = [&](const Strips<R>& strip, Walk& source, Walk& target) INLINED {
    State sums[(kKept + 1) * kStride][kStride] = {};  // By row of inputs, then by phase.
    uint64_t window = band.begin - kFirstShift - kKept;
    source.at -= (kFirstShift + kKept) * work.source.row;
    source.ahead -= kKept * work.source.step;
    const float* row_scale = work.row_scales + 1 - kFirstShift - kKept;
    const auto add_row = [&](int) INLINED {
      typename R::Item items[kMaxFixedKernel] = {};  // By 1 + shift.
      if (__builtin_expect(window++ < static_cast<uint64_t>(work.source.rows), true)) {
        unroll<kKept + 1>([&](int i) INLINED {
          const int shift = kFirstShift + i;
          items[1 + shift] = reduction.or_padding(strip.is_real[1 + shift],
                                                  reduction.read(Adjacent{}, source.at - shift));
        });
      }
      reduction.read(Prefetching<>{}, source.ahead);
      source.next_row(work.source);
      // A sum starts with its first term, since the compiler must keep an addition to 0.
      bool has_sum[(kKept + 1) * kStride][kStride] = {};
      unroll<kKept * kStride * kStride>([&](int i) INLINED {
        const int row = i / kStride, phase = i % kStride;
        sums[row][phase] = sums[row + kStride][phase], has_sum[row][phase] = true;
      });
      const auto add = [&](State& sum, bool& has, State term)
                           INLINED { sum = has ? reduction.merge(sum, term) : term, has = true; };
      unroll<kKernel>([&](int i) INLINED {
        State phases[kStride] = {};
        bool has_phase[kStride] = {};
        unroll<kKernel>([&](int j) INLINED {
          // Only windows that do not overlap can be deep.
          const Bits tap = kKept == 0 ? splat<Bits>(band.first_tap + i * kKernel + j)
                                      : constant<Bits>(i * kKernel + j);
          State term = reduction.term(items[1 + S::shift(j)], tap);
          if constexpr (R::kDivides) term = reduction.weigh(term, strip.scale[1 + S::shift(j)]);
          add(phases[S::phase(j)], has_phase[S::phase(j)], term);
        });
        const int row = (S::shift(i) - kFirstShift) * kStride + S::phase(i);
        unroll<kStride>([&](int p) INLINED {
          if constexpr (R::kDivides)
            phases[p] = reduction.weigh(phases[p], R::scale_of(*row_scale));
          add(sums[row][p], has_sum[row][p], phases[p]);
        });
      });
      unroll<(kKept + 1) * kStride * kStride>([&](int i) INLINED {
        if (!has_sum[i / kStride][i % kStride]) sums[i / kStride][i % kStride] = reduction.empty();
      });
      ++row_scale;
    };
    unroll<kKept>(add_row);
    const int64_t end = std::min(band.end * kStride, work.target.rows);
    for (int64_t left = end - band.begin * kStride; left > 0; left -= kStride) {
      add_row(0);
      unroll<kStride>([&](int row) INLINED {
        if (row > 0 && left == 1) return;
        reduction.write(Prefetching<>{}, target.ahead, {});
        if constexpr (kStride == 1) {
          reduction.write(Adjacent{}, target.at, reduction.result(sums[row][0]));
        } else {
          typename R::V even;
          unroll<2>([&](int p) INLINED {
            reduction.write(Zipping<typename R::V>{even, p == 1}, target.at,
                            reduction.result(sums[row][p]));
          });
        }
        target.next_row(work.target);
      });
    }
  };
  for_each_strip(work, band, run);
}

template <class R>
using StripKernel = void (*)(const StripWork<R>&, const Band&);

// Null if the reduction has none for this window and direction.
template <class R, int kWindow = 0>
StripKernel<R> strip_kernel(int window, bool transposed) {
  if constexpr (kWindow < kFixedWindowCount) {
    if (window != kWindow) return strip_kernel<R, kWindow + 1>(window, transposed);
    constexpr FixedWindow w = kFixedWindows[kWindow];
    if constexpr (R::kRunsTransposed && (R::kFixedStrides & w.stride) != 0) {
      if (transposed) return transpose_strips<Square<w.kernel, w.stride, w.padding, 1>, R>;
    }
    if constexpr (R::kRunsForward && (R::kFixedStrides & w.stride) != 0) {
      return reduce_strips<Square<w.kernel, w.stride, w.padding, w.depth>, R>;
    }
  }
  return nullptr;
}

// `window` is a place in kFixedWindows.
template <class R>
void run_fixed(const R& reduction, const Problem& problem, const Traits& traits, int window) {
  const StripKernel<R> kernel = strip_kernel<R>(window, problem.transposed);
  const Bands bands(problem, traits, reduction.operands);
  const std::vector<Strips<R>> strips = list_strips<R>(problem);
  bands.share_out([&](int64_t begin, int64_t end) {
    float row_scales[Bands::kMaxRows + 2];
    const StripWork<R> work{reduction, bands.source, bands.target, strips, row_scales};
    Interval<int64_t> listed{0, 0};
    bands.for_each(begin, end, [&](const Band& band) {
      const int64_t first = problem.divisor.fixed != 0 ? 0 : band.begin;
      const int64_t last = first + band.end - band.begin;
      if (R::kDivides && (first != listed.begin || last > listed.end)) {
        listed = {first, last};
        for (int64_t y = first - 1; y <= last; ++y) {
          row_scales[y - first + 1] = divisor_share(problem, 1, y);
        }
      }
      kernel(work, band);
    });
  });
}

}  // namespace torchpool::cpu
