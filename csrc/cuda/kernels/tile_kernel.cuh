// The kernel that loads a tile into shared memory and reduces it there, one axis at a time.
#pragma once

#include <numeric>

#include "cuda/kernels/partial.cuh"
#include "cuda/kernels/tile.cuh"
#include "cuda/plan/plan.h"

namespace torchpool::cuda {

// The sources of one target along an axis, relative to the tile.
struct WindowEntry {
  uint16_t first, count;
  int note;  // The first one's tap if taps matter, or else the axis's share of the divisor.
};
static_assert(sizeof(WindowEntry) == kTableEntryBytes);

// One axis's pass over a tile.
struct AxisPass : TilePass {
  Dimension<int> axis;
  Grid<3> items;  // outer x windows or strips x inner. Offsets lead to position 0 of the sources.
  int from_size, to_size;
  int step, tap_step;  // From one source of a window to the next.
  int bias;            // Where the stride-1 window of target 0 starts.

  AxisPass() = default;
  AxisPass(const TilePass& pass, const Axis& whole, const Dimension<int>& dimension,
           bool transposed)
      : TilePass(pass),
        axis(dimension),
        items({outer, ceil_div(targets, strip), inner}, {sources * inner, 0, 1}),
        from_size(outer * sources * inner),
        to_size(outer * targets * inner),
        // A longer step is never taken, and might overflow.
        step(std::min(transposed ? axis.cover_step : axis.dilation, sources)),
        tap_step(axis.tap_pitch * (axis.index_taps ? step : 1)),
        bias(first_source(whole, transposed).bias) {}

  TORCHPOOL_DEVICE SharedArray<WindowEntry> windows() const {
    return SharedArray<WindowEntry>(table);
  }

  template <class Op>
  TORCHPOOL_DEVICE void fill_tables(const Op& op, int first_source, int first_target) const {
#pragma unroll 1
    for (int i = threadIdx.x; i < targets; i += kBlock) {
      const Range<int> range = axis.range<Op::kTransposed>(first_target + i);
      const int tap = range.tap - (axis.index_taps ? first_source * axis.tap_pitch : 0);
      windows().set(
          i, {static_cast<uint16_t>(range.first - first_source), static_cast<uint16_t>(range.count),
              Op::kWritesTaps || Op::kWeighsTaps ? tap : op.count(range)});
    }
    if constexpr (Op::kTransposed && !Op::kWeighsTaps) {
#pragma unroll 1
      for (int i = threadIdx.x; i < sources; i += kBlock) {
        SharedArray<typename Op::Weight>(weights).set(i, op.weight(axis, first_source + i));
      }
    }
  }
};

// Windows an even stride apart would queue for the same banks of shared memory, so each line of the
// sources is stored in a different order. Adjacent channels stay together.
class Swizzle {
 public:
  Swizzle() = default;

  Swizzle(int64_t stride, int channels, int per_line) {
    const int together = std::gcd(channels, per_line);
    mask_ = std::gcd(stride * channels, per_line) - together;
    while (together << shift_ < per_line) ++shift_;
  }

  TORCHPOOL_DEVICE int operator()(int point) const { return point ^ (point >> shift_ & mask_); }

 private:
  int shift_ = 0, mask_ = 0;
};

struct AxisPasses {
  AxisPass axes[kAxes];
  Swizzle swizzle;
};

// Runs one axis's pass. W's reads the source's elements, and later ones the states before them.
template <class Op, Access kAccess, int kLanes, int kAxis, bool kIsLast>
class PassReducer {
  using State = Partial<Op, int, kLanes>;
  using Weight = typename Op::Weight;

 public:
  TORCHPOOL_DEVICE PassReducer(const Op& op, const Tiles<kAccess, kLanes>& tiles,
                               const AxisPasses& passes)
      : op_(op),
        tiles_(tiles),
        passes_(passes),
        pass_(passes.axes[kAxis]),
        origin_(tile_origin()) {}

