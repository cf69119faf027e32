// Runs an order statistic on tiles where that pays, and otherwise directly. A statistic has
//  - `of_sorted(window)`: the key that it picks from a SortedWindow, which holds no NaN;
//  - `of_unsorted(window, order, empty)`: the same from a DirectWindow, or `empty`;
//  - `passes(taps)`: about how often that reads the window. 1 says that it picks the largest key;
//  - `kHasTaps`: whether the winning taps may be asked for.
#pragma once

#include "cuda/kernels/direct_kernel.cuh"
#include "cuda/kernels/ranked_kernel.cuh"

namespace torchpool::cuda {

template <class Statistic>
void order_statistic(const Statistic& statistic, const OrderOperands& operands, const Geometry& g,
                     Footprint footprint) {
  const int size = operands.order.size();
  const double passes = statistic.passes(terms(g, /*transposed=*/false));
  const std::optional<RankedTile> tile =
      offsets_fit(g, 1, limits()) ? plan_ranked_tile(g, footprint, size, passes, limits())
                                  : std::nullopt;
  with_bits_type(size, [&](auto bits) {
    using Bits = decltype(bits);
    if (!tile) return launch_direct<Bits>(statistic, operands, g, footprint);
    for_each_part(operands, g, [&](const OrderJob<int>& job, const Geometry& part) {
      launch_ranked<Bits>(statistic, job, part, *tile);
    });
  });
}

}  // namespace torchpool::cuda
