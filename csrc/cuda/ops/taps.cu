// The kernels that follow each output's tap.
#undef NDEBUG  // The check of the indices is not for debugging.
#include <cassert>

#include "cuda/kernels/launch.cuh"
#include "cuda/kernels/problem.cuh"

namespace torchpool {
using namespace cuda;
namespace {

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

}  // namespace

void Kernels::taps_to_indices(const Geometry& g, const uint8_t* taps, int64_t* indices) const {
  with_offset_type(g, [&](auto offset) {
    using Int = decltype(offset);
    launch_elementwise(indices_kernel<Int>, result_count(g, false), TapDecoder<Int>(g), taps,
                       indices);
  });
}

bool Kernels::lie_in_own_windows(const Geometry& g, const int64_t* indices) const {
  with_offset_type(g, [&](auto offset) {
    using Int = decltype(offset);
    launch_elementwise(own_windows_kernel<Int>, result_count(g, false),
                       Problem<Int>(g, /*transposed=*/false, /*with_taps=*/false),
                       Divider<Int>(g.axes[1].input), Divider<Int>(g.axes[2].input), indices);
  });
  return true;
}

void Kernels::gather_taps(const Geometry& g, DType dtype, const void* input, const void* taps,
                          void* output) const {
  with_float_type(dtype, [&](auto type) {
    with_offset_type(g, [&](auto offset) {
      using T = Unsigned<sizeof(type)>;
      using Int = decltype(offset);
      launch_elementwise(gather_kernel<Int, T>, result_count(g, false), TapDecoder<Int>(g),
                         static_cast<const T*>(input), taps, static_cast<T*>(output));
    });
  });
}

}  // namespace torchpool
