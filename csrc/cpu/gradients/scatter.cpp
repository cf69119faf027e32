// The gradient of max pooling, by adding each value at its tap's address. A task owns one shard of
// the result, goes through the windows that touch it, and skips the taps that lie elsewhere.
#include "cpu/coverage.h"
#include "cpu/gradients/gradients.h"
#include "cpu/indices/tap_decoder.h"
#include "cpu/runtime.h"
#include "cpu/simd/memory.h"
#include "cpu/simd/prefetch.h"

namespace torchpool::cpu {
namespace {

constexpr int64_t kPieceElements = 16 << 10;  // Are cleared at a time, and stay in the cache.

// Planes, D, H, W and channels are all axes here. A shard is `length` positions along the axis that
// is cut, and one along those before it, so it is one run of memory.
struct Shards {
  static constexpr int kRank = kAxes + 2;
  Axis axes[kRank];
  int cut = 0;
  int64_t slab = 1;  // The elements at one position.
  int64_t length, along, count = 1;

  Shards(const Geometry& g, int64_t most_elements)
      : axes{{g.outer, g.outer}, g.axes[0], g.axes[1], g.axes[2], {g.inner, g.inner}} {
    slab = g.input_volume() * g.inner;
    // A window is visited by each shard that it touches, so cutting an axis whose windows overlap
    // repeats work, and cutting a later one repeats much more.
    const auto must_go_on = [&] {
      const Axis& axis = axes[cut];
      const bool is_free = axis.input == 1 || axis.is_identity();
      return slab > (is_free ? 2 * kPieceElements : most_elements);
    };
    for (; must_go_on(); slab /= axes[++cut].input) count *= axes[cut].input;
    const Axis& axis = axes[cut];
    // In rough cycles: a position of this axis, and the windows that two shards both go through.
    double outputs = 1;
    for (int a = cut + 1; a < kRank; ++a) outputs *= axes[a].output;
    const double position = slab / 8.0 + 3 * outputs * axis.output / axis.input;
    const double shared = axis.is_identity() ? 0 : 3 * outputs * axis.longest(/*transposed=*/true);
    length = std::max({1.0 * kPieceElements / slab, (count < 4 ? 3 : 12) * shared / position, 1.0});
    along = std::max<int64_t>(axis.input / length, 1);
    length = std::min(ceil_div(axis.input, along), most_elements / slab);
    count *= along = ceil_div(axis.input, length);
  }
};

// Neighbouring windows often share a winner, and an addition to the same address as the last has to
// wait for it, so four parts of the list take turns.
template <class Sum, class Index>
NOINLINE void add_at(Sum* sums, Index size, const Index* offsets, const Sum* values, int64_t count,
                     Lookahead& shared_ahead) {
  constexpr int kParts = 4;
  const auto add = [&](int64_t i) INLINED {
    if (__builtin_expect(offsets[i] < size, true)) sums[offsets[i]] += values[i];
  };
  Lookahead ahead = shared_ahead;
  const int64_t part = count / kParts;
  for (int64_t i = 0; i < part; ++i) {
    unroll<kParts>([&](int p) INLINED { add(p * part + i); });
    ahead.advance<1>();
    prefetch(values, count + kParts * i);
  }
  for (int64_t i = part * kParts; i < count; ++i) add(i);
  shared_ahead = ahead;
}

// One thread's share. 16-bit floats are summed in scratch, so that they are rounded once.
template <class T, class Index>
class Scatterer {
  using Sum = Math<T>;
  using Decoder = TapDecoder<Index>;
  static constexpr int kLanes = kLanesOf<Vec<Sum>>;

 public:
  Scatterer(const Geometry& g, const Shards& shards, const Operands& operands)
      : g_(g),
        shards_(shards),
        values_(static_cast<const T*>(operands.inputs[0].data)),
        output_(static_cast<T*>(operands.outputs[0].data)),
        decoder_(g, operands.inputs[1].data) {}

  void run(int64_t shard) {
    const int cut = shards_.cut;
    const Axis* const axes = shards_.axes;
    const int64_t from = shard % shards_.along * shards_.length;
    const int64_t to = std::min(from + shards_.length, axes[cut].input);
    int64_t position = shard / shards_.along;
    origin_ = (position * axes[cut].input + from) * shards_.slab;
    bool is_one_run = true;
    for (int a = cut - 1; a >= 0; position /= axes[a--].input) {
      const int64_t x = position % axes[a].input;
      windows_[a] = axes[a].template hull<true>({x, x + 1});
      is_one_run &= windows_[a].end - windows_[a].begin <= 1;
    }
    T* const result = output_ + origin_;
    const int64_t size = (to - from) * shards_.slab;
    const Interval<int64_t> all = windows_[cut] = axes[cut].template hull<true>({from, to});
    if constexpr (kIs16BitFloat<T>) {
      sums_ = scratch_.reserve<Sum>(size + kLanes);
      if (g_.output_volume() * 32 <= g_.input_volume()) return run_sparse(result, size);
    } else {
      sums_ = result;
    }
    // A shard can outgrow the cache, so it is cleared just ahead of the windows that reach it.
    const int64_t piece = is_one_run ? ceil_div(kPieceElements, shards_.slab) : to - from;
    windows_[cut].end = all.begin, cleared_ = 0;
    for (int64_t reached = from; reached < to;) {
      reached = std::min(reached + piece, to);
      const int64_t end = (reached - from) * shards_.slab;
      std::memset(sums_ + cleared_, 0, (end - cleared_) * sizeof(Sum));
      // The result's next piece is fetched meanwhile.
      ahead_ = {
          reinterpret_cast<uintptr_t>(result + (kIs16BitFloat<T> ? cleared_ : end)),
          std::min<int64_t>(4 * sizeof(T) * g_.input_volume() / g_.output_volume(), kLineBytes)};
      cleared_ = end;
      windows_[cut] = {windows_[cut].end, reached == to
                                              ? all.end
                                              : axes[cut].template hull<true>({reached, to}).begin};
      add_values();
    }
    if constexpr (kIs16BitFloat<T>) {
      const Sum* const sums = sums_;
      for_each_vector<kLanes>(size, [=](int64_t i, int count) INLINED {
        store(result + i, load<Vec<Sum>>(sums + i), count);
      });
    }
  }

