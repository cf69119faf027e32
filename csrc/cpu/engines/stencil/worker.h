// Reduces sliding windows a tile at a time: stage the sources, run the program, write the targets.
// Each element is converted once, and the arithmetic between sees no edges, rows or layout.
#pragma once

#include "cpu/engines/stencil/steps.h"
#include "cpu/engines/stencil/transfer.h"

namespace torchpool::cpu {

// One thread's share.
template <class R>
class StencilWorker {
  using Lane = typename R::Lane;
  using V = typename R::V;
  using Bits = typename R::Bits;
  using Item = typename R::Item;
  using Count = typename R::Count;
  static constexpr int kLanes = R::kLanes;

 public:
  StencilWorker(const R& reduction, const Problem& problem, const Grid& grid,
                const Program& program)
      : reduction_(reduction), problem_(problem), grid_(grid), program_(program), cursor_(grid) {
    const int64_t pitch = (ceil_div(program.size, kLanes) + 2) * kLanes;
    buffer_ = {scratch_.reserve<Lane>(R::kFields * pitch), pitch};
    pad(program.size, reduction.or_padding(Bits{}, {}));
    if constexpr (R::kDivides) {
      const int64_t fixed = problem.divisor.fixed;
      count_mask_ = fixed != 0 ? 0 : -1;
      counts_.assign(fixed != 0 ? kLanes : program.block, fixed != 0 ? fixed : 1);
    }
    if (R::kTaps == Taps::Recorded && problem.geometry.index_taps) {
      starts_.resize(program.block + kLanes);
      cursor_.tabulate(starts_.data(), /*adds=*/true, [&](int d, int64_t cell) {
        return grid.dims[d].axis.start(cell) * grid.dims[d].index_pitch;
      });
    }
  }

  void run(int64_t begin, int64_t end) {
    const bool has_empty_windows = R::kHasSpecialValues && problem_.has_empty_windows();
    bool is_marked = false;
    for (int64_t tile = begin; tile < end; ++tile) {
      if (cursor_.seek(tile)) {
        if (tile > begin) pad(program_.sources_size, reduction_.or_padding(Bits{}, {}));
        is_marked = false;
        if (count_mask_ != 0) list_counts();
        turns_ = count_turns(cursor_, program_, kLanes, R::kFields);
      }
      const bool is_plain = read_sources() && !has_empty_windows;
      if constexpr (R::kLoadedFields < R::kFields) {
        if (!is_plain && !std::exchange(is_marked, true)) mark_padding();
      }
      ahead_.source.step = fetching(inputs()[0], cursor_.upcoming_sources, turns_.reducing).step;
      ahead_.target = fetching(outputs()[0], cursor_.upcoming_targets, turns_.reducing);
      run_program(reduction_, program_, is_plain, buffer_, ahead_);
      ahead_.target.step = fetching(outputs()[0], cursor_.upcoming_targets, turns_.writing).step;
      starts_.empty() ? write_targets<false>() : write_targets<R::kTaps == Taps::Recorded>();
    }
  }

 private:
  const Operand* inputs() const { return reduction_.operands.inputs; }
  const Operand* outputs() const { return reduction_.operands.outputs; }

  // Fetches part of a tensor in `turns` even steps.
  static Lookahead fetching(Operand operand, Cursor::Upcoming part, double turns) {
    const int size = bytes_of(operand.dtype);
    return {reinterpret_cast<uintptr_t>(operand.data) + part.first * size,
            static_cast<int64_t>(part.size * size / std::max(turns, 1.0) + 0.99)};
  }

  void pad(int64_t size, Item padding) const {
    const ItemArray<R> buffer = buffer_;
    for (int64_t i = 0; i < size; i += kLanes) buffer.put(i, padding);
  }

  // Sets the fields that `read` leaves 0 to those of an empty window, except at real sources.
  void mark_padding() const {
    const Item empty = reduction_.empty();
    for (int f = R::kLoadedFields; f < R::kFields; ++f) {
      Lane* const field = buffer_.data + f * buffer_.pitch;
      for (int64_t i = 0; i < program_.sources_size; i += kLanes) store(field + i, empty[f]);
      cursor_.for_each_real_run([&](int64_t phase, int64_t at, int64_t count) {
        std::memset(field + phase * program_.block + at, 0, count * sizeof(Lane));
      });
    }
  }

  void list_counts() {
    std::fill(counts_.begin(), counts_.end(), 1);
    cursor_.tabulate(counts_.data(), /*adds=*/false, [&](int d, int64_t cell) -> int64_t {
      const Axis& axis = grid_.dims[d].axis;
      const int64_t window = cursor_.first_window(d) + cell;
      if (window < 0 || window >= axis.output) return 1;
      return std::max<int64_t>(problem_.divisor.count(axis.window(window)), 1);
    });
  }

