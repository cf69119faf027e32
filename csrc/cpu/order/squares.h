// Any quantile of 3x3 and 5x5 windows, in registers. A lane takes a few windows, one below the
// other. Each row is sorted once, and two windows merge the rows that they share.
#pragma once

#include "cpu/order/lanes.h"

namespace torchpool::cpu::order {

template <class V, int kCount>
struct Sorted {
  static constexpr int kSize = kCount;
  V at[std::max(kCount, 1)];

  template <int kFirst>
  INLINE auto every_other() const {
    Sorted<V, (kCount + 1 - kFirst) / 2> half{};
    unroll<half.kSize>([&](int i) INLINED { half.at[i] = at[kFirst + 2 * i]; });
    return half;
  }
};

// Batcher's odd-even merge. The compiler drops what leads to no result.
template <class V, int kA, int kB>
INLINE Sorted<V, kA + kB> merged(const Sorted<V, kA>& a, const Sorted<V, kB>& b) {
  if constexpr (kA == 0) {
    return b;
  } else if constexpr (kB == 0) {
    return a;
  } else if constexpr (kA + kB == 2) {
    return {{Isa::smaller(a.at[0], b.at[0]), Isa::larger(a.at[0], b.at[0])}};
  } else {
    const auto even = merged(a.template every_other<0>(), b.template every_other<0>());
    const auto odd = merged(a.template every_other<1>(), b.template every_other<1>());
    Sorted<V, kA + kB> all;
    all.at[0] = even.at[0];
    all.at[kA + kB - 1] = even.kSize == odd.kSize ? odd.at[odd.kSize - 1] : even.at[even.kSize - 1];
    unroll<(kA + kB - 1) / 2>([&](int i) INLINED {
      all.at[2 * i + 1] = Isa::smaller(odd.at[i], even.at[i + 1]);
      all.at[2 * i + 2] = Isa::larger(odd.at[i], even.at[i + 1]);
    });
    return all;
  }
}

template <int kCount, class Load>
INLINE auto sorted_row(const Load& load_tap, int first = 0) {
  if constexpr (kCount == 1) {
    auto key = load_tap(first);
    Isa::keep_in_register(key);
    return Sorted<decltype(key), 1>{{key}};
  } else {
    return merged(sorted_row<kCount / 2>(load_tap, first),
                  sorted_row<kCount - kCount / 2>(load_tap, first + kCount / 2));
  }
}

// kSquareRows windows, one below the other, in each lane of V.
template <class V, int kSide>
class Column {
  using Row = Sorted<V, kSide>;
  using Limits = std::numeric_limits<LaneOf<V>>;
  static constexpr int kShared = kSide * (kSide - 1);

 public:
  INLINE Column() {
    const V highest = splat<V>(Limits::has_infinity ? Limits::infinity() : Limits::max());
    const V lowest = splat<V>(Limits::has_infinity ? -Limits::infinity() : Limits::min());
    unroll<kSide>([&](int i)
                      INLINED { shared_[i] = lowest, shared_[kSide + kShared + i] = highest; });
  }

  // Calls finish(member, at), where at(rank) gives that window's value of a rank.
  template <class Load, class Finish>
  INLINE void sort(const Load& load_tap, const Finish& finish) {
    Row rows[kSquareRows + kSide - 1];
    const auto sort_row = [&](int row) INLINED {
      rows[row] = sorted_row<kSide>([&](int column) INLINED { return load_tap(row, column); });
    };
    unroll<kSide - 1>(sort_row);
    unroll<kSquareRows / 2>([&](int pair) INLINED {
      sort_row(2 * pair + kSide - 1);
      const Row* const middle = rows + 2 * pair + 1;
      Sorted<V, kShared> shared;
      if constexpr (kSide == 3) {
        shared = merged(middle[0], middle[1]);
      } else {
        shared = merged(merged(middle[0], middle[1]), merged(middle[2], middle[3]));
      }
      unroll<kShared>([&](int i) INLINED { shared_[kSide + i] = shared.at[i]; });
      finish(2 * pair, [&](int64_t rank) INLINED { return at_rank(middle[-1], rank); });
      sort_row(2 * pair + kSide);
      finish(2 * pair + 1, [&](int64_t rank) INLINED { return at_rank(middle[kSide - 1], rank); });
    });
  }

 private:
  // The window's own row gives from 0 to kSide of the values up to that rank.
  INLINE V at_rank(const Row& own, int64_t rank) const {
    const V* const shared = shared_ + kSide + rank;
    V least = shared[0];
    unroll<kSide>([&](int i) INLINED {
      least = Isa::smaller(least, Isa::larger(own.at[i], shared[-1 - i]));
    });
    return least;
  }

