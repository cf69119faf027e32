#include "cpu/problem.h"

namespace torchpool::cpu {

Problem::Problem(const Geometry& whole, bool transposed, const Source& source, Divisor stated,
                 Mask mask, const Weights* weights)
    : geometry(whole),
      transposed(transposed),
      mask(mask),
      weights(weights),
      batches(source.batches),
      batch_pitch(source.batch_pitch),
      source_pitches(source.pitches) {
  const auto dense = [&](int64_t pixel) {
    return dense_pitches(sources(0), sources(1), sources(2), pixel);
  };
  for (Axis& axis : geometry.axes) {
    // A stride means nothing to a lone element.
    if (axis.input == 1 && axis.is_whole()) axis = Axis{};
  }
  const int64_t pixel = source.pitches.plane == 0 ? whole.inner : source.pitches.axis[kW];
  // A gap anywhere else lengthens the plane. Without channels, pixels are never apart.
  is_cropped = source.pitches.plane > dense(pixel).plane || (whole.inner == 1 && pixel > 1);
  if (!is_cropped) {
    if (!mask.is_shared() && weights == nullptr)
      geometry = simplified(geometry, pixel == whole.inner);
    source_pitches = dense(pixel == whole.inner ? geometry.inner : pixel);
  }
  divisor = fixed_if_uniform(geometry, stated);
}

bool Problem::has_empty_windows() const {
  return std::any_of(geometry.axes, geometry.axes + kAxes, [](const Axis& axis) {
    return axis.dilation > axis.input || axis.window(0).count == 0 ||
           axis.window(axis.output - 1).count == 0;
  });
}

// Only whole lines can be streamed.
bool Problem::pays_to_stream(int element_bytes) const {
  return is_aligned && target_count() * element_bytes >= kLeastStreamedBytes &&
         geometry.inner * element_bytes % kLineBytes == 0;
}

int64_t Problem::source_end() const {
  int64_t end = source_plane(geometry.outer - 1) + geometry.inner;
  for (int a = 0; a < kAxes; ++a) end += (sources(a) - 1) * source_pitches.axis[a];
  return end;
}

}  // namespace torchpool::cpu
