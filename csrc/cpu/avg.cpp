// Average pooling and its transpose.
#include "cpu/cpu_kernels.h"
#include "cpu/reduce.h"

namespace torchpool::cpu {
namespace {

bool has_one_divisor(const Geometry& g, Divisor divisor) {
  return divisor.fixed != 0 || std::all_of(g.axes, g.axes + kAxes, [&](const Axis& axis) {
           // Only padding and overhang shorten a window, so the two ends speak for all.
           return !axis.adaptive && divisor.count(axis.window(0)) == axis.kernel &&
                  divisor.count(axis.window(axis.output - 1)) == axis.kernel;
         });
}

// The transpose of a planar global average. It needs none of the tables, which are as long as a
// plane.
template <class T>
void fill_planes(int64_t planes, int64_t length, Math<T> divisor, Source values, T* output) {
  using V = Vec<Unsigned<sizeof(T)>>;
  note_variant(Variant::FilledPlanes);
  const int64_t per_batch = planes / values.batches;
  parallel_for(planes * length, kParallelElements, [&](int64_t begin, int64_t end) {
    int64_t plane = begin / length, batch = plane / per_batch;
    for (int64_t at = begin; at < end; ++plane) {
      if (plane == (batch + 1) * per_batch) ++batch;
      const T* const sources = static_cast<const T*>(values.data) + batch * values.batch_pitch;
      const T share = static_cast<Math<T>>(sources[plane - batch * per_batch]) / divisor;
      const V shares = splat<V>(load_raw<LaneOf<V>>(&share));
      auto* const run = reinterpret_cast<LaneOf<V>*>(output + at);
      const int64_t size = std::min(end, (plane + 1) * length) - at;
      for_each_vector<kLanesOf<V>>(0, size, [&](int64_t x, int count) TORCHPOOL_INLINE_LAMBDA {
        prefetch_ahead_of(run + x);
        store(run + x, shares, count);
      });
      at += size;
    }
  });
}

}  // namespace

void CpuKernels::avg_pool(const Geometry& g, DType dtype, Divisor divisor, Source input,
                          void* output) const {
  if (!is_floating(dtype)) return avg_pool_integers(g, dtype, divisor, input, output);
  with_float_type(dtype, [&](auto element) {
    reduce(Sum<decltype(element)>{}, {g}, {input, output, nullptr, nullptr, &divisor});
  });
}

void CpuKernels::avg_pool_transpose(const Geometry& g, DType dtype, Divisor divisor, Source values,
                                    void* output) const {
  const bool one_divisor = has_one_divisor(g, divisor);
  const bool is_global =
      std::all_of(g.axes, g.axes + kAxes, [](const Axis& axis) { return axis.is_global(); });
  with_float_type(dtype, [&](auto element) {
    using T = decltype(element);
    if (is_global && g.inner == 1) {
      fill_planes(g.outer, g.input_volume(), divisor.fixed != 0 ? divisor.fixed : g.input_volume(),
                  values, static_cast<T*>(output));
    } else {
      reduce(Sum<T>{}, {g, /*transposed=*/true, /*divides_sources=*/!one_divisor},
             {values, output, nullptr, nullptr, &divisor});
    }
  });
}

}  // namespace torchpool::cpu
