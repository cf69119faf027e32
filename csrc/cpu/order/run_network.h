// Quantiles by the tables of network.h, for several vectors of groups at a time.
#pragma once

#include "cpu/order/lanes.h"
#include "cpu/order/network.h"

namespace torchpool::cpu::order {

template <class K>
class Networks {
  using V = Vec<K>;
  using Slot = V[kBlockVectors];
  static constexpr int kLanes = kLanesOf<V>;

 public:
  explicit Networks(Stage<K>& stage)
      : stage_(stage), ranks_(stage), hull_(stage.tiling.hull_offsets()) {}

  void run() {
    constexpr int kWidth = kBlockVectors * kLanes;
    stage_.tiling.for_each_cells(stage_.tile, kWidth, [&](int64_t begin, int64_t end) {
      for (int64_t cell = begin; cell < end; cell += kWidth) run_block(cell);
    });
    if (stage_.taps != nullptr) find_taps(stage_);
  }

 private:
  // Where elements are absent, every lower rank may be wanted too.
  const Network& network(bool is_whole) {
    std::shared_ptr<const Network>& network = networks_[is_whole];
    if (network == nullptr) {
      const Interval<int64_t> ranks{is_whole ? ranks_.top() : 0, ranks_.top() + 1};
      network = network_for(stage_.tiling.window, stage_.tiling.group, ranks);
    }
    return *network;
  }

  NOINLINE void run_block(int64_t cell) {
    const bool is_whole = ranks_.template are_whole<kBlockVectors>(cell);
    const Network& program = network(is_whole);
    Slot* const slots = slots_.reserve<Slot>(program.slots);
    const K* const keys = stage_.keys + cell;
    const int32_t* const hull = hull_.data();
    const Network::Load* loads = program.loads.data();
    const Network::Exchange* exchanges = program.exchanges.data();
    for (const Network::Step& step : program.steps) {
      for (const auto* const end = loads + step.loads; loads < end; ++loads) {
        const K* const from = keys + hull[loads->point];
        V* const to = slots[loads->slot];
        unroll<kBlockVectors>([&](int i) INLINED { to[i] = load<V>(from + i * kLanes); });
      }
      for (const auto* const end = exchanges + step.exchanges; exchanges < end; ++exchanges) {
        const Network::Exchange e = *exchanges;
        Slot a, b;
        unroll<kBlockVectors>([&](int i) INLINED {
          a[i] = slots[e.a][i], b[i] = slots[e.b][i];
          Isa::keep_in_register(a[i]), Isa::keep_in_register(b[i]);
        });
        unroll<kBlockVectors>([&](int i)
                                  INLINED { slots[e.smaller][i] = Isa::smaller(a[i], b[i]); });
        unroll<kBlockVectors>([&](int i) INLINED { slots[e.larger][i] = Isa::larger(a[i], b[i]); });
      }
      K* const results = stage_.results + step.member * stage_.tiling.phase_size + cell;
      for (int i = 0; i < kBlockVectors; ++i) {
        const auto at = [&](int64_t rank) INLINED { return slots[step.ranked[rank]][i]; };
        store(results + i * kLanes,
              is_whole ? at(0) : ranks_.pick(step.member, cell + i * kLanes, at));
      }
    }
  }

  Stage<K>& stage_;
  const LaneRanks<K> ranks_;
  const OffsetList hull_;
  std::shared_ptr<const Network> networks_[2];
  Scratch slots_;
};

}  // namespace torchpool::cpu::order
