// A window's ordinals as a set of bits. The quantile moves little from one window to the next, so
// the search starts at the word where the last one ended.
#pragma once

#include "cpu/order/ordinals.h"

namespace torchpool::cpu::order {

class OrdinalSet {
  static constexpr uint32_t kBlockWords = Ordinals::kBlock / 64;

 public:
  // Where a search could be much longer than a change, each block of words is counted too. So are
  // NaNs and absent elements.
  OrdinalSet(const Ordinals& ordinals, bool is_counted, Scratch& scratch)
      : absent_(ordinals.absent), nan_end_(ordinals.nans), is_counted_(is_counted) {
    const size_t words = absent_ / 64 + 1, size = words + absent_ / Ordinals::kBlock + 1;
    words_ = scratch.reserve<uint64_t>(size), blocks_ = words_ + words;
    std::fill_n(words_, size, 0);
  }

  INLINE void change(const uint32_t* ordinals, const OffsetList& offsets, int sign) {
    const uint32_t pivot = 64 * word_;
    int below = 0;
    for (const int32_t offset : offsets) {
      const uint32_t ordinal = ordinals[offset];
      words_[ordinal / 64] ^= uint64_t{1} << ordinal % 64;
      below += ordinal < pivot;
      if (!is_counted_) continue;
      blocks_[ordinal / Ordinals::kBlock] += sign;
      nans_ += ordinal < nan_end_ ? sign : 0;
    }
    below_ += sign * below;
  }

  int64_t absent() const { return blocks_[absent_ / Ordinals::kBlock]; }
  int64_t nans() const { return nans_; }

  INLINE uint32_t at_rank(uint64_t rank) {
    while (below_ > rank) {
      if (starts_block(word_) && below_ - blocks_[word_ / kBlockWords - 1] > rank) {
        word_ -= kBlockWords, below_ -= blocks_[word_ / kBlockWords];
      } else {
        below_ -= __builtin_popcountll(words_[--word_]);
      }
    }
    while (below_ + __builtin_popcountll(words_[word_]) <= rank) {
      if (starts_block(word_) && below_ + blocks_[word_ / kBlockWords] <= rank) {
        below_ += blocks_[word_ / kBlockWords], word_ += kBlockWords;
      } else {
        below_ += __builtin_popcountll(words_[word_++]);
      }
    }
    return 64 * word_ + nth_bit(words_[word_], rank - below_);
  }

  // There must be one.
  uint32_t first_from(uint32_t ordinal) const {
    uint32_t word = ordinal / 64;
    uint64_t bits = words_[word] >> ordinal % 64 << ordinal % 64;
    for (; bits == 0; bits = words_[word]) {
      for (++word; starts_block(word) && blocks_[word / kBlockWords] == 0;) word += kBlockWords;
    }
    return 64 * word + __builtin_ctzll(bits);
  }

 private:
  bool starts_block(uint32_t word) const { return is_counted_ && word % kBlockWords == 0; }

  static INLINE int nth_bit(uint64_t bits, int n) {
    int place = 0;
    unroll<6>([&](int step) INLINED {
      const int half = 32 >> step, lower = __builtin_popcountll(bits << (64 - half));
      const int skips = -(n >= lower);
      n -= lower & skips, bits >>= half & skips, place += half & skips;
    });
    return place;
  }

  const uint32_t absent_, nan_end_;
  const bool is_counted_;
  uint64_t *words_, *blocks_;
  uint32_t word_ = 0;
  uint64_t below_ = 0;  // The members before that word.
  int64_t nans_ = 0;
};

template <class K>
class SlidingQuantile {
 public:
  explicit SlidingQuantile(Stage<K>& stage) : stage_(stage), path_(stage.tiling) {}

  void run() {
    const OffsetList& taps = stage_.tap_offsets;
    if (stage_.taps != nullptr && places_.empty()) {
      places_.resize(taps.back() + 1);
      for (size_t i = 0; i < taps.size(); ++i) places_[taps[i]] = i;
    }
    ordinals_.sort(stage_);
    const bool is_whole = stage_.present == nullptr && !stage_.has_nan;
    OrdinalSet set(ordinals_, !is_whole || ordinals_.count > 1024 * path_.fewest_changes(),
                   scratch_);
    const int64_t whole_rank = stage_.query.rank(taps.size());
    const auto change = [&](int64_t start, const OffsetList& offsets, int sign)
                            INLINED { set.change(ordinals_.at + start, offsets, sign); };
    path_.follow(stage_.tile, taps, change, [&](int64_t start, int64_t result) INLINED {
      const int64_t present = taps.size() - set.absent(), nans = set.nans();
      if (present == 0) {
        if (stage_.taps != nullptr) stage_.taps[result] = -1;
        return void(stage_.results[result] = stage_.encoding.empty());
      }
      uint32_t ordinal = set.at_rank(is_whole   ? whole_rank
                                     : nans > 0 ? nans - 1
                                                : stage_.query.rank(present));
      stage_.results[result] = stage_.keys[ordinals_.offset_of(ordinal)];
      if (stage_.taps == nullptr) return;
      if (nans == 0) ordinal = set.first_from(ordinals_.first_equal(ordinal));
      stage_.taps[result] = places_[ordinals_.offset_of(ordinal) - start];
    });
  }

 private:
  Stage<K>& stage_;
  const Path path_;
  Ordinals ordinals_;
  OffsetList places_;  // Of the taps, by their offsets.
  Scratch scratch_;
};

}  // namespace torchpool::cpu::order
