// The gradient of max pooling at a cost that is independent of the window: each value is added at
// its tap's address. A task owns a band of the result, and skips the taps that lie outside it.
#include <memory>

#include "cpu/cpu_kernels.h"
#include "cpu/parallel.h"
#include "cpu/tap_decoder.h"

namespace torchpool::cpu {
namespace {

// The result's tasks: groups of planes, cut into bands along the first axis in use, and into blocks
// of channels. Like every plan this follows from the geometry alone, and with it the order of sums.
struct Bands {
  int axis = 0;
  int64_t slab = 1;  // Input positions in one step along the axis.
  int64_t length, channels, planes;

  explicit Bands(const Geometry& g) {
    constexpr int64_t kElements = 32 << 10, kMinChannels = 64;
    while (axis < kAxes - 1 && g.axes[axis].input == 1) ++axis;
    for (int a = axis + 1; a < kAxes; ++a) slab *= g.axes[a].input;
    const Axis& cut = g.axes[axis];
    // Overlapping windows are visited by each band that they touch, so bands dwarf the overlap.
    const int64_t overlap = cut.adaptive || cut.output == 1 ? 0 : cut.span() - cut.stride;
    length = std::min(std::max({kElements / (slab * g.inner), 8 * overlap, int64_t{1}}), cut.input);
    length = ceil_div(cut.input, cut.input / length);
    const int64_t fitting = 2 * kElements / (length * slab) / kMinChannels * kMinChannels;
    channels = std::min(std::max(fitting, kMinChannels), g.inner);
    const bool is_whole = length == cut.input && channels == g.inner;
    planes = is_whole ? std::clamp<int64_t>(kElements / 8 / elements_per_plane(), 1, g.outer) : 1;
  }

  int64_t elements_per_plane() const { return length * slab * channels; }

  // The outputs whose windows may touch positions [begin, end) of the axis.
  OutputBox outputs(const Geometry& g, int64_t begin, int64_t end) const {
    OutputBox box{{}, {g.axes[0].output, g.axes[1].output, g.axes[2].output}};
    const Axis& cut = g.axes[axis];
    if (cut.adaptive) {
      box.begin[axis] = cut.cover(begin).first;
      box.end[axis] = cut.cover(end - 1).first + cut.cover(end - 1).count;
    } else {
      const int64_t lowest_start = std::max<int64_t>(begin + cut.pad_before - cut.span() + 1, 0);
      box.end[axis] = std::min(cut.output, (end - 1 + cut.pad_before) / cut.stride + 1);
      box.begin[axis] = std::min(box.end[axis], ceil_div(lowest_start, cut.stride));
    }
    return box;
  }
};

// Additions that wait to be made. Neighbouring windows often share a winner, and an addition to the
// same address as the last has to wait for it, so they are made in an order that keeps those apart.
template <class Sum, class Index>
struct Pending {
  static constexpr int kCapacity = 1024, kStreams = 8;
  Index offsets[kCapacity + kVectorBytes];
  Sum values[kCapacity + kVectorBytes];

  __attribute__((noinline)) void add_to(Sum* sums, int size) const {
    const int stream = size / kStreams;
    for (int i = 0; i < stream; ++i) {
#pragma GCC unroll 8
      for (int s = 0; s < kStreams; ++s) sums[offsets[s * stream + i]] += values[s * stream + i];
    }
    for (int i = stream * kStreams; i < size; ++i) sums[offsets[i]] += values[i];
  }
};

template <class T, class Index>
void scatter(const Geometry& g, const Bands& bands, const T* values, const void* taps, T* output) {
  using Sum = Math<T>;
  using Decoder = TapDecoder<Index>;
  using Indices = typename Decoder::Indices;
  using Sums = Vec<Sum, Decoder::kLanes>;
  const int64_t axis_length = g.axes[bands.axis].input, inner = g.inner;
  const int64_t band_count = ceil_div(axis_length, bands.length);
  const int64_t blocks = ceil_div(inner, bands.channels);
  const int64_t elements = bands.planes * bands.elements_per_plane();
  const Bounded loader{{}, g.outer * g.output_volume() * inner};
  // 16-bit sums are rounded once, and a block of channels is easier on the cache when dense.
  const bool is_in_place = !kIs16BitFloat<T> && blocks == 1;

  const auto work = [&](int64_t begin, int64_t end) {
    Decoder decoder(g, taps);
    Pending<Sum, Index> pending;
    const std::unique_ptr<Sum[]> scratch(is_in_place ? nullptr : new Sum[elements + kVectorBytes]);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t channel = task % blocks * bands.channels;
      const int64_t from = task / blocks % band_count * bands.length;
      const int64_t plane = task / blocks / band_count * bands.planes;
      const int64_t channels = std::min(bands.channels, inner - channel);
      const int64_t to = std::min(from + bands.length, axis_length);
      const int64_t planes = std::min(bands.planes, g.outer - plane);
      const Index first = from * bands.slab, pixels = planes * (to - from) * bands.slab;
      T* const result = output + (plane * g.input_volume() + first) * inner + channel;
      Sum* const sums = is_in_place ? reinterpret_cast<Sum*>(result) : scratch.get();
      std::fill_n(sums, pixels * channels, Sum{0});

      int size = 0;
      decoder.seek(bands.outputs(g, from, to));
      decoder.for_each(
          plane, planes, channel, channels,
          [&](int64_t at, int64_t lane, int count, Indices indices) TORCHPOOL_INLINE_LAMBDA {
            Indices offsets = indices - first;
            const auto is_owned = offsets < pixels;
            if (inner > 1) {
              offsets = offsets * static_cast<Index>(channels) + iota<Indices>() +
                        static_cast<Index>(lane);
            }
            // The others add 0 to the first element.
            store(pending.offsets + size, keep(is_owned, offsets));
            store(pending.values + size,
                  keep(convert<decltype(Sums{} < Sums{})>(is_owned), loader.get<Sums>(values, at)));
            size += count;
            if (size >= pending.kCapacity) pending.add_to(sums, std::exchange(size, 0));
          });
      pending.add_to(sums, size);

      if (is_in_place) continue;
      const int64_t runs = blocks == 1 ? 1 : pixels, run = pixels * channels / runs;
      for (int64_t r = 0; r < runs; ++r) {
        for_each_vector<kLanesOf<Vec<Sum>>>(
            0, run, [&](int64_t i, int count) TORCHPOOL_INLINE_LAMBDA {
              store(result + r * inner + i, load<Vec<Sum>>(sums + r * run + i), count);
            });
      }
    }
  };
  parallel_for(ceil_div(g.outer, bands.planes) * band_count * blocks,
               ceil_div(kParallelElements, elements), work);
}

}  // namespace

void scatter_by_address(const Geometry& geometry, DType dtype, const void* values, const void* taps,
                        void* output) {
  const Geometry g = simplified(geometry);
  const Bands bands(g);
  with_float_type(dtype, [&](auto element) {
    using T = decltype(element);
    with_index_type(bands.planes * g.input_volume() * bands.channels, [&](auto index) {
      scatter<T, decltype(index)>(g, bands, static_cast<const T*>(values), taps,
                                  static_cast<T*>(output));
    });
  });
}

}  // namespace torchpool::cpu
