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

template <int kCount, class K>
INLINE Sorted<Vec<K>, kCount> sorted_row(const K* keys, const int32_t* offsets) {
  if constexpr (kCount == 1) {
    Vec<K> key = load<Vec<K>>(keys + offsets[0]);
    Isa::keep_in_register(key);
    return {{key}};
  } else {
    return merged(sorted_row<kCount / 2>(keys, offsets),
                  sorted_row<kCount - kCount / 2>(keys, offsets + kCount / 2));
  }
}

template <class K, int kSide>
class Squares {
  using V = Vec<K>;
  using Row = Sorted<V, kSide>;
  static constexpr int kRanks = kSide * kSide / 2 + 1;

 public:
  explicit Squares(Stage<K>& stage)
      : stage_(stage), ranks_(stage), hull_(stage.tiling.hull_offsets()) {
    std::fill_n(shared_, kSide, splat<V>(std::numeric_limits<K>::min()));
  }

  void run() {
    const int64_t top = ranks_.top(), pitch = stage_.tiling.phase_size;
    const K* const keys = stage_.keys;
    K* const results = stage_.results;
    const int32_t* const hull = hull_.data();
    const bool is_whole = stage_.present == nullptr;
    stage_.tiling.for_each_cells(stage_.tile, kLanesOf<V>, [=](int64_t cell) INLINED {
      Row rows[kSquareRows + kSide - 1];
      const auto sort = [&](int i)
                            INLINED { rows[i] = sorted_row<kSide>(keys + cell, hull + i * kSide); };
      const auto finish = [&](int member, const Row& own) INLINED {
        store(results + member * pitch + cell,
              is_whole ? at_rank(own, top) : pick(member, cell, own));
      };
      unroll<kSide - 1>(sort);
      unroll<kSquareRows / 2>([&](int pair) INLINED {
        sort(2 * pair + kSide - 1);
        const Row* const below = rows + 2 * pair + 1;
        if constexpr (kSide == 3) {
          keep(merged(below[0], below[1]));
        } else {
          keep(merged(merged(below[0], below[1]), merged(below[2], below[3])));
        }
        finish(2 * pair, below[-1]);
        sort(2 * pair + kSide);
        finish(2 * pair + 1, below[kSide - 1]);
      });
    });
    if (stage_.taps != nullptr) find_taps(stage_);
  }

 private:
  template <class Shared>
  INLINE void keep(const Shared& shared) {
    unroll<kRanks>([&](int i) INLINED { shared_[kSide + i] = shared.at[i]; });
  }

  // Of the shared rows and a window's own, which gives some 0 to kSide of the smallest keys.
  INLINE V at_rank(const Row& own, int64_t rank) const {
    const V* const shared = shared_ + kSide + rank;
    V least = shared[0];
    unroll<kSide>([&](int i) INLINED {
      least = Isa::smaller(least, Isa::larger(own.at[i], shared[-1 - i]));
    });
    return least;
  }

  INLINE V pick(int member, int64_t cell, const Row& own) const {
    return ranks_.pick(member, cell, [&](int64_t rank) INLINED { return at_rank(own, rank); });
  }

  Stage<K>& stage_;
  const LaneRanks<K> ranks_;
  const OffsetList hull_;
  V shared_[kSide +
            kRanks];  // The lowest keys of the shared rows, after some that are lower still.
};

}  // namespace torchpool::cpu::order
