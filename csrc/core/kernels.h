// The contract between the operators and a back end. Each back end is an extension module that
// defines every method of Kernels, in the files of its ops/, and exports an instance as a capsule.
#pragma once

#include <cstdint>

#include "core/geometry.h"

namespace torchpool {

struct FractionalGeometry;  // core/fractional.h
struct PadGeometry;         // core/padding.h

// clang-format off
enum class DType {
  Float32, Float64, Float16, BFloat16, Bool, UInt8, Int8, UInt16, Int16, Int32, Int64
};
// clang-format on

constexpr bool is_floating(DType dtype) {
  return dtype <= DType::BFloat16;
}

enum class Extremum { Max, Min };

// The distances, in elements, between neighbouring volumes and along D, H and W.
struct Pitches {
  int64_t plane;
  int64_t axis[kAxes];
};

// The tensor that a pooling kernel reads. If it has no mask and the back end `reads` it in place,
// it may be a crop or a channel slice of a larger tensor. Runs of `inner` are always dense.
struct Source {
  const void* data;
  int64_t batches = 1;      // `outer` is this many groups of volumes,
  int64_t batch_pitch = 0;  // this far apart.
  Pitches pitches = {};     // All 0 if the tensor is dense.
};

// Which elements of a dense tensor are present: those whose byte is not 0. The bytes lie in the
// tensor's order. Only a tensor of at most kMaxSharedMask elements has any that share a byte.
struct Mask {
  const uint8_t* data = nullptr;  // Null if all are present.
  int64_t repeats = 1;            // This many adjacent volumes share their bytes.
  bool has_channels = true;       // Otherwise a run of `inner` shares one.

  bool is_shared() const { return repeats > 1 || !has_channels; }
};
constexpr int64_t kMaxSharedMask = int64_t{1} << 30;

// Which taps a sliding window has: those whose byte is not 0, of which there is at least one.
struct Footprint {
  const uint8_t* bytes = nullptr;  // In host memory, in the kernel's order. Null if it has all.

  bool has(int64_t tap) const { return bytes == nullptr || bytes[tap] != 0; }
};

// A tap of a sliding window is multiplied by `scale` and by its weight along each axis. If one of
// those is 0 it is absent. They are in host memory, and an axis of one tap has the weight 1.
struct Weights {
  static constexpr double kOne = 1;
  const double* axes[kAxes] = {&kOne, &kOne, &kOne};
  double scale = 1;
};

// Which of a window's real, present taps is its result. A NaN among them wins, and the last NaN
// gives the tap. Of other equal values, such as 0 and -0, the first does.
struct Quantile {
  double q;
  // A window with none gives 0 or, for the maximum (q = 1) and the minimum (q = 0) over a
  // footprint, what it gives in max_pool: the value that loses to every other.
  bool is_extremum = false;

  // Its place among `count` values in ascending order.
  template <class Int>
  TORCHPOOL_HOST_DEVICE Int rank(Int count) const {
    return static_cast<Int>(q * static_cast<double>(count - 1));
  }
};

// Statistics of a floating type are kept in this one.
constexpr DType statistic_dtype(DType dtype) {
  return dtype == DType::Float64 ? dtype : DType::Float32;
}

// One of the structs in reductions/statistics.h, by its place in a list, and what it is made from.
struct Formula {
  int place;
  double number = 0;
  const double* learned = nullptr;  // A second number, in the device's memory.
  bool needs_second = true;         // Otherwise a second result may be anything.
};

// What the gradient of a global statistic is made of: in each, a statistic for every result. A
// null one is read as zeros.
struct Coefficients {
  const void *scale, *center = nullptr, *shift = nullptr;
  const void* counts = nullptr;  // Of the present elements, shared as the mask's bytes are.
};

// The operators have checked sizes and types, selected the device, and call a kernel only if
// neither its operands nor its result are empty. Tensors are dense and aligned to their element
// only. Results arrive uninitialised. The contents of taps and indices are not to be trusted.
// The methods are virtual so that the operators, which link to no back end, can call them.
class Kernels {
 public:
  static constexpr const char* kCapsuleName = "torchpool.Kernels";

  // Whether this slice, of the input or else of the output's shape, needs no dense copy.
  virtual bool reads(const Geometry&, const Source&, bool is_input) const;

  // Any type. `taps` may be null, unless there is a mask.
  virtual void max_pool(const Geometry&, DType, Extremum, Source input, Mask, void* output,
                        void* taps) const;
  // Floating types. Adds each value at its tap; one that is not a real element adds nothing.
  virtual void scatter_taps(const Geometry&, DType, const void* values, const void* taps,
                            void* output) const;
  // Floating types. The transpose of scatter_taps: the input at each tap, or 0.
  virtual void gather_taps(const Geometry&, DType, const void* input, const void* taps,
                           void* output) const;
  // kNoIndex for a tap that is not a real element.
  virtual void taps_to_indices(const Geometry&, const uint8_t* taps, int64_t* indices) const;
  // Whether each index that lies in the volume is a tap of its own window. Reported as by unpool.
  virtual bool lie_in_own_windows(const Geometry&, const int64_t* indices) const;

  // Any type but Bool.
  virtual void avg_pool(const Geometry&, DType, Divisor, Source input, Mask, void* output) const;
  // Floating types.
  virtual void avg_pool_transpose(const Geometry&, DType, Divisor, Source values,
                                  void* output) const;
  // Floating types. The weighted sum of each window's real taps, or the transpose of that.
  virtual void weighted_pool(const Geometry&, DType, const Weights&, bool transposed,
                             const void* source, void* output) const;

  // Any type, and sliding windows. `taps` may be null.
  virtual void quantile_pool(const Geometry&, DType, Quantile, Footprint, const void* input, Mask,
                             void* output, void* taps) const;
  // Bool and integer types, and sliding windows. The smallest of the most frequent values, or 0.
  virtual void mode_pool(const Geometry&, DType, Footprint, const void* input, Mask,
                         void* output) const;

  // Floating types. `samples`, of the input's type, place each volume's windows.
  virtual void fractional_max_pool(const FractionalGeometry&, DType, const void* input,
                                   const void* samples, void* output, int64_t* indices) const;
  // Floating types. Adds each value at its index, in an order that never varies.
  virtual void fractional_scatter(const FractionalGeometry&, DType, const void* values,
                                  const int64_t* indices, void* output) const;

  // Floating types. `second` is null for a statistic with one result.
  virtual void statistic_pool(const Geometry&, DType, Formula, const void* input, Mask, void* first,
                              void* second) const;
  // Floating types, and global windows. Absent elements get 0.
  virtual void statistic_gradient(const Geometry&, DType, Formula, Coefficients, const void* input,
                                  Mask, void* output) const;

  // Any type.
  virtual void pad(const PadGeometry&, int element_size, const void* input, void* output) const;
  // Floating types.
  virtual void pad_transpose(const PadGeometry&, DType, const void* values, void* output) const;

  // Any type. Of equal indices the last wins, and kNoIndex moves nothing. Any other index outside
  // the volume returns false, or asserts on a device that cannot report it without synchronising.
  virtual bool unpool(const UnpoolGeometry&, int element_size, const void* values,
                      const int64_t* indices, void* output) const;
  // The input at each winning index, 0 at the others. Bad indices are reported as by unpool.
  virtual bool unpool_transpose(const UnpoolGeometry&, int element_size, const void* input,
                                const int64_t* indices, void* output) const;

  // Any type. `fill` points to one element in host memory.
  virtual void dilate(const DilateGeometry&, int element_size, const void* fill, const void* input,
                      void* output) const;
};

}  // namespace torchpool
