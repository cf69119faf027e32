// Dilation. The result is written once, in order, a piece small enough for L1 at a time.
#include "cpu/runtime.h"
#include "cpu/simd/shuffles.h"

namespace torchpool {
using namespace cpu;
namespace {

// Writes `count` runs of `run` elements, `pitch` apart. What lies between them is or becomes
// `fill`.
template <class T>
void dilate_run(const T* from, int64_t count, int64_t run, int64_t pitch, T fill, T* to) {
  using V = Vec<T>;
  constexpr int kLanes = kLanesOf<V>;
  if (run > 1) {
    for (int64_t i = 0; i < count; ++i) {
      for_each_vector<kLanes>(run, [&](int64_t x, int n) INLINED {
        const T* const source = from + i * run + x;
        if (n == kLanes) return store(to + i * pitch + x, load<V>(source));
        copy_short<sizeof(V) / 2, sizeof(T)>(to + i * pitch, source, n * sizeof(T));
      });
    }
  } else if (pitch == 2 && count > kLanes) {
    for_each_vector<kLanes>(count - 1, [&](int64_t i, int) INLINED {
      store_zipped(to + 2 * i, load<V>(from + i), splat<V>(fill));
    });
    to[2 * (count - 1)] = from[count - 1];
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * pitch] = from[i];
  }
}

// The input is rows of `length` runs, and `run` is the undilated last dimension if there is one.
template <class T>
void dilate_all(const DilateGeometry& g, T fill, const T* input, T* output) {
  const bool has_runs = g.rank > 1 && g.step[g.rank - 1] == 1;
  const int last = g.rank - 1 - has_runs;
  const int64_t run = has_runs ? g.input[g.rank - 1] : 1;
  const int64_t length = g.input[last], pitch = g.step[last] * run;
  int64_t rows = 1, size = g.output(last) * run, row_pitch[DilateGeometry::kMaxRank];
  for (int d = last - 1; d >= 0; --d) {
    row_pitch[d] = size * g.step[d];
    size *= g.output(d);
    rows *= g.input[d];
  }
  const int64_t piece = std::max<int64_t>((8 << 10) / sizeof(T) / pitch, 1);

  // A task writes from its first run up to the next task's.
  const int64_t runs = rows * length;
  parallel_for(runs, ceil_div(kParallelElements, size / runs), [&](int64_t begin, int64_t end) {
    int64_t coordinate[DilateGeometry::kMaxRank], row_at = 0, x = begin % length;
    for (int64_t d = last - 1, rest = begin / length; d >= 0; rest /= g.input[d--]) {
      row_at += (coordinate[d] = rest % g.input[d]) * row_pitch[d];
    }
    for (int64_t i = begin; i < end;) {
      const int64_t count = std::min({piece, length - x, end - i}), at = row_at + x * pitch;
      if ((x += count) == length) {
        x = 0;
        int d = last - 1;
        for (; d >= 0 && coordinate[d] + 1 == g.input[d]; --d) {
          row_at -= std::exchange(coordinate[d], 0) * row_pitch[d];
        }
        row_at = d < 0 ? size : (++coordinate[d], row_at + row_pitch[d]);
      }
      T* const to = output + at;
      for_each_vector<kLanesOf<Vec<T>>>(row_at + x * pitch - at, [=](int64_t j, int n) INLINED {
        store(to + j, splat<Vec<T>>(fill), n);
      });
      dilate_run(input + i * run, count, run, pitch, fill, to);
      i += count;
    }
  });
}

}  // namespace

void Kernels::dilate(const DilateGeometry& g, int element_size, const void* fill, const void* input,
                     void* output) const {
  with_bits_type(element_size, [&](auto element) {
    using T = decltype(element);
    dilate_all(g, load_raw<T>(fill), static_cast<const T*>(input), static_cast<T*>(output));
  });
}

}  // namespace torchpool
