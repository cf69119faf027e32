#include "cuda/slice.h"

#include "cuda/backend.h"

namespace torchpool::cuda {

std::optional<Slice> as_global_slice(const Geometry& g, const Source& source) {
  const bool has_gaps = source.pitches.plane != 0;
  if (g.index_taps || (!has_gaps && source.batches == 1)) return std::nullopt;

  // Axes with no gap between them become one.
  Slice slice{{g.outer, {}, g.inner},
              {has_gaps ? source.pitches.plane : g.input_volume() * g.inner, {}}};
  Axis* const axes = slice.geometry.axes;
  int to = kW;
  slice.pitches.axis[kW] = g.inner;
  for (int a = kW; a >= 0; --a) {
    if (!g.axes[a].is_global()) return std::nullopt;
    if (g.axes[a].input == 1) continue;
    if (has_gaps && source.pitches.axis[a] != slice.pitches.axis[to] * axes[to].input) {
      if (axes[to].input > 1) --to;
      slice.pitches.axis[to] = source.pitches.axis[a];
    }
    axes[to] = adaptive_axis(axes[to].input * g.axes[a].input, 1);
  }
  if (source.batches == 1) return slice;

  // The volumes of one batch item take the first axis, which is then not pooled.
  if (const int64_t volumes = g.outer / source.batches; volumes > 1) {
    if (to == 0) return std::nullopt;
    axes[0] = adaptive_axis(volumes, volumes);
    slice.pitches.axis[0] = slice.pitches.plane;
  }
  slice.geometry.outer = source.batches;
  slice.pitches.plane = source.batch_pitch;
  return slice;
}

bool CudaKernels::reads(const Geometry& g, const Source& source, bool is_input) const {
  return is_input && as_global_slice(g, source).has_value();
}

}  // namespace torchpool::cuda
