// The kernels that follow each output's tap.
#undef NDEBUG  // The check of the indices is not for debugging.
#include <cassert>

#include "cuda/backend.h"
#include "cuda/launch.cuh"
#include "cuda/passes.h"
#include "cuda/plan.h"
#include "cuda/problem.cuh"

namespace torchpool::cuda {
namespace {

// The input position at kernel position `tap` of a sliding window, or kNoIndex.
template <class Int>
TORCHPOOL_DEVICE Int position_of(const BasicAxis<Int>& axis, Int window, Int tap) {
  if (tap >= axis.kernel) return kNoIndex;
  const Int position = axis.start(window) + tap * axis.dilation;
  return position >= 0 && position < axis.input ? position : kNoIndex;
}

template <class Int>
struct TapDecoder {
  Problem<Int> p;
  Divider<int> kernel_height, kernel_width;

  explicit TapDecoder(const Geometry& g) : p(g, /*transposed=*/false, /*with_taps=*/false) {
    if (g.index_taps) return;
    kernel_height = Divider<int>(g.axes[1].kernel);
    kernel_width = Divider<int>(g.axes[2].kernel);
  }

  // The index of the real element that a tap names, or kNoIndex.
  TORCHPOOL_DEVICE Int index(const Place<Int>& at, int64_t tap) const {
    if (p.w.index_taps) return tap >= 0 && tap < p.d.input * p.h.input * p.w.input ? tap : kNoIndex;
    int rest = tap;
    const Int w = position_of<Int>(p.w, at.w, kernel_width.peel(rest));
    const Int h = position_of<Int>(p.h, at.h, kernel_height.peel(rest));
    const Int d = position_of<Int>(p.d, at.d, rest);
    return (d | h | w) < 0 ? kNoIndex : (d * p.h.input + h) * p.w.input + w;
  }
};

template <class Int>
TORCHPOOL_DEVICE int64_t load_tap(const void* taps, bool index_taps, Int offset) {
  return index_taps ? static_cast<const int64_t*>(taps)[offset]
                    : static_cast<const uint8_t*>(taps)[offset];
}

template <class Int>
__global__ void __launch_bounds__(kBlock) indices_kernel(Int count, const TapDecoder<Int> decoder,
                                                         const uint8_t* taps, int64_t* indices) {
  for_each_element(
      count, [&](Int i) { return taps[i]; },
      [&](Int i, uint8_t tap) { indices[i] = decoder.index(decoder.p.place(i), tap); });
}

template <class Int, class T>
__global__ void __launch_bounds__(kBlock)
    gather_kernel(Int count, const TapDecoder<Int> decoder, const T* input, const void* taps,
                  T* output) {
  const Problem<Int>& p = decoder.p;
  const auto fetch = [&](Int i) {
    const Place<Int> at = p.place(i);
    const Int index = decoder.index(at, load_tap(taps, p.w.index_taps, i));
    return index == kNoIndex ? T{0} : input[at.source + index * p.w.source_pitch];
  };
  for_each_element(count, fetch, [&](Int i, T value) { output[i] = value; });
}

template <class Int>
TORCHPOOL_DEVICE bool has_tap(const BasicAxis<Int>& axis, Int window, Int position) {
  const Window<Int> taps = axis.window(window);
  const Int distance = position - taps.first;
  return distance >= 0 && distance <= (taps.count - 1) * axis.dilation &&
         (axis.dilation == 1 || distance % axis.dilation == 0);
}

template <class Int>
__global__ void __launch_bounds__(kBlock)
    own_windows_kernel(Int count, const Problem<Int> p, const Divider<Int> height,
                       const Divider<Int> width, const int64_t* indices) {
  const auto check = [&](Int i, int64_t index) {
    if (index < 0 || index >= p.d.input * p.h.input * p.w.input) return;
    const Place<Int> at = p.place(i);
    Int d = index;
    const Int w = width.peel(d);
    const Int h = height.peel(d);
    assert(has_tap(p.d, at.d, d) && has_tap(p.h, at.h, h) && has_tap(p.w, at.w, w) &&
           "an index lies outside its own window; if this is max_unpool, pass output_size");
  };
  for_each_element(count, [&](Int i) { return indices[i]; }, check);
}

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
  for_each_element(count, fetch, [&](Int i, Int tap) {
    if (p.w.index_taps) {
      static_cast<int64_t*>(taps)[i] = tap;
    } else {
      static_cast<uint8_t*>(taps)[i] = tap;
    }
  });
}

}  // namespace

void CudaKernels::taps_to_indices(const Geometry& g, const uint8_t* taps, int64_t* indices) const {
  with_offset_type(offsets_fit(g, g.outer, limits_), [&](auto offset) {
    using Int = decltype(offset);
    launch_elementwise(indices_kernel<Int>, result_count(g, false), limits_, TapDecoder<Int>(g),
                       taps, indices);
  });
}

bool CudaKernels::lie_in_own_windows(const Geometry& g, const int64_t* indices) const {
  with_offset_type(offsets_fit(g, g.outer, limits_), [&](auto offset) {
    using Int = decltype(offset);
    launch_elementwise(own_windows_kernel<Int>, result_count(g, false), limits_,
                       Problem<Int>(g, /*transposed=*/false, /*with_taps=*/false),
                       Divider<Int>(g.axes[1].input), Divider<Int>(g.axes[2].input), indices);
  });
  return true;
}

void CudaKernels::gather_taps(const Geometry& g, DType dtype, const void* input, const void* taps,
                              void* output) const {
  with_float_type(dtype, [&](auto type) {
    with_offset_type(offsets_fit(g, g.outer, limits_), [&](auto offset) {
      using T = Unsigned<sizeof(type)>;
      using Int = decltype(offset);
      launch_elementwise(gather_kernel<Int, T>, result_count(g, false), limits_, TapDecoder<Int>(g),
                         static_cast<const T*>(input), taps, static_cast<T*>(output));
    });
  });
}

void CudaKernels::join_taps(const Geometry& g, const void* const (&by_axis)[kAxes],
                            void* taps) const {
  with_offset_type(offsets_fit(g, g.outer, limits_), [&](auto offset) {
    using Int = decltype(offset);
    const Problem<Int> p(g, /*transposed=*/false, /*with_taps=*/true);
    launch_elementwise(join_kernel<Int>, result_count(g, false), limits_, p,
                       Divider<Int>(p.result_size), by_axis[0], by_axis[1], by_axis[2], taps);
  });
}

}  // namespace torchpool::cuda
