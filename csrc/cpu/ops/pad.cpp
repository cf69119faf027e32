// The padding modes and their transpose, a row at a time.
#include "core/padding.h"
#include "cpu/runtime.h"
#include "cpu/simd/memory.h"

namespace torchpool {
using namespace cpu;
namespace {

// Rows of this many bytes in all are still in the nearest cache once the last has been written.
constexpr int64_t kBandBytes = 16 << 10;

// Calls f(row, volume, d, h) for these rows of volumes that each have `depth` x `height` of them.
template <class F>
void for_each_row(int64_t begin, int64_t end, int64_t depth, int64_t height, const F& f) {
  int64_t h = begin % height, d = begin / height % depth, volume = begin / height / depth;
  for (int64_t row = begin; row < end; ++row) {
    f(row, volume, d, h);
    if (++h < height) continue;
    h = 0;
    if (++d == depth) d = 0, ++volume;
  }
}

// Fills these columns of `rows` rows from their middles. A column's source is found once for all.
template <class T>
void fill_columns(PaddedAxis<int64_t> columns, int64_t begin, int64_t end, int64_t inner,
                  int64_t rows, T* band) {
  const int64_t length = columns.padded() * inner, size = rows * length;
  for (int64_t w = begin; w < end; ++w) {
    const int64_t source = columns.source(w);
    const T* const from = band + (columns.before + source) * inner;
    T* const to = band + w * inner;
    if (inner == 1) {
      for (int64_t at = 0; at < size; at += length) to[at] = source == kNoIndex ? 0 : from[at];
    } else if (source == kNoIndex) {
      for (int64_t at = 0; at < size; at += length) std::fill_n(to + at, inner, 0);
    } else {
      for (int64_t at = 0; at < size; at += length) std::copy_n(from + at, inner, to + at);
    }
  }
}

template <class T>
void pad_rows(const PadGeometry& g, const T* input, T* output) {
  const auto slices = g.axes[0], rows = g.axes[1], columns = g.axes[2];
  const int64_t inner = g.inner, length = columns.padded() * inner, middle = columns.input * inner;
  const auto copy_middle = [=](int64_t row, int64_t volume, int64_t d, int64_t h) {
    const int64_t slice = slices.source(d), line = rows.source(h);
    T* const to = output + row * length + columns.before * inner;
    if (slice == kNoIndex || line == kNoIndex) return void(std::fill_n(to, middle, 0));
    std::copy_n(input + ((volume * slices.input + slice) * rows.input + line) * middle, middle, to);
  };
  const auto pad_bands = [&](int64_t begin, int64_t end) {
    const int64_t height = ceil_div(kBandBytes, length * int64_t{sizeof(T)});
    for (int64_t first = begin; first < end; first += height) {
      const int64_t count = std::min(height, end - first);
      T* const band = output + first * length;
      for_each_row(first, first + count, slices.padded(), rows.padded(), copy_middle);
      fill_columns(columns, 0, columns.before, inner, count, band);
      fill_columns(columns, columns.before + columns.input, columns.padded(), inner, count, band);
    }
  };
  parallel_for(g.outer * slices.padded() * rows.padded(), ceil_div(kParallelElements, length),
               pad_bands);
}

constexpr int64_t kMostRows = 16;  // Whose copies are found together.

// Sums the copies of `length` elements from pixel (d, h, w) on, in each of `height` rows. They all
// lie alike. An edge can have millions, so the sums are doubles.
template <class T>
void sum_copies(const PadGeometry& g, const T* values, int64_t volume, int64_t d, int64_t h,
                int64_t w, int64_t height, int64_t length, T* to) {
  using V = Vec<double>;
  constexpr int64_t kLanes = kLanesOf<V>, kPiece = 128;
  const int64_t volume_size = g.padded_volume() * g.inner;
  const int64_t from_row = g.axes[kW].padded() * g.inner, to_row = g.axes[kW].input * g.inner;
  const Bounded loader{g.outer * volume_size};
  for (int64_t start = 0; start < length; start += kPiece) {
    const int64_t count = std::min(kPiece, length - start);
    V sums[kPiece / kLanes][kMostRows];
    const auto for_each_sum = [&](const auto& f) INLINED {
      for (int64_t i = 0; i < count; i += kLanes) {
        for (int64_t y = 0; y < height; ++y) f(sums[i / kLanes][y], y, start + i);
      }
    };
    bool is_first = true;
    for_each_copy(g.axes, d, h, w, [&](int64_t pixel) INLINED {
      const int64_t at = volume * volume_size + pixel * g.inner;
      for_each_sum([&](V& sum, int64_t y, int64_t x) INLINED {
        sum = (is_first ? V{} : sum) + loader.get<V>(values, at + y * from_row + x);
      });
      is_first = false;
    });
    for_each_sum([&](V sum, int64_t y, int64_t x)
                     INLINED { store(to + y * to_row + x, sum, length - x); });
  }
}

template <class T>
void sum_rows(const PadGeometry& g, const T* values, T* output) {
  const auto &slices = g.axes[0], &rows = g.axes[1], &columns = g.axes[2];
  const int64_t inner = g.inner, length = columns.input * inner, padded = columns.padded() * inner;
  const Interval<int64_t> plain_rows = rows.unrepeated(), middle = columns.unrepeated();
  // Takes as many of the rows before `last` as lie alike, and returns their number.
  const auto sum_band = [&](int64_t row, int64_t last) {
    const int64_t h = row % rows.input, d = row / rows.input % slices.input;
    const int64_t volume = row / rows.input / slices.input;
    const int64_t most = std::min({kMostRows, ceil_div(kBandBytes / 4, length), last - row});
    const int64_t height = plain_rows.holds(h) ? std::min(most, plain_rows.end - h) : 1;
    const bool is_plain = plain_rows.holds(h) && slices.unrepeated().holds(d);
    const int64_t own =
        (volume * slices.padded() + slices.before + d) * rows.padded() + rows.before + h;
    T* const to = output + row * length;
    // Whole rows, since memory is quickest in order. Their edges are then written again.
    for (int64_t y = 0; is_plain && y < height; ++y) {
      std::copy_n(values + (own + y) * padded + columns.before * inner, length, to + y * length);
    }
    for (int64_t w = 0, count; w < columns.input; w += count) {
      count = middle.holds(w) ? middle.end - w : 1;
      int64_t copies = 0;
      columns.for_each_copy(w, [&](int64_t) { ++copies; });
      if (is_plain && copies == 1) continue;
      sum_copies(g, values, volume, d, h, w, height, count * inner, to + w * inner);
    }
    return height;
  };
  const auto sum_bands = [&](int64_t row, int64_t last) {
    while (row < last) row += sum_band(row, last);
  };
  parallel_for(g.outer * slices.input * rows.input, ceil_div(kParallelElements, padded), sum_bands);
}

}  // namespace

void Kernels::pad(const PadGeometry& g, int element_size, const void* input, void* output) const {
  with_bits_type(element_size, [&](auto element) {
    using T = decltype(element);
    pad_rows(g, static_cast<const T*>(input), static_cast<T*>(output));
  });
}

void Kernels::pad_transpose(const PadGeometry& g, DType dtype, const void* values,
                            void* output) const {
  with_float_type(dtype, [&](auto element) {
    using T = decltype(element);
    sum_rows(g, static_cast<const T*>(values), static_cast<T*>(output));
  });
}

}  // namespace torchpool
