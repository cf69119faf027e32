// One reduction over every window of a geometry, in either direction.
#pragma once

#include <algorithm>

#include "kernels.h"

namespace torchpool::cpu {

struct Operands {
  Operands(const Geometry& whole, bool transposed, Source sources, void* output)
      : geometry(simplified(whole, sources.pixel_pitch == whole.inner)),
        transposed(transposed),
        source(sources),
        output(output) {
    if (source.pixel_pitch == whole.inner) source.pixel_pitch = geometry.inner;
  }

  Geometry geometry;
  bool transposed;
  Source source;
  void* output;
  const void* source_taps = nullptr;
  void* output_taps = nullptr;
  Divisor divisor;  // Of an average. Fixed, if all windows have the same.

  bool is_planar() const { return geometry.inner == 1; }

  // A bound on how many sources a target has.
  double terms() const {
    double terms = 1;
    for (const Axis& axis : geometry.axes) terms *= axis.longest(transposed);
    return terms;
  }

  bool is_global() const {
    return std::all_of(geometry.axes, geometry.axes + kAxes,
                       [](const Axis& axis) { return axis.is_global(); });
  }

  // Where one of the source tensor's `outer` planes starts.
  int64_t source_plane(int64_t plane) const {
    const int64_t pitch = source_pixels() * source.pixel_pitch;
    if (source.batches == 1) return plane * pitch;
    const int64_t per_batch = geometry.outer / source.batches;
    return plane / per_batch * source.batch_pitch + plane % per_batch * pitch;
  }

  int64_t source_end() const {
    return source_plane(geometry.outer - 1) + (source_pixels() - 1) * source.pixel_pitch +
           geometry.inner;
  }

 private:
  int64_t source_pixels() const {
    return transposed ? geometry.output_volume() : geometry.input_volume();
  }
};

}  // namespace torchpool::cpu
