// Selection networks for a group of neighbouring windows, as tables. The windows sort the taps that
// they all share once. Each half of the group then merges in what it alone shares, and drops what
// can no longer have a wanted rank, and so on down to single windows (Adams 2021, Sugy 2025).
#pragma once

#include <memory>
#include <vector>

#include "cpu/order/grid.h"

namespace torchpool::cpu::order {

// A program on numbered slots.
struct Network {
  struct Load {
    uint16_t slot, point;  // Of the group's hull, in row-major order.
  };
  struct Exchange {
    uint16_t a, b, smaller, larger;
  };
  // Finishes one member of the group, with its next loads and exchanges.
  struct Step {
    int member, loads, exchanges;
    std::vector<uint16_t> ranked;  // The slots that then hold the wanted ranks.
  };

  std::vector<Load> loads;
  std::vector<Exchange> exchanges;
  std::vector<Step> steps;
  int slots = 0;
};

// Slots and points are numbered in 16 bits.
constexpr int64_t kMostNetworkPoints = 4096;

// Ranks count from 0. The last few networks are kept.
std::shared_ptr<const Network> network_for(const GridWindow&, const Point& group,
                                           Interval<int64_t> ranks);

}  // namespace torchpool::cpu::order
