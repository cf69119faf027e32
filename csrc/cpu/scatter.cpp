// The gradient of max pooling at a cost that is independent of the window: each value is added at
// its tap's address. A task owns a band of the result, and skips the taps that lie outside it.
#include <memory>

#include "cpu/cpu_kernels.h"
#include "cpu/lookahead.h"
#include "cpu/parallel.h"
#include "cpu/pending.h"
#include "cpu/tap_decoder.h"
#include "cpu/variants.h"

namespace torchpool::cpu {
namespace {

// The result's tasks: groups of planes, cut into bands along the first axis in use, and into blocks
// of channels. Like every plan this follows from the geometry alone, and with it the order of sums.
struct Bands {
  int axis = 0;
  int64_t slab = 1;  // Input positions in one step along the axis.
  int64_t length, channels, planes;
  int64_t piece;  // A part of `length` that fits the cache.

  Bands(const Geometry& g, bool needs_scratch) {
    constexpr int64_t kElements = 32 << 10, kMaxElements = 256 << 10, kMinChannels = 64,
                      kMinTasks = 8;
    while (axis < kAxes - 1 && g.axes[axis].input == 1) ++axis;
    for (int a = axis + 1; a < kAxes; ++a) slab *= g.axes[a].input;
    const Axis& cut = g.axes[axis];
    // Overlapping windows are visited by each band that they touch, so bands dwarf the overlap.
    const int64_t overlap = cut.adaptive || cut.output == 1 ? 0 : cut.span() - cut.stride;
    length = std::min(std::max({kElements / (slab * g.inner), 8 * overlap, int64_t{1}}), cut.input);
    length = ceil_div(cut.input, cut.input / length);
    // Cutting the channels costs locality, so it is only for want of tasks or of room.
    const int64_t tasks = g.outer * ceil_div(cut.input, length);
    const int64_t blocks = std::max(ceil_div(kMinTasks, tasks),
                                    needs_scratch ? length * slab * g.inner / kMaxElements : 1);
    channels = std::min(ceil_div(g.inner, blocks * kMinChannels) * kMinChannels, g.inner);
    piece = std::max<int64_t>(kElements / (slab * channels), 1);
    const bool is_whole = length == cut.input && channels == g.inner;
    planes = is_whole ? std::clamp<int64_t>(kElements / 8 / elements_per_plane(), 1, g.outer) : 1;
  }

  int64_t elements_per_plane() const { return length * slab * channels; }

  // The outputs whose windows may touch positions [begin, end) of the axis.
  OutputBox outputs(const Geometry& g, int64_t begin, int64_t end) const {
    OutputBox box{{}, {g.axes[0].output, g.axes[1].output, g.axes[2].output}};
    const Interval<int64_t> hull = g.axes[axis].hull</*kTransposed=*/true>({begin, end});
    box.begin[axis] = hull.begin, box.end[axis] = hull.end;
    return box;
  }
};

// Takes a vector of decoded taps.
template <class T, class Index>
struct Adder {
  using Indices = typename TapDecoder<Index>::Indices;
  using Sums = Vec<Math<T>, kLanesOf<Indices>>;

  Pending<Math<T>, Index>* pending;
  Math<T>* sums;
  const T* values;
  Bounded loader;
  Index pixels;
  Index pixel_pitch;  // 0 if lanes run along W.
  int64_t lead;