  TORCHPOOL_DEVICE void run() const {
    if (pass_.strip == 1) return reduce_items<1>();
    if constexpr (kAxis == kW || !Op::kTraits.has_one_axis()) {
      constexpr int kLongStrip = long_strip(Op::kTraits, kAxis, sizeof(State));
      if constexpr (kLongStrip > kShortStrip) {
        if (pass_.strip == kLongStrip) return reduce_items<kLongStrip>();
      }
      reduce_items<kShortStrip>();
    }
  }

 private:
  template <int kStrip>
  TORCHPOOL_DEVICE void reduce_items() const {
#pragma unroll 1
    for (int item = threadIdx.x; item < pass_.items.size(); item += kBlock) {
      if constexpr (Op::kWeighsTaps) {
        kStrip == 1 ? weigh_window(item) : weigh_strip<kStrip>(item);
      } else if constexpr (kStrip == 1) {
        reduce_window(item);
      } else {
        reduce_strip<kStrip>(item);
      }
    }
  }

  TORCHPOOL_DEVICE State term(int line, int position, int tap, Swizzle swizzle = {}) const {
    typename State::Label label{tap};
    if constexpr (Op::kTransposed && !Op::kWeighsTaps)
      label.weight = SharedArray<Weight>(pass_.weights)[position];
    const int point = line + position * pass_.inner;
    if constexpr (kAxis == kW) {
      return State::of(
          op_, SharedArray<Pack<typename Op::Source, kLanes>>(kOriginBytes)[swizzle(point)], label);
    } else {
      return SharedArray<State>(pass_.from, pass_.from_size)[point].lifted(label);
    }
  }

  // Hands on the state of the target that lies `ahead` of a point.
  TORCHPOOL_DEVICE void emit(int point, int ahead, const State& state) const {
    if constexpr (kIsLast) {
      tiles_.store(origin_, point, kAxis, ahead, [&](const auto& target) {
        BoxFacts<int> box{{1, 1, 1}};
#pragma unroll
        for (int a = kAxis; a < kAxes; ++a) {
          if (op_.needs_counts() && passes_.axes[a].runs)
            box.counts[a] = passes_.axes[a].windows()[target.position[a]].note;
          box.tap_origin +=
              origin_.sources[a] * passes_.axes[a].axis.tap_pitch * pass_.axis.index_taps;
        }
        op_.store(target.where, state.states, box);
      });
    } else {
      SharedArray<State>(pass_.to, pass_.to_size).set(point + ahead * pass_.inner, state);
    }
  }

  TORCHPOOL_DEVICE void reduce_window(int item) const {
    const WindowEntry window = pass_.windows()[pass_.items.coordinate(item, 1)];
    const int line = pass_.items.offset(item);
    const Swizzle swizzle = Op::kTransposed ? Swizzle() : passes_.swizzle;
    State total;
    if constexpr (Op::kTransposed) total = State::identity();
    if (!Op::kTransposed || window.count > 0)
      total = term(line, window.first, window.note, swizzle);
#pragma unroll 1
    for (int j = 1; j < window.count; ++j) {
      total = total.then(op_, term(line, window.first + j * pass_.step,
                                   window.note + j * pass_.tap_step, swizzle));
    }
    emit(item, 0, total);
  }

