// Blocks that hold a fact about each window of a tile, laid out like the buffer's.
#pragma once

#include <algorithm>
#include <functional>

#include "cpu/staged/cursor.h"

namespace torchpool::cpu {

// Fills `block`, whose first element is neutral, by combining each dimension's share(d, cell).
template <class T, class Share, class Combine>
void fill_by_dims(const Grid& grid, T* block, const Share& share, const Combine& combine) {
  int64_t filled = 1;
  for (int d = grid.rank - 1; d >= 0; --d) {
    const Dim& dim = grid.dims[d];
    int64_t cells = dim.tile + (grid.direction == Direction::Forward ? 0 : dim.halo);
    // The padding that ends one row also starts the next.
    if (d > 0) cells = std::min(cells, grid.dims[d - 1].pitch / dim.pitch);
    for (int64_t cell = cells - 1; cell >= 0; --cell) {
      const T its_share = share(d, cell);
      T* const to = block + cell * dim.pitch;
      for (int64_t i = 0; i < filled; ++i) to[i] = combine(block[i], its_share);
    }
    filled += (cells - 1) * dim.pitch;
  }
}

template <class T>
void list_divisors(const Grid& grid, const Cursor& cursor, Divisor divisor, std::vector<T>& block) {
  std::fill(block.begin(), block.end(), 1);
  const auto count = [&](int d, int64_t cell) -> int64_t {
    const Axis& axis = grid.dims[d].axis;
    const int64_t window = cursor.first_window(d) + cell;
    if (window < 0 || window >= axis.output) return 1;
    return std::max<int64_t>(divisor.count(axis.window(window)), 1);
  };
  fill_by_dims(grid, block.data(), count, std::multiplies<>{});
}

// The index of each window's first tap, counted from the tile's origin.
inline void list_starts(const Grid& grid, std::vector<int32_t>& block) {
  const auto start = [&](int d, int64_t cell) {
    return grid.dims[d].axis.start(cell) * grid.dims[d].index_pitch;
  };
  fill_by_dims(grid, block.data(), start, std::plus<>{});
}

}  // namespace torchpool::cpu
