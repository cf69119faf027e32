// Keeps memory busy while a tile is worked on, by fetching for the tiles to come at an even pace.
#pragma once

#include "cpu/staged/cursor.h"
#include "cpu/staged/stencil.h"

namespace torchpool::cpu {

// The stencil fetches as much of both tensors' shares as matches its part of the time, and each
// transfer fetches the rest of its own tensor's.
struct Pace {
  double reads, writes;               // The turns that the transfers take.
  double reading, reducing, writing;  // The turns in which each stage would fetch a whole share.
};

inline Pace pace_of(const Cursor& cursor, const Stencil& stencil, int lanes, int64_t source_stride,
                    int chunk_vectors, bool has_taps) {
  // In instructions for a vector.
  const double transfer_cost = 10, term_cost = has_taps ? 4.5 : 1.5;
  const double reads = count_vectors(cursor.sources, lanes * source_stride);
  const double writes = count_vectors(cursor.targets, lanes);
  double chunks = 0, cost = 0;
  for (const Stencil::Step& step : stencil.steps) {
    const double its_chunks = ceil_div(step.length, lanes * chunk_vectors);
    chunks += its_chunks;
    cost += its_chunks * chunk_vectors * (step.terms.size() + 1) * term_cost;
  }
  const double part = cost / (cost + (reads * source_stride + writes) * transfer_cost);
  return {reads, writes, reads / (1 - part), chunks > 0 ? chunks / part : 1, writes / (1 - part)};
}

}  // namespace torchpool::cpu