  // Returns whether all values were plain.
  bool read_sources() {
    auto read = &StencilWorker::read_runs<1>;
    if constexpr (R::kRunsForward) {
      const int64_t stride = cursor_.source_stride();
      if (stride == 2) read = &StencilWorker::read_runs<2>;
      if (stride == 3) read = &StencilWorker::read_runs<3>;
      if (stride == 4) read = &StencilWorker::read_runs<4>;
      if (stride > kMaxShuffledStride) read = &StencilWorker::read_runs<0>;
    }
    ahead_.source = fetching(inputs()[0], cursor_.upcoming_sources, turns_.reading);
    second_ahead_ = fetching(inputs()[1], cursor_.upcoming_sources, turns_.reads);
    bool is_plain = true;
    cursor_.for_each_source(kLanes, [&](const Runs& runs, bool is_clear) {
      is_plain &= is_clear ? (this->*read)(runs) : read_runs<0>(runs);
    });
    return is_plain;
  }

  // A kStride of 0 takes any, and stays within the tensor.
  template <int kStride>
  NOINLINE bool read_runs(const Runs& runs) {
    note_variant([] {});
    // Copies, which no store can alias.
    const R reduction = reduction_;
    const ItemArray<R> buffer = buffer_;
    const Count* const counts = counts_.data();
    const int64_t count_mask = count_mask_;
    const bool divides = kStride <= 1 && problem_.transposed;
    V seen{};
    const auto put = [&](int64_t at, Item item, const Bits* is_real) INLINED {
      seen = reduction.screen(seen, item);
      if constexpr (R::kDivides && R::kRunsTransposed) {
        if (divides) item = reduction.divide(item, R::load_scale(counts + (at & count_mask)));
      }
      if (is_real != nullptr) item = reduction.or_padding(*is_real, item);
      buffer.template put<R::kLoadedFields>(at, item);
    };
    const int64_t origin = cursor_.origin.source;
    if constexpr (kStride == 0) {
      stage_in_bounded(reduction, runs, origin, program_.block,
                       {grid_.source_end, cursor_.source_stride()}, put);
    } else {
      Lookahead ahead = ahead_.source, second_ahead = second_ahead_;
      stage_in<kStride>(reduction, runs, origin, program_.block, put, [&]() INLINED {
        ahead.advance<ceil_div(kStride * kLanes * sizeof(typename R::Element), kLineBytes)>();
        if (R::kInputs > 1) second_ahead.advance<1>();
      });
      ahead_.source = ahead, second_ahead_ = second_ahead;
    }
    return reduction.is_plain(seen);
  }

  template <bool kIndexTaps>
  NOINLINE void write_targets() const {
    note_variant([] {});
    const R reduction = with_tap_type(reduction_, kIndexTaps);
    const Count* const counts = counts_.data();
    const int64_t count_mask = count_mask_;
    const auto* const starts = starts_.data();
    const Bits first_index = splat<Bits>(cursor_.origin.index);
    Lookahead ahead = ahead_.target,
              second_ahead = fetching(outputs()[1], cursor_.upcoming_targets, turns_.writes);
    const auto block_of = [&](int64_t phase) {
      return ItemArray<R>{buffer_.data + program_.results[phase], buffer_.pitch};
    };
    for (const Runs& runs : cursor_.targets) {
      const ItemArray<R> results = block_of(runs.phase);
      const auto write = [&](const auto& result_at) INLINED {
        const auto move = [&](int64_t to, int64_t run, int64_t x, auto storer) INLINED {
          ahead.advance<1>();
          if (R::kOutputs > 1) second_ahead.advance<1>();
          reduction.write(storer, to, result_at(run, x));
        };
        stage_out<kLanes>(runs, cursor_.origin.target, move);
      };
      if constexpr (R::kRunsTransposed) {
        if (problem_.transposed && grid_.lane_dim().axis.stride == 2) {
          const ItemArray<R> odd = block_of(runs.phase + 1);
          write([&](int64_t run, int64_t x) INLINED {
            const int64_t cell = run + (x >> 1);
            Item a = x & 1 ? odd.get(cell) : results.get(cell);
            const Item b = x & 1 ? results.get(cell + 1) : odd.get(cell);
            unroll<R::kFields>([&](int f) INLINED { a[f] = shuffle<Zip<V, 0>>(a[f], b[f]); });
            return a;
          });
          continue;
        }
      }
      const bool divides = !R::kRunsTransposed || !problem_.transposed;
      write([&](int64_t run, int64_t x) INLINED {
        Item item = results.get(run + x);
        if constexpr (R::kDivides) {
          if (divides)
            item = reduction.divide(item, R::load_scale(counts + ((run + x) & count_mask)));
        }
        if constexpr (kIndexTaps)
          item = reduction.term(item, load<Bits>(starts + run + x) + first_index);
        return item;
      });
    }
  }

  const R reduction_;
  const Problem& problem_;
  const Grid& grid_;
  const Program& program_;
  Cursor cursor_;
  Scratch scratch_;
  ItemArray<R> buffer_;
  Turns turns_{};
  Lookaheads ahead_;
  Lookahead second_ahead_;
  // If all windows have one count, the mask is 0 and one vector stands for the block.
  std::vector<Count> counts_;
  int64_t count_mask_ = 0;
  // For index taps: the index of each window's first tap, counted from the tile's origin.
  std::vector<Unsigned<sizeof(Lane)>> starts_;
};

template <class R>
void run_stencil(const R& reduction, const Problem& problem, const Grid& grid,
                 const Program& program) {
  parallel_for(grid.tiles, grid.grain, [&](int64_t begin, int64_t end) {
    StencilWorker<R>(reduction, problem, grid, program).run(begin, end);
  });
}

}  // namespace torchpool::cpu