  template <int kLength>
  TORCHPOOL_DEVICE void reduce_strip(int item) const {
    const int line = pass_.items.offset(item), target = pass_.items.coordinate(item, 1) * kLength;
    const int start = target + origin_.targets[kAxis] - origin_.sources[kAxis] + pass_.bias,
              end = start + pass_.axis.kernel;
    // Byte taps count from the strip's start at first, and from each window's when it is stored.
    const int tap_start = pass_.axis.index_taps ? 0 : start;
    const auto inside = [&](int position) {
      return term(line, position, (position - tap_start) * pass_.tap_step);
    };
    const auto anywhere = [&](int position) {
      const int nearest = max(min(position, pass_.sources - 1), 0);
      if constexpr (Op::kIsIdempotent) {
        return inside(nearest);
      } else {
        return position == nearest ? inside(position) : State::identity();
      }
    };

    // heads[r] is window r, as far as the first window goes.
    State heads[kLength];
    heads[kLength - 1] = anywhere(start + kLength - 1);
    const int stop = min(end, pass_.sources);
#pragma unroll 1
    for (int position = max(start + kLength, 0); position < stop;) {
      const int chain_stop = min(position + kMaxChain, stop);
      State chain = inside(position);
#pragma unroll(kLength > kShortStrip ? 4 : 1)
      for (++position; position < chain_stop; ++position) chain = chain.then(op_, inside(position));
      heads[kLength - 1] = heads[kLength - 1].then(op_, chain);
    }
#pragma unroll
    for (int r = kLength - 2; r >= 0; --r) heads[r] = anywhere(start + r).then(op_, heads[r + 1]);

    const int first = first_point(item, target);
    emit(first, 0, heads[0]);
    State tail;
#pragma unroll
    for (int r = 1; r < kLength; ++r) {
      if (target + r >= pass_.targets) return;
      tail = r == 1 ? anywhere(end) : tail.then(op_, anywhere(end + r - 1));
      const int shift = pass_.axis.index_taps ? 0 : -r * pass_.tap_step;
      emit(first, r, heads[r].then(op_, tail).lifted({shift}));
    }
  }

  TORCHPOOL_DEVICE void add_weighted(State& total, const State& source, Weight weight) const {
    if (weight != 0) total = total.then(op_, source.lifted({0, weight}));
  }

  TORCHPOOL_DEVICE void weigh_window(int item) const {
    const WindowEntry window = pass_.windows()[pass_.items.coordinate(item, 1)];
    const int line = pass_.items.offset(item);
    const Swizzle swizzle = Op::kTransposed ? Swizzle() : passes_.swizzle;
    const int tap_step = Op::kTransposed ? -pass_.axis.cover_tap_step : 1;
    State total = State::identity();
#pragma unroll 1
    for (int j = 0; j < window.count; ++j) {
      add_weighted(total, term(line, window.first + j * pass_.step, 0, swizzle),
                   op_.tap_weight(pass_.axis, window.note + j * tap_step));
    }
    emit(item, 0, total);
  }

  // Weighted windows share no sums, but a source is read once for the whole strip.
  template <int kLength>
  TORCHPOOL_DEVICE void weigh_strip(int item) const {
    const int line = pass_.items.offset(item), target = pass_.items.coordinate(item, 1) * kLength;
    const int start = target + origin_.targets[kAxis] - origin_.sources[kAxis] + pass_.bias;
    const int kernel = pass_.axis.kernel;
    State totals[kLength] = {};
    Weight weights[kLength] = {};  // Of the source at hand, in each window.
#pragma unroll 1
    for (int j = 0; j < kernel + kLength - 1; ++j) {
#pragma unroll
      for (int r = kLength - 1; r > 0; --r) weights[r] = weights[r - 1];
      weights[0] =
          j < kernel ? op_.tap_weight(pass_.axis, Op::kTransposed ? kernel - 1 - j : j) : 0;
      if (start + j < 0 || start + j >= pass_.sources) continue;
      const State source = term(line, start + j, 0);
#pragma unroll
      for (int r = 0; r < kLength; ++r) add_weighted(totals[r], source, weights[r]);
    }
    const int first = first_point(item, target);
#pragma unroll
    for (int r = 0; r < kLength; ++r) {
      if (target + r < pass_.targets) emit(first, r, totals[r]);
    }
  }

  // Of the targets of a strip.
  TORCHPOOL_DEVICE int first_point(int item, int target) const {
    return (pass_.items.coordinate(item, 0) * pass_.targets + target) * pass_.inner +
           pass_.items.coordinate(item, 2);
  }

