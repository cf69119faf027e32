// Runs a plan on all threads.
#pragma once

#include "cpu/coverage.h"
#include "cpu/order/one_by_one.h"
#include "cpu/order/stage.h"

namespace torchpool::cpu::order {

struct Task {
  const Problem& problem;
  const Query& query;
  const Operands& operands;
  const Plan plan;
};

// Whether a kernel has finished a tile without staging it.
template <class Kernel>
bool run_in_place(Kernel&, const Tile&) {
  return false;
}

// A Kernel is made from a Stage, and `run` gives the staged tile its results and taps.
template <class K, class Kernel>
void run_tiles(const Task& task) {
  note_variant([] {});
  const Tiling& tiling = *task.plan.tiling;
  parallel_for(tiling.tile_count(), task.plan.grain, [&](int64_t begin, int64_t end) {
    Stage<K> stage(tiling, task.query, task.operands);
    Kernel kernel(stage);
    for (int64_t i = begin; i < end; ++i) {
      const Tile tile = tiling.tile(i);
      if (volume_of(tile.count) == 0) continue;
      check_interrupt();
      if (run_in_place(kernel, tile)) continue;
      stage.load_tile(tile);
      kernel.run();
      stage.store_tile();
    }
  });
}

template <class K>
void run_one_by_one(const Task& task) {
  note_variant([] {});
  parallel_for(task.problem.target_count(), task.plan.grain, [&](int64_t begin, int64_t end) {
    OneByOne<K> kernel(task.problem, task.query, task.operands);
    for (int64_t at = begin; at < end; ++at) {
      if ((at - begin + 1) % task.plan.grain == 0) check_interrupt();
      kernel.run(at);
    }
  });
}

// The same windows, without the taps that are padding in all of them.
inline Axis cropped(const Axis& axis) {
  const int64_t last_start = axis.start(axis.output - 1);
  const int64_t first = std::clamp<int64_t>(-last_start / axis.dilation, 0, axis.kernel - 1);
  const int64_t end = std::max(axis.taps_before(axis.input + axis.pad_before), first + 1);
  return sliding_axis(axis.input, axis.output, end - first, axis.stride, axis.dilation,
                      axis.pad_before - first * axis.dilation, axis.pad_after);
}

// Calls run_tiled(key, task), with a key of the right type, for the plans that have tiles.
template <class RunTiled>
void run(Problem problem, const Query& query, const Operands& operands, const RunTiled& run_tiled) {
  if (problem.mask.is_shared()) {
    return expand_mask(problem, operands, [&](const Problem& part, const Operands& its) {
      run(part, query, its, run_tiled);
    });
  }
  // A footprint and byte taps both number the taps of the whole kernel.
  if (query.footprint.bytes == nullptr && (!query.needs_taps || problem.geometry.index_taps)) {
    for (Axis& axis : problem.geometry.axes) axis = cropped(axis);
  }
  const Task task{problem, query, operands, select(problem, query, kVectorBytes, Isa::kIsTuned)};
  with_key_type(bytes_of(query.dtype), [&](auto key) {
    task.plan.tiling ? run_tiled(key, task) : run_one_by_one<decltype(key)>(task);
  });
}

}  // namespace torchpool::cpu::order
