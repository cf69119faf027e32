// The median of a few values without a branch, by a sorting network.
#pragma once

#include <utility>

#include "core/window.h"

namespace torchpool {

// Batcher's merge exchange (Knuth, algorithm 5.2.2M). The compiler drops the comparisons that do
// not lead to the middle value.
template <int kCount>
struct SortingNetwork {
  int size = 0, low[kCount * kCount] = {}, high[kCount * kCount] = {};

  constexpr SortingNetwork() {
    int half = 1;
    while (2 * half < kCount) half *= 2;
    for (int p = half; p > 0; p /= 2) {
      for (int q = half, r = 0, distance = p; distance > 0; distance = q - p, q /= 2, r = p) {
        for (int i = 0; i + distance < kCount; ++i) {
          if ((i & p) == r) low[size] = i, high[size++] = i + distance;
        }
      }
    }
  }
};

template <int kCount>
constexpr SortingNetwork<kCount> kSortingNetwork;

template <class Order, int kLow, int kHigh, class V>
TORCHPOOL_INLINE void exchange_in_order(V* v) {
  const V smaller = Order::smaller(v[kLow], v[kHigh]);
  v[kHigh] = Order::larger(v[kLow], v[kHigh]), v[kLow] = smaller;
}

template <class Order, int kCount, class V, int... I>
TORCHPOOL_INLINE void sort_by_network(V* v, std::integer_sequence<int, I...>) {
  (exchange_in_order<Order, kSortingNetwork<kCount>.low[I], kSortingNetwork<kCount>.high[I]>(v),
   ...);
}

// Reorders `v`, by Order::smaller and Order::larger. kCount is odd. To get the lower median of
// fewer values, fill their gaps with the lowest and the highest value in turns, the lowest first.
template <class Order, int kCount, class V>
TORCHPOOL_INLINE V median_by_network(V (&v)[kCount]) {
  if constexpr (kCount == 9) {
    // With three sorted rows, only the largest first, the middle second and the smallest third
    // value can be the median.
    sort_by_network<Order, 3>(v, std::make_integer_sequence<int, 3>{});
    sort_by_network<Order, 3>(v + 3, std::make_integer_sequence<int, 3>{});
    sort_by_network<Order, 3>(v + 6, std::make_integer_sequence<int, 3>{});
    V seconds[] = {v[1], v[4], v[7]};
    V last[] = {Order::larger(Order::larger(v[0], v[3]), v[6]), median_by_network<Order>(seconds),
                Order::smaller(Order::smaller(v[2], v[5]), v[8])};
    return median_by_network<Order>(last);
  } else {
    sort_by_network<Order, kCount>(v,
                                   std::make_integer_sequence<int, kSortingNetwork<kCount>.size>{});
    return v[kCount / 2];
  }
}

}  // namespace torchpool
