#include "cuda/kernels/masked.cuh"
#include "cuda/plan/passes.h"

namespace torchpool {
using namespace cuda;
namespace {

// Retraces the passes from the last: each one's tap says where to look in the one before.
template <class Int>
__global__ void __launch_bounds__(kBlock)
    join_kernel(Int count, const Problem<Int> p, const Divider<Int> volumes, const void* d_taps,
                const void* h_taps, const void* w_taps, void* taps) {
  const auto fetch = [&](Int i) {
    const Place<Int> at = p.place(i);
    Int slab = i;  // Counts what lies outside the next axis, in the input's positions.
    Int within = volumes.peel(slab), joined = 0;
    const auto follow = [&](const Dimension<Int>& axis, const void* axis_taps, Int window) {
      Int position = window, tap = 0;
      if (axis_taps != nullptr) {
        const bool is_index = pass_has_index_taps(axis.adaptive, axis.kernel);
        tap = load_tap(axis_taps, is_index, slab * axis.output * axis.result_pitch + within);
        position = is_index ? tap : position_of<Int>(axis, window, tap);
      }
      if (position == kNoIndex) return false;
      joined += (axis.index_taps ? position : tap) * axis.tap_pitch;
      slab = slab * axis.input + position;
      within -= window * axis.result_pitch;
      return true;
    };
    const bool real =
        follow(p.d, d_taps, at.d) && follow(p.h, h_taps, at.h) && follow(p.w, w_taps, at.w);
    return real ? joined : Int{kNoIndex};
  };
  for_each_element(count, fetch, [&](Int i, Int tap) { store_tap(taps, p.w.index_taps, i, tap); });
}

// An axis that had no pass has no taps.
void join_taps(const Geometry& g, const Workspace (&by_axis)[kAxes], void* taps) {
  with_offset_type(g, [&](auto offset) {
    using Int = decltype(offset);
    const Problem<Int> p(g, /*transposed=*/false, /*with_taps=*/true);
    launch_elementwise(join_kernel<Int>, result_count(g, false), p, Divider<Int>(p.result_size),
                       by_axis[0].get(), by_axis[1].get(), by_axis[2].get(), taps);
  });
}

}  // namespace

bool Kernels::reads(const Geometry& g, const Source& source, bool is_input) const {
  return is_input && as_slice(g, source).has_value();
}

void Kernels::max_pool(const Geometry& geometry, DType dtype, Extremum extremum, Source input,
                       Mask mask, void* output, void* taps) const {
  const Geometry g = simplified(geometry);
  with_order(dtype, extremum, [&](auto type, auto flip) {
    using T = decltype(type);
    if (mask.data != nullptr) {
      return reduce(Maximum<T, true>(input.data, output, taps, g.index_taps, flip), geometry, mask);
    }
    const auto run = [&](const auto& part, const void* from, void* to, void* to_taps,
                         bool index_taps) {
      if (to_taps == nullptr) {
        reduce(Maximum<T, false>(from, to, nullptr, false, flip), part);
      } else {
        reduce(Maximum<T, true>(from, to, to_taps, index_taps, flip), part);
      }
    };
    if (const std::optional<Slice> slice = as_slice(geometry, input)) {
      return run(*slice, input.data, output, taps, false);
    }
    // Joining the taps of passes reads and writes each about twice.
    std::vector<Pass> passes =
        taps == nullptr ? separate(g, Maximum<T, false>::kTraits, sizeof(T), limits())
                        : separate(g, Maximum<T, true>::kTraits, sizeof(T) + 4, limits());
    if (passes.empty()) return run(g, input.data, output, taps, g.index_taps);

    // Going from W to D keeps the row-major order of ties.
    Workspace from, pass_taps[kAxes];
    for (Pass& pass : passes) {
      const int64_t count = result_count(pass.geometry, /*transposed=*/false);
      if (taps != nullptr) {
        const Axis& axis = g.axes[pass.axis];
        pass.geometry.index_taps = pass_has_index_taps(axis.adaptive, axis.kernel);
        pass_taps[pass.axis] = allocate(count * (pass.geometry.index_taps ? sizeof(int64_t) : 1));
      }
      const Workspace to = &pass == &passes.back() ? nullptr : allocate(count * sizeof(T));
      run(pass.geometry, from ? from.get() : input.data, to ? to.get() : output,
          pass_taps[pass.axis].get(), pass.geometry.index_taps);
      from = to;
    }
    if (taps != nullptr) join_taps(g, pass_taps, taps);
  });
}

}  // namespace torchpool