  V shared_[kShared + 2 * kSide];  // In order, between values that lose to all.
};

template <class K, int kSide>
class Squares {
  using V = Vec<K>;
  static constexpr int kLanes = kLanesOf<V>;

 public:
  explicit Squares(Stage<K>& stage)
      : stage_(stage), ranks_(stage), hull_(stage.tiling.hull_offsets()) {}

  void run() {
    stage_.tiling.for_each_cells(stage_.tile, kLanes, [&](int64_t begin, int64_t end) {
      const int64_t top = ranks_.top(), pitch = stage_.tiling.phase_size;
      const K* const keys = stage_.keys;
      K* const results = stage_.results;
      const int32_t* const hull = hull_.data();
      Column<V, kSide> column;
      for (int64_t cell = begin; cell < end; cell += kLanes) {
        const bool is_whole = ranks_.template are_whole<1>(cell);
        column.sort([&](int row, int i)
                        INLINED { return load<V>(keys + cell + hull[row * kSide + i]); },
                    [&](int member, const auto& at) INLINED {
                      store(results + member * pitch + cell,
                            is_whole ? at(top) : ranks_.pick(member, cell, at));
                    });
      }
    });
    if (stage_.taps != nullptr) find_taps(stage_);
  }

  // Staging costs these windows as much as sorting, so a plain tile of an image does without.
  friend bool run_in_place(Squares& kernel, const Tile& tile) {
    if constexpr (sizeof(K) == 4) return kernel.template in_place<float>(tile, DType::Float32);
    if constexpr (sizeof(K) == 1) return kernel.template in_place<uint8_t>(tile, DType::UInt8);
    return false;
  }

 private:
  template <class T>
  bool in_place(const Tile& tile, DType dtype) const {
    const Tiling& tiling = stage_.tiling;
    const Query& query = stage_.query;
    const int64_t inner = tiling.inner, length = tile.count[kColumnAxis] * inner;
    const int64_t from_pitch = tiling.input_pitch[kRowAxis],
                  to_pitch = tiling.output_pitch[kRowAxis];
    const Axis* const axes = tiling.window.axes;
    const auto is_dense = [](const Axis& axis) { return axis.stride == 1 && axis.dilation == 1; };
    if (query.dtype != dtype || query.needs_taps || stage_.operands.mask() != nullptr ||
        !is_dense(axes[kRowAxis]) || !is_dense(axes[kColumnAxis]) || tile.channels < inner ||
        tile.count[kRowAxis] < kSquareRows || length < kLanes || tiling.has_padding(tile)) {
      return false;
    }
    const int64_t rank = query.quantile->rank(kSide * kSide);
    const Encoding<K> code = stage_.encoding;
    V odd{};
    const Point strips{tile.count[0], tile.count[1], ceil_div(tile.count[kRowAxis], kSquareRows),
                       1};
    for_each_point(strips, [&](Point first) {
      first[kRowAxis] = std::min(first[kRowAxis] * kSquareRows, tile.count[kRowAxis] - kSquareRows);
      const T* from = static_cast<const T*>(stage_.operands.inputs[0].data);
      T* to = static_cast<T*>(stage_.operands.outputs[0].data);
      for (int a = 0; a < kGridAxes; ++a) {
        from += axes[a].start(tile.first[a] + first[a]) * tiling.input_pitch[a];
        to += (tile.first[a] + first[a]) * tiling.output_pitch[a];
      }
      odd |= strip(from, from_pitch, to, to_pitch, inner, length, rank, code);
    });
    return Isa::is_zero(odd);
  }

  // Returns a mask that is not 0 if any element is odd.
  template <class T>
  static NOINLINE V strip(const T* from, int64_t from_pitch, T* to, int64_t to_pitch, int64_t inner,
                          int64_t length, int64_t rank, Encoding<K> code) {
    V odd{};
    const auto look_at = [&](int64_t x) INLINED {
      if constexpr (sizeof(K) == 1) return;
      unroll<kSquareRows + kSide - 1>(
          [&](int row) INLINED { odd |= code.is_odd(load_raw<V>(from + row * from_pitch + x)); });
    };
    Column<Vec<T>, kSide> column;
    for_each_vector<kLanes>(length, [&](int64_t x, int) INLINED {
      look_at(x);
      column.sort([&](int row, int i)
                      INLINED { return load<Vec<T>>(from + row * from_pitch + x + i * inner); },
                  [&](int member, const auto& at)
                      INLINED { store(to + member * to_pitch + x, at(rank)); });
    });
    for (int64_t x = length + (kSide - 1) * inner; x > length; x -= kLanes) look_at(x - kLanes);
    return odd;
  }

  Stage<K>& stage_;
  const LaneRanks<K> ranks_;
  const OffsetList hull_;
};

}  // namespace torchpool::cpu::order
