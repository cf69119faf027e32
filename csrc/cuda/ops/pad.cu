// The padding modes as a gather, and their transpose as a sum over each element's copies.
#include "core/padding.h"
#include "cuda/kernels/divider.cuh"
#include "cuda/kernels/launch.cuh"

namespace torchpool {
using namespace cuda;
namespace {

template <class Int>
struct Pixel {
  Int volume, d, h, w, channel;
};

template <class Int>
struct Padding {
  PaddedAxis<Int> axes[kAxes];
  Interval<Int> unrepeated[kAxes];
  Divider<Int> channels, lengths[kAxes];  // Of the result.

  Padding(const PadGeometry& g, bool transposed) : channels(g.inner) {
    for (int a = 0; a < kAxes; ++a) {
      const auto& [input, before, after, mode] = g.axes[a];
      axes[a] = {static_cast<Int>(input), static_cast<Int>(before), static_cast<Int>(after), mode};
      unrepeated[a] = axes[a].unrepeated();
      lengths[a] = Divider<Int>(transposed ? input : g.axes[a].padded());
    }
  }

  // Of the result at this offset.
  TORCHPOOL_DEVICE Pixel<Int> pixel(Int offset) const {
    const Int channel = channels.peel(offset);
    const Int w = lengths[2].peel(offset);
    const Int h = lengths[1].peel(offset);
    const Int d = lengths[0].peel(offset);
    return {offset, d, h, w, channel};
  }
};

template <class Int, class T>
__global__ void __launch_bounds__(kBlock)
    pad_kernel(Int count, const Padding<Int> p, const T* input, T* output) {
  const auto fetch = [&](Int i) {
    const Pixel<Int> at = p.pixel(i);
    const Int d = p.axes[0].source(at.d), h = p.axes[1].source(at.h), w = p.axes[2].source(at.w);
    if (d == kNoIndex || h == kNoIndex || w == kNoIndex) return T{};
    const Int row = (at.volume * p.axes[0].input + d) * p.axes[1].input + h;
    return input[(row * p.axes[2].input + w) * p.channels.divisor() + at.channel];
  };
  for_each_element(count, fetch, [&](Int i, T value) { output[i] = value; });
}

template <class Int, class T>
__global__ void __launch_bounds__(kBlock, 2)
    pad_transpose_kernel(Int count, const Padding<Int> p, const T* values, T* output) {
  const Int volume = p.axes[0].padded() * p.axes[1].padded() * p.axes[2].padded();
  const auto value = [&](const Pixel<Int>& at, Int pixel) {
    return values[(at.volume * volume + pixel) * p.channels.divisor() + at.channel];
  };
  struct Fetched {
    T own;
    bool has_copies;
  };
  const auto fetch = [&](Int i) {
    const Pixel<Int> at = p.pixel(i);
    const Int row = (p.axes[0].before + at.d) * p.axes[1].padded() + p.axes[1].before + at.h;
    return Fetched{value(at, row * p.axes[2].padded() + p.axes[2].before + at.w),
                   !(p.unrepeated[0].holds(at.d) && p.unrepeated[1].holds(at.h) &&
                     p.unrepeated[2].holds(at.w))};
  };
  for_each_element(count, fetch, [&](Int i, Fetched fetched) {
    if (fetched.has_copies) {
      const Pixel<Int> at = p.pixel(i);
      double sum = 0;  // An edge can have millions of copies.
      for_each_copy(p.axes, at.d, at.h, at.w, [&](Int pixel) { sum += widen(value(at, pixel)); });
      fetched.own = narrow<T>(static_cast<Math<T>>(sum));
    }
    output[i] = fetched.own;
  });
}

}  // namespace

void Kernels::pad(const PadGeometry& geometry, int element_size, const void* input,
                  void* output) const {
  // Adjacent channels move as one wider element.
  PadGeometry g = geometry;
  const auto addresses = reinterpret_cast<uintptr_t>(input) | reinterpret_cast<uintptr_t>(output);
  while (element_size < 8 && g.inner % 2 == 0 && addresses % (2 * element_size) == 0) {
    element_size *= 2, g.inner /= 2;
  }
  const int64_t count = g.outer * g.padded_volume() * g.inner;
  with_offset_type(count <= limits().max_offset, [&](auto offset) {
    with_bits_type(element_size, [&](auto type) {
      using T = decltype(type);
      using Int = decltype(offset);
      launch_elementwise(pad_kernel<Int, T>, count, Padding<Int>(g, /*transposed=*/false),
                         static_cast<const T*>(input), static_cast<T*>(output));
    });
  });
}

void Kernels::pad_transpose(const PadGeometry& g, DType dtype, const void* values,
                            void* output) const {
  with_offset_type(g.outer * g.padded_volume() * g.inner <= limits().max_offset, [&](auto offset) {
    with_float_type(dtype, [&](auto type) {
      using T = decltype(type);
      using Int = decltype(offset);
      launch_elementwise(pad_transpose_kernel<Int, T>, g.outer * g.input_volume() * g.inner,
                         Padding<Int>(g, /*transposed=*/true), static_cast<const T*>(values),
                         static_cast<T*>(output));
    });
  });
}

}  // namespace torchpool
