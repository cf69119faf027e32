#include "cuda/plan/slice.h"

#include "cuda/plan/traits.h"

namespace torchpool::cuda {

std::optional<Slice> as_slice(const Geometry& g, const Source& source) {
  const bool has_gaps = source.pitches.plane != 0;
  if (g.index_taps || (!has_gaps && source.batches == 1)) return std::nullopt;
  const double taps = terms(g, /*transposed=*/false), windows = g.output_volume();
  if (windows > 1 && (taps < 16 || taps * windows > 2.0 * g.input_volume())) return std::nullopt;

  Slice slice{{g.outer, {}, g.inner},
              {has_gaps ? source.pitches.plane : g.input_volume() * g.inner, {0, 0, g.inner}}};
  Axis* const axes = slice.geometry.axes;
  int to = kAxes;
  for (int64_t a = kW, dense = g.inner; a >= 0; dense *= g.axes[a--].input) {
    const Axis& axis = g.axes[a];
    const int64_t pitch = has_gaps ? source.pitches.axis[a] : dense;
    if (axis.input == 1 && axis.is_identity()) continue;
    // Whole axes with no gap between them become one.
    if (to < kAxes && axis.is_whole() && axes[to].is_whole() &&
        pitch == slice.pitches.axis[to] * axes[to].input) {
      axes[to] = adaptive_axis(axes[to].input * axis.input, 1);
    } else {
      axes[--to] = axis;
      slice.pitches.axis[to] = pitch;
    }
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

}  // namespace torchpool::cuda
