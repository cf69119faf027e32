// Reduces sliding windows a tile at a time: stage the sources, run the stencil, write the targets.
// Each element is converted once, and the arithmetic between sees no edges, rows or layout.
#pragma once

#include "cpu/parallel.h"
#include "cpu/staged/pace.h"
#include "cpu/staged/steps.h"
#include "cpu/staged/transfer.h"
#include "cpu/staged/window_blocks.h"

namespace torchpool::cpu {

// One thread's share.
template <class R>
class StagedWorker {
  using Element = typename R::Element;
  using Lane = typename R::Lane;
  using V = typename R::V;
  using Bits = typename R::Bits;
  using Tap = LaneOf<Bits>;
  static constexpr int kLanes = R::kLanes;

 public:
  StagedWorker(const R& reduction, const Operands& operands, const Grid& grid,
               const Stencil& stencil)
      : reduction_(reduction),
        padding_(R::lanes_of(R::empty())),
        operands_(operands),
        grid_(grid),
        stencil_(stencil),
        cursor_(grid),
        buffer_(stencil.size),
        source_stride_(operands.transposed ? 1 : grid.lane_dim().axis.stride),
        has_empty_windows_(
            R::kKeepsTaps &&
            std::any_of(operands.geometry.axes, operands.geometry.axes + kAxes, may_be_empty)) {
    fill(buffer_.values(), stencil.size, padding_);
    if constexpr (R::kKeepsTaps || R::kReadsTaps) fill(buffer_.taps(), stencil.size, Bits{});
    if constexpr (R::kDivides) {
      divisor_mask_ = operands.divisor.fixed != 0 ? 0 : -1;
      divisors_.assign(operands.divisor.fixed != 0 ? kLanes : stencil.block,
                       operands.divisor.fixed);
    }
    if (R::kKeepsTaps && operands.geometry.index_taps) {
      starts_.resize(stencil.block + kMaxLanes);
      list_starts(grid, starts_);
    }
  }

  void run(int64_t begin, int64_t end) {
    for (int64_t tile = begin; tile < end; ++tile) {
      if (cursor_.seek(tile)) {
        if (tile > begin) fill(buffer_.values(), stencil_.sources_size, padding_);
        if (divisor_mask_ != 0) list_divisors(grid_, cursor_, operands_.divisor, divisors_);
        if (std::exchange(has_marks_, false)) fill(buffer_.taps(), stencil_.sources_size, Bits{});
        pace_ = pace_of(cursor_, stencil_, kLanes, source_stride_, kChunkVectors<R>,
                        R::kKeepsTaps || R::kReadsTaps);
      }

      const bool is_plain = read_sources() && !has_empty_windows_;
      if (R::kKeepsTaps && !is_plain && !std::exchange(has_marks_, true)) mark_padding();
      ahead_.source.step = fetching(input(), cursor_.source_share, pace_.reducing).step;
      ahead_.target = fetching(output(), cursor_.target_share, pace_.reducing);
      run_stencil(reduction_, stencil_, is_plain, buffer_, ahead_);
      ahead_.target.step = fetching(output(), cursor_.target_share, pace_.writing).step;
      write_targets();
    }
  }

 private:
  static bool may_be_empty(const Axis& axis) {
    return axis.dilation > axis.input || axis.window(0).count == 0 ||
           axis.window(axis.output - 1).count == 0;
  }

  template <class T, class Vector>
  static void fill(T* to, int64_t count, Vector v) {
    for (int64_t i = 0; i < count; i += kLanes) store(to + i, v);
  }

  const Element* input() const { return static_cast<const Element*>(operands_.source.data); }
  Element* output() const { return static_cast<Element*>(operands_.output); }

