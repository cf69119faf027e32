// A reduction over every window of a geometry, in either direction, and its tensors.
//
// Each *target* reduces some *sources*. Forward, the targets are the outputs, and the sources the
// inputs in their windows. Transposed, the targets are the inputs, and the sources the outputs
// whose windows hold them.
#pragma once

#include "core/kernels.h"
#include "cpu/runtime.h"

namespace torchpool::cpu {

constexpr int kLineBytes = 64;  // Of the caches.

// How far to prefetch ahead of a kernel that does little but read: enough to cover the latency of
// memory, and little beside L2.
constexpr int64_t kPrefetchLeadBytes = 16 << 10;

// A smaller result may still be in the cache when it is read.
constexpr int64_t kLeastStreamedBytes = 12 << 20;

constexpr int kDTypeBytes[] = {4, 8, 2, 2, 1, 1, 1, 2, 2, 4, 8};

constexpr int bytes_of(DType dtype) {
  return kDTypeBytes[static_cast<int>(dtype)];
}

// Of dense volumes of these lengths, whose pixels are `pixel` elements apart.
inline Pitches dense_pitches(int64_t d, int64_t h, int64_t w, int64_t pixel) {
  return {d * h * w * pixel, {h * w * pixel, w * pixel, pixel}};
}

struct Operand {
  Operand() = default;
  Operand(const void* data, DType dtype) : data(const_cast<void*>(data)), dtype(dtype) {}

  void* data = nullptr;
  DType dtype = DType::UInt8;
};

// Both inputs are read at a source's offset, and both outputs written at a target's.
struct Operands {
  static constexpr int kMost = 2;
  Operand inputs[kMost], outputs[kMost];

  // Forward, the second input is the mask's bytes, or null.
  const uint8_t* mask() const { return static_cast<const uint8_t*>(inputs[1].data); }

  bool has_aligned_outputs() const {
    const auto address = [this](int i) { return reinterpret_cast<uintptr_t>(outputs[i].data); };
    return (address(0) | address(1)) % kLineBytes == 0;
  }
};

inline Operands forward_operands(DType dtype, const void* input, Mask mask, Operand first,
                                 Operand second = {}) {
  return {{{input, dtype}, {mask.data, DType::Bool}}, {first, second}};
}

inline Operand taps_operand(const Geometry& g, const void* taps) {
  return {taps, g.index_taps ? DType::Int64 : DType::UInt8};
}

struct Problem {
  // In as few axes as the source and mask allow, with the divisor fixed if all windows share it.
  Problem(const Geometry& whole, bool transposed, const Source& source, Divisor divisor = {},
          Mask mask = {}, const Weights* weights = nullptr);

  Geometry geometry;
  bool transposed;
  Divisor divisor;
  Mask mask;
  const Weights* weights;        // Or null. Only for an average of floats that divides by 1.
  int64_t batches, batch_pitch;  // Of the source, as in Source.
  Pitches source_pitches;
  bool is_cropped = false;  // The source has gaps between its rows, slabs or planes.
  bool is_aligned = false;  // Every output starts on a cache line.

  int64_t sources(int a) const { return geometry.axes[a].sources(transposed); }
  int64_t targets(int a) const { return geometry.axes[a].targets(transposed); }
  int64_t source_count() const { return sources(0) * sources(1) * sources(2) * signals(); }
  int64_t target_count() const { return targets(0) * targets(1) * targets(2) * signals(); }
  int64_t planes_per_batch() const { return geometry.outer / batches; }

  // Bounds on how many sources a target has, along an axis and in all.
  int64_t longest(int a) const { return geometry.axes[a].longest(transposed); }
  double terms() const { return 1.0 * longest(0) * longest(1) * longest(2); }

  // Between the sources of one target.
  int64_t step(int a) const {
    return transposed ? geometry.axes[a].cover_step : geometry.axes[a].dilation;
  }

  bool is_planar() const { return geometry.inner == 1; }
  bool has_dense_pixels() const { return source_pitches.axis[kW] == geometry.inner; }

  // Whether some window holds only padding, or may.
  bool has_empty_windows() const;

  // Whether the result is better written past the caches.
  bool pays_to_stream(int element_bytes) const;

  // The offset of one of the source's `outer` planes, and that past its last element.
  int64_t source_plane(int64_t plane) const {
    if (batches == 1) return plane * source_pitches.plane;
    const int64_t per_batch = planes_per_batch();
    return plane / per_batch * batch_pitch + plane % per_batch * source_pitches.plane;
  }
  int64_t source_end() const;

 private:
  int64_t signals() const { return geometry.outer * geometry.inner; }
};

// Only the global engine reads a mask whose bytes are shared. For the other kernels this gives each
// element a byte of its own, a few planes at a time, and calls `run` for each such part.
void expand_mask(const Problem&, Operands, Callback<const Problem&, const Operands&> run);

// A source's part in a target: where it is, which tap of the window that is, and what it is
// multiplied by.
struct Term {
  int64_t offset, tap;
  double weight = 1;
};

enum class Taps {
  Unused,
  Recorded,  // The reduction says which tap won, so the order of its terms matters.
  Matched,   // Each source names the one tap at which it counts.
};

// All that planning knows of a reduction. reductions/reduction.h explains the fields.
struct Traits {
  int lanes, lane_bytes, fields;
  int element_bytes, declared_bytes;  // Of the first input, and of the reduction's Element.
  Taps taps = Taps::Unused;
  bool is_separable = true, is_idempotent = false, is_gradient = false;
  bool divides = false, weighs = false;
  bool has_stencil = false, has_global = false, has_short_sums = false, can_stream = false;
  int fixed_strides = 0;
  double merge_cost = 1, read_cost = 1;
  double max_terms = 1e30;

  int state_bytes() const { return lane_bytes * fields; }
};

// Taps are counted in signed lanes, and stay below this. An empty window's starts at minus this, so
// it stays negative whatever real taps are added to it.
constexpr int64_t tap_limit(int lane_bytes) {
  return int64_t{1} << (lane_bytes == 2 ? 15 : 8 * lane_bytes - 2);
}

// No float32 sum adds more terms in a row than this.
constexpr int kMaxChain = 64;

}  // namespace torchpool::cpu
