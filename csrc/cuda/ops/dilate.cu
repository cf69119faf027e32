// Dilation, as a gather that writes each output once, 16 bytes at a time.
#include "cuda/kernels/divider.cuh"
#include "cuda/kernels/launch.cuh"

namespace torchpool {
using namespace cuda;
namespace {

// Dimensions are innermost first.
template <class Int>
struct Spacing {
  int rank;
  Divider<Int> lengths[DilateGeometry::kMaxRank];  // Of the output.
  Divider<Int> steps[DilateGeometry::kMaxRank];
  Int pitches[DilateGeometry::kMaxRank];  // Of the input.
};

// Walks the output in order. It divides only when it enters a row.
template <class Int, class T>
class Cursor {
 public:
  TORCHPOOL_DEVICE Cursor(const Spacing<Int>& spacing, const T* input, T fill, Int position)
      : spacing_(spacing), input_(input), fill_(fill), position_(position), row_end_(position) {}

  TORCHPOOL_DEVICE T next() {
    if (position_ == row_end_) enter_row();
    ++position_;
    const T value = row_is_real_ && phase_ == 0 ? input_[source_] : fill_;
    if (++phase_ == spacing_.steps[0].divisor()) phase_ = 0, ++source_;
    return value;
  }

 private:
  TORCHPOOL_DEVICE void enter_row() {
    Int rest = position_;
    source_ = spacing_.lengths[0].peel(rest);
    row_end_ = position_ - source_ + spacing_.lengths[0].divisor();
    phase_ = spacing_.steps[0].peel(source_);
    row_is_real_ = true;
#pragma unroll 1
    for (int d = 1; d < spacing_.rank; ++d) {
      Int coordinate = spacing_.lengths[d].peel(rest);
      row_is_real_ &= spacing_.steps[d].peel(coordinate) == 0;
      source_ += coordinate * spacing_.pitches[d];
    }
  }

  const Spacing<Int>& spacing_;
  const T* input_;
  T fill_;
  Int position_, row_end_, source_ = 0, phase_ = 0;
  bool row_is_real_ = false;
};

// The first and last packs may stick out of the output.
template <class Int, class T>
__global__ void __launch_bounds__(kBlock)
    dilate_kernel(Int packs, Int lead, Int count, const __grid_constant__ Spacing<Int> spacing,
                  T fill, const T* input, T* output) {
  constexpr int kLanes = kWideBytes / sizeof(T);
  for (int64_t pack = int64_t{blockIdx.x} * kBlock + threadIdx.x; pack < packs;
       pack += int64_t{gridDim.x} * kBlock) {
    const Int first = static_cast<Int>(pack) * kLanes - lead, begin = first < 0 ? 0 : first;
    Cursor<Int, T> cursor(spacing, input, fill, begin);
    if (first >= 0 && first + kLanes <= count) {
      Pack<T, kLanes>::generate([&](int) { return cursor.next(); }).store(output + first);
    } else {
#pragma unroll 1
      for (Int i = begin; i < first + kLanes && i < count; ++i) output[i] = cursor.next();
    }
  }
}

}  // namespace

void Kernels::dilate(const DilateGeometry& g, int element_size, const void* fill, const void* input,
                     void* output) const {
  int64_t count = 1;
  for (int d = 0; d < g.rank; ++d) count *= g.output(d);
  with_offset_type(count <= limits().max_offset, [&](auto offset) {
    using Int = decltype(offset);
    Spacing<Int> spacing{g.rank};
    int64_t pitch = 1;
    for (int d = 0; d < g.rank; ++d) {
      const int from = g.rank - 1 - d;
      spacing.lengths[d] = Divider<Int>(g.output(from));
      spacing.steps[d] = Divider<Int>(g.step[from]);
      spacing.pitches[d] = pitch;
      pitch *= g.input[from];
    }
    with_bits_type(element_size, [&](auto value) {
      using T = decltype(value);
      constexpr int64_t kLanes = kWideBytes / sizeof(T);
      memcpy(&value, fill, sizeof(T));
      const Int lead = reinterpret_cast<uintptr_t>(output) % kWideBytes / sizeof(T);
      const Int packs = ceil_div(lead + count, kLanes);
      launch_over_items(dilate_kernel<Int, T>, packs, lead, static_cast<Int>(count), spacing, value,
                        static_cast<const T*>(input), static_cast<T*>(output));
    });
  });
}

}  // namespace torchpool