  // Returns whether all keys were plain.
  bool read_sources() {
    auto read = &StagedWorker::read_sheet<1>;
    if constexpr (!R::kReadsTaps) {
      if (source_stride_ > 1) read = &StagedWorker::read_sheet<0>;
      if (source_stride_ == 2) read = &StagedWorker::read_sheet<2>;
      if constexpr (R::kIsCommon) {
        if (source_stride_ == 3) read = &StagedWorker::read_sheet<3>;
        if (source_stride_ == 4) read = &StagedWorker::read_sheet<4>;
      }
    }
    const auto for_each_part = [&](const auto* data, const auto& f) {
      for (const Sheet& sheet : cursor_.sources) {
        within_bounds(sheet, data, cursor_.origin.source, grid_.source_end,
                      loaded_length(sheet.run, source_stride_, kLanes), f);
      }
    };
    bool is_plain = true;
    ahead_.source = fetching(input(), cursor_.source_share, pace_.reading);
    for_each_part(input(), [&](const auto&... part) { is_plain &= (this->*read)(part...); });
    if constexpr (R::kReadsTaps) {
      const auto* const bytes = static_cast<const uint8_t*>(operands_.source_taps);
      Lookahead ahead = fetching(bytes, cursor_.source_share, pace_.reads);
      for_each_part(bytes, [&, taps = buffer_.taps()](const auto&... part) {
        stage_in<1, Bits>(part..., 1, 0, ahead,
                          [taps](int64_t at, Bits tap, auto) { store(taps + at, tap); });
      });
    }
    return is_plain;
  }

  template <int kStride>
  bool read_sheet(const Sheet& sheet, const Element* data, int64_t origin) {
    note_variant([] {});
    // Copies, which no store can alias.
    const R reduction = reduction_;
    Lane* const values = buffer_.values();
    const Lane* const divisors = divisors_.data();
    const int64_t divisor_mask = divisor_mask_;
    const bool divides = kStride == 1 && operands_.transposed;
    V seen{};
    const auto put = [&](int64_t at, V v, auto is_real) TORCHPOOL_INLINE_LAMBDA {
      v = reduction.encode(v);
      if constexpr (R::kHasSpecialKeys) seen = reduction.witness(seen, v);
      if constexpr (R::kDivides) {
        if (divides) v /= load<V>(divisors + (at & divisor_mask));
      }
      if constexpr (std::is_same_v<decltype(is_real), Bits>) v = R::or_padding(is_real, v);
      store(values + at, v);
    };
    stage_in<kStride, V>(sheet, data, origin, source_stride_, stencil_.block, ahead_.source, put);
    if constexpr (R::kHasSpecialKeys) return R::were_plain(seen);
    return true;
  }

  void mark_padding() const {
    Tap* const taps = buffer_.taps();
    fill(taps, stencil_.sources_size, splat<Bits>(kEmptyTap<Tap>));
    for (const Sheet& sheet : cursor_.sources) {
      for_each_run(sheet, 0, [&](int64_t, int64_t at) {
        for (int64_t p = 0; p < source_stride_; ++p) {
          std::fill_n(taps + (sheet.phase + p) * stencil_.block + at,
                      ceil_div(sheet.run - p, source_stride_), 0);
        }
      });
    }
  }