  const Op& op_;
  const Tiles<kAccess, kLanes>& tiles_;
  const AxisPasses& passes_;
  const AxisPass& pass_;
  const Origin origin_;
};

// Runs the passes from this axis on.
template <int kAxis, class Op, Access kAccess, int kLanes>
TORCHPOOL_DEVICE void run_passes(const Op& op, const Tiles<kAccess, kLanes>& tiles,
                                 const AxisPasses& passes) {
  if constexpr (kAxis > (Op::kTraits.has_one_axis() ? 1 : 0)) {
    if (!passes.axes[kAxis].is_last) {
      if (passes.axes[kAxis].runs) {
        PassReducer<Op, kAccess, kLanes, kAxis, false>(op, tiles, passes).run();
        __syncthreads();
      }
      return run_passes<kAxis - 1>(op, tiles, passes);
    }
  }
  PassReducer<Op, kAccess, kLanes, kAxis, true>(op, tiles, passes).run();
}

// Before sm_80 the maximum of a 16-bit pair is emulated, and would spill under a register limit.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 800
constexpr bool kEmulatesPairs = true;
#else
constexpr bool kEmulatesPairs = false;
#endif

template <class Op>
constexpr int kResidentTiles = (kEmulatesPairs && Op::kLanesPerState > 1) ? 1 : 3;

template <class Op, Access kAccess, int kLanes>
__global__ void __launch_bounds__(kBlock, kResidentTiles<Op>)
    tile_kernel(const Op op, const Tiles<kAccess, kLanes> tiles, const AxisPasses passes) {
  tiles.find_origin();
  __syncthreads();

  const Origin origin = tile_origin();
  const SharedArray<Pack<typename Op::Source, kLanes>> loaded(kOriginBytes);
  const Swizzle swizzle = Op::kTransposed ? Swizzle() : passes.swizzle;
  tiles.template for_each_source<kLanes == 1 ? 8 : 4>(
      kBlock, [&](int point) { return tiles.source(origin, point).load(op.source); },
      [&](int point, const auto& pack) { loaded.set(swizzle(point), pack); });
#pragma unroll
  for (int a = 0; a < kAxes; ++a) {
    if (passes.axes[a].runs) passes.axes[a].fill_tables(op, origin.sources[a], origin.targets[a]);
  }
  __syncthreads();

  run_passes<kW>(op, tiles, passes);
}

template <Access kAccess, class Op>
void launch_tiles(const Op& op, const Plan& plan) {
  constexpr int kLanes = Op::kTraits.lanes(kAccess);
  if constexpr (Op::kTraits.packs_in_pairs && Op::kLanesPerState == 1 && kLanes > 1) {
    launch_tiles<kAccess>(PairMaximum(op), plan);
  } else {
    static_assert(sizeof(Partial<Op, int, kLanes>) ==
                  Op::kTraits.state_size * kLanes / Op::kLanesPerState);
    const Geometry& g = plan.geometry;
    const PassLayout layout = pass_layout(g, Op::kTraits, plan.tile);
    const Problem<int> p(g, Op::kTransposed, Op::kWritesTaps, {}, Op::kWeighsTaps);
    const Axis& w = g.axes[kW];
    AxisPasses passes{{},
                      Swizzle(w.adaptive ? w.input / w.output : w.stride, layout.passes[kW].inner,
                              kCacheLine / sizeof(Pack<typename Op::Source, kLanes>))};
    for (int a = 0; a < kAxes; ++a) {
      passes.axes[a] = {layout.passes[a], g.axes[a], p.axis(a), Op::kTransposed};
    }
    launch(tile_kernel<Op, kAccess, kLanes>, tile_count(g, Op::kTraits, plan.tile), kBlock,
           layout.bytes, op, Tiles<kAccess, kLanes>(g, plan.tile, Op::kTransposed), passes);
  }
}

}  // namespace torchpool::cuda