 private:
  // With few winners, only their sums are cleared and rounded.
  void run_sparse(T* result, Index size) {
    const auto for_each_winner = [&](const auto& f) {
      visit(0, 0, [&](int64_t, int64_t count, const Index* offsets) {
        std::for_each(offsets, offsets + count, [&](Index at) { at < size ? f(at) : void(); });
      });
    };
    std::memset(result, 0, size * sizeof(T));
    for_each_winner([&](Index at) { sums_[at] = 0; });
    cleared_ = size, add_values();
    for_each_winner([&](Index at) { store(result + at, splat<Vec<Sum>>(sums_[at]), 1); });
  }

  void add_values() {
    visit(0, 0, [&](int64_t at, int64_t count, const Index* offsets) {
      if constexpr (kIs16BitFloat<T>) {
        Sum widened[Decoder::kMostTaps];
        const Bounded loader{g_.outer * g_.output_volume() * g_.inner};
        const T* const values = values_;
        for (int64_t i = 0; i < count; i += kLanes) {
          store(widened + i, loader.get<Vec<Sum>>(values, at + i));
          prefetch(values, at + count + i);
        }
        add_at(sums_, cleared_, offsets, widened, count, ahead_);
      } else {
        add_at(sums_, cleared_, offsets, values_ + at, count, ahead_);
      }
    });
  }

  // Calls f(first value, count, their offsets in the shard) for `windows_`, from axis `a` on.
  void visit(int a, int64_t position, Callback<int64_t, int64_t, const Index*> f) {
    const Axis* const axes = shards_.axes;
    position *= axes[a].output;
    if (a < shards_.cut) {
      for (int64_t i = windows_[a].begin; i < windows_[a].end; ++i) visit(a + 1, position + i, f);
      return;
    }
    int64_t slab = 1;
    for (int later = a + 1; later < Shards::kRank; ++later) slab *= axes[later].output;
    const int64_t end = (position + windows_[a].end) * slab;
    Index offsets[Decoder::kMostTaps + Decoder::kSlack];
    for (int64_t at = (position + windows_[a].begin) * slab; at < end; at += Decoder::kMostTaps) {
      const int64_t count = std::min(Decoder::kMostTaps, end - at);
      decoder_.decode(at, count, origin_, offsets);
      f(at, count, offsets);
    }
  }

  const Geometry& g_;
  const Shards& shards_;
  const T* const values_;
  T* const output_;
  Decoder decoder_;
  Scratch scratch_;
  // Of the current shard.
  Interval<int64_t> windows_[Shards::kRank];
  int64_t origin_ = 0;
  Sum* sums_ = nullptr;
  Index cleared_ = 0;
  Lookahead ahead_;
};

template <class T>
void scatter_as(const Geometry& g, const Operands& operands) {
  note_variant([] {});
  const Shards shards(g, kIs16BitFloat<T> ? kMaxScratchBytes / sizeof(float) : INT64_MAX);
  const int64_t elements = shards.length * shards.slab;
  with_index_type(g, std::max(elements, g.input_volume() * g.inner), [&](auto index) {
    parallel_for(shards.count, ceil_div(kParallelElements, elements),
                 [&](int64_t begin, int64_t end) {
                   Scatterer<T, decltype(index)> scatterer(g, shards, operands);
                   for (int64_t shard = begin; shard < end; ++shard) scatterer.run(shard);
                 });
  });
}

}  // namespace

void scatter(const Geometry& g, const Operands& operands) {
  const bool overlaps = std::any_of(g.axes, g.axes + kAxes, [](const Axis& axis) {
    return axis.adaptive || (axis.output > 1 && axis.span() > axis.stride);
  });
  with_float_type(operands.inputs[0].dtype, [&](auto element) {
    // Without overlap values are only added to 0, which their bits can do unconverted.
    sizeof(element) == 2 && !overlaps ? scatter_as<uint16_t>(g, operands)
                                      : scatter_as<decltype(element)>(g, operands);
  });
}

}  // namespace torchpool::cpu
