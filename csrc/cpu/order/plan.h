// What is asked of each window, and the ways to get it.
#pragma once

#include <optional>

#include "cpu/order/tiling.h"
#include "cpu/problem.h"

namespace torchpool::cpu::order {

struct Query {
  std::optional<Quantile> quantile;  // Or else the mode.
  Footprint footprint;
  DType dtype;
  bool needs_taps = false;

  // High quantiles are taken from the top, so that no rank is in the upper half.
  bool descends() const { return quantile && quantile->q > 0.5; }
  int64_t rank(int64_t count) const {
    return descends() ? count - 1 - quantile->rank(count) : quantile->rank(count);
  }
};

// In the form that `taps` has, if it is wanted.
inline void put_tap(Operand taps, int64_t at, int64_t position, int64_t index) {
  if (taps.data == nullptr) return;
  if (taps.dtype == DType::Int64) static_cast<int64_t*>(taps.data)[at] = index;
  if (taps.dtype == DType::UInt8) static_cast<uint8_t*>(taps.data)[at] = position;
}

enum class Method {
  OneByOne,    // one_by_one.h, without tiles.
  Squares,     // squares.h
  Networks,    // run_network.h
  Chords,      // chords.h
  Pairs,       // pairs.h
  Histograms,  // histograms.h
  Ordinals,    // ordinals.h
};

struct Plan {
  Method method = Method::OneByOne;
  std::optional<Tiling> tiling = {};
  int64_t grain = 1;  // The fewest tiles, or else results, that are worth a thread.
};

// Of networks and chords, which take this many vectors at a time.
constexpr int kBlockVectors = 4;
constexpr int kSquareRows = 4;  // The group of Method::Squares.
constexpr int kMostPairTaps = 127;

constexpr int kMostShortCount = 32767;  // Larger windows need histograms of int32.

// The plan whose estimated time is the least. All give the same result.
Plan select(const Problem&, const Query&, int vector_bytes, bool has_squares);

}  // namespace torchpool::cpu::order