  __attribute__((noinline)) void write_targets() const {
    const int64_t origin = cursor_.origin.target;
    const R reduction = reduction_;
    Element* const output = this->output();
    auto* const bytes = static_cast<uint8_t*>(operands_.output_taps);
    const Lane* const divisors = divisors_.data();
    const int64_t divisor_mask = divisor_mask_;
    Lookahead ahead = ahead_.target,
              bytes_ahead = fetching(bytes, cursor_.target_share, pace_.writes);
    for (const Sheet& sheet : cursor_.targets) {
      const Lane* const values = buffer_.values() + stencil_.results[sheet.phase];
      const auto write = [&](const auto& value_at, const auto&... also) TORCHPOOL_INLINE_LAMBDA {
        stage_out<kLanes>(sheet, origin,
                          [&](int64_t to, int64_t run, int64_t x, int count)
                              TORCHPOOL_INLINE_LAMBDA {
                                ahead.advance<1>();
                                store(output + to, reduction.decode(value_at(run, x)), count);
                                (also(to, run + x, count), ...);
                              });
      };
      const auto value = [&](int64_t run, int64_t x)
                             TORCHPOOL_INLINE_LAMBDA { return load<V>(values + run + x); };
      if constexpr (R::kKeepsTaps) {
        const Tap* const taps = buffer_.taps() + stencil_.results[0];
        if (operands_.geometry.index_taps) {
          write(value);
          write_indices(sheet, taps);
          continue;
        }
        write(value, [&](int64_t to, int64_t at, int count) TORCHPOOL_INLINE_LAMBDA {
          const auto tap = as_signed(load<Bits>(taps + at));
          bytes_ahead.advance<1>();
          // The low byte of -1 is kNoTap.
          store(bytes + to, (Bits)larger(tap, splat<decltype(tap)>(-1)), count);
        });
      } else if (R::kDivides && !operands_.transposed) {
        write([&](int64_t run, int64_t x) TORCHPOOL_INLINE_LAMBDA {
          return value(run, x) / load<V>(divisors + ((run + x) & divisor_mask));
        });
      } else if (R::kIsSum && grid_.lane_dim().axis.stride == 2) {
        const Lane* const odd = buffer_.values() + stencil_.results[sheet.phase + 1];
        write([&](int64_t run, int64_t x) TORCHPOOL_INLINE_LAMBDA {
          const int64_t cell = run + (x >> 1);
          return x & 1 ? load_zipped<V>(odd + cell, values + cell + 1)
                       : load_zipped<V>(values + cell, odd + cell);
        });
      } else {
        write(value);
      }
    }
  }

  void write_indices(const Sheet& sheet, const Tap* taps) const {
    using Indices = Vec<int32_t>;
    note_variant([] {});
    auto* const indices = static_cast<int64_t*>(operands_.output_taps);
    const auto* const signed_taps = reinterpret_cast<const std::make_signed_t<Tap>*>(taps);
    const int32_t* const starts = starts_.data();
    const int32_t first = cursor_.origin.index;
    stage_out<kLanesOf<Indices>>(
        sheet, cursor_.origin.target,
        [&](int64_t to, int64_t run, int64_t x, int count) TORCHPOOL_INLINE_LAMBDA {
          const auto tap = load<Indices>(signed_taps + run + x);
          prefetch_ahead_of(indices + to);
          store(indices + to, (tap + load<Indices>(starts + run + x) + first) | (tap < 0), count);
        });
  }

  const R reduction_;
  const V padding_;
  const Operands& operands_;
  const Grid& grid_;
  const Stencil& stencil_;
  Cursor cursor_;
  Scratch<R> buffer_;
  const int64_t source_stride_;  // Along the lanes.
  const bool has_empty_windows_;
  bool has_marks_ = false;  // The sources' taps tell padding from real elements.
  Pace pace_;
  Lookaheads ahead_;
  // If all windows have one divisor, the mask is 0 and one vector stands for the block.
  std::vector<Lane> divisors_;
  int64_t divisor_mask_ = 0;
  std::vector<int32_t> starts_;
};

// Returns false, having done nothing, if these windows are not for staging.
template <class R>
bool reduce_staged(const R& reduction, const Operands& operands) {
  using Merging = Stencil::Merging;
  const Geometry& g = operands.geometry;

  if (!suits_a_stencil(operands, R::kIsSeparable)) return false;
  if (g.index_taps && !index_taps_fit(g, -kEmptyTap<LaneOf<typename R::Bits>>)) return false;
  const std::optional<Grid> grid =
      make_grid(operands, operands.transposed ? Direction::Transposed : Direction::Forward,
                R::kLanes, sizeof(typename R::State) / R::kLanes);
  if (!grid) return false;
  const Stencil stencil(*grid, kChunkVectors<R> * R::kLanes,
                        !R::kIsSeparable ? Merging::AtOnce
                        : R::kIsSum      ? Merging::Disjoint
                                         : Merging::Overlapping);
  parallel_for(grid->tiles, grid->grain, [&](int64_t begin, int64_t end) {
    StagedWorker<R>(reduction, operands, *grid, stencil).run(begin, end);
  });
  return true;
}

}  // namespace torchpool::cpu