  TORCHPOOL_INLINE void operator()(int64_t at, int64_t channel, int count, Indices offsets,
                                   Indices is_real) const {
    const Indices is_owned = is_real & (Indices)(offsets < pixels);
    if (pixel_pitch > 0)
      offsets = offsets * pixel_pitch + iota<Indices>() + static_cast<Index>(channel);
    const int size = pending->size;
    // The others add 0 to the first element.
    store(pending->offsets + size, keep(is_owned, offsets));
    store(pending->values + size, keep(convert<decltype(Sums{} < Sums{})>(as_signed(is_owned)),
                                       loader.get<Sums>(values, at)));
    prefetch(values, at + lead);
    if ((pending->size = size + count) >= pending->kCapacity) pending->add_to(sums);
  }
};

template <class T, class Index>
void scatter(const Geometry& g, const Bands& bands, const T* values, const void* taps, T* output) {
  using Sum = Math<T>;
  const int64_t lead = lead_of(g.inner, bands.channels);
  const int64_t axis_length = g.axes[bands.axis].input, inner = g.inner;
  const int64_t band_count = ceil_div(axis_length, bands.length);
  const int64_t blocks = ceil_div(inner, bands.channels);
  const int64_t elements = bands.planes * bands.elements_per_plane();
  const Bounded loader{g.outer * g.output_volume() * inner};
  constexpr bool is_in_place = !kIs16BitFloat<T>;  // 16-bit sums are rounded once.

  const auto work = [&](int64_t begin, int64_t end) {
    TapDecoder<Index> decoder(g, taps);
    Pending<Sum, Index> pending;

    const std::unique_ptr<Sum[]> scratch(is_in_place ? nullptr : new Sum[elements + kMaxLanes]);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t channel = task % blocks * bands.channels;
      const int64_t from = task / blocks % band_count * bands.length;
      const int64_t plane = task / blocks / band_count * bands.planes;
      const int64_t channels = std::min(bands.channels, inner - channel);
      const int64_t to = std::min(from + bands.length, axis_length);
      const int64_t planes = std::min(bands.planes, g.outer - plane);
      const Index first = from * bands.slab;
      T* const result = output + (plane * g.input_volume() + first) * inner + channel;
      Sum* const sums = is_in_place ? reinterpret_cast<Sum*>(result) : scratch.get();
      const Index pitch = is_in_place ? inner : channels;
      Index cleared = 0;
      // Calls f(first pixel, elements) on the runs of memory that hold pixels [begin, end).
      const auto for_each_run = [&](int64_t begin, int64_t end, const auto& f) {
        if (blocks == 1) return f(begin, (end - begin) * channels);
        for (int64_t pixel = begin; pixel < end; ++pixel) f(pixel, channels);
      };
      // A band can outgrow the cache, so it is cleared just ahead of the windows that reach it.
      OutputBox box = bands.outputs(g, from, to);
      const int64_t last = box.end[bands.axis];
      for (int64_t reached = from; reached < to; box.begin[bands.axis] = box.end[bands.axis]) {
        reached = std::min(reached + bands.piece, to);
        const Index end = planes * (reached - from) * bands.slab;
        for_each_run(std::exchange(cleared, end), end, [&](int64_t pixel, int64_t size) {
          std::fill_n(sums + pixel * pitch, size, Sum{0});
        });
        // The next piece is fetched meanwhile.
        const int64_t step = is_in_place && blocks == 1 ? pending.kStreams * sizeof(Sum) *
                                                              g.input_volume() / g.output_volume()
                                                        : 0;
        pending.ahead = {reinterpret_cast<uintptr_t>(sums) + end * pitch * sizeof(Sum), step};
        box.end[bands.axis] =
            reached == to ? last : bands.outputs(g, reached, to).begin[bands.axis];
        if (box.begin[bands.axis] == box.end[bands.axis]) continue;
        decoder.seek(box);
        decoder.for_each(
            plane, planes, channel, channels, first,
            Adder<T, Index>{&pending, sums, values, loader, cleared, inner > 1 ? pitch : 0, lead});
      }
      pending.add_to(sums);

      if (is_in_place) continue;
      for_each_run(0, cleared, [&](int64_t pixel, int64_t size) {
        for_each_vector<kLanesOf<Vec<Sum>>>(
            size, [&](int64_t i, int count) TORCHPOOL_INLINE_LAMBDA {
              prefetch(result, pixel * inner + i + lead);
              store(result + pixel * inner + i, load<Vec<Sum>>(sums + pixel * pitch + i), count);
            });
      });
    }
  };
  parallel_for(ceil_div(g.outer, bands.planes) * band_count * blocks,
               ceil_div(kParallelElements, elements), work);
}

}  // namespace

void scatter_by_address(const Geometry& g, DType dtype, const void* values, const void* taps,
                        void* output) {
  note_variant([] {});

  with_addend_type(g, dtype, [&](auto element) {
    using T = decltype(element);
    const Bands bands(g, kIs16BitFloat<T>);
    with_index_type(bands.planes * g.input_volume() * g.inner, [&](auto index) {
      scatter<T, decltype(index)>(g, bands, static_cast<const T*>(values), taps,
                                  static_cast<T*>(output));
    });
  });
}

}  // namespace torchpool::cpu
