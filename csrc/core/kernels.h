// The contract between the operators and a back end. Each back end is its own extension module,
// whose `kernels` attribute is a capsule of this interface.
#pragma once

#include <cstdint>

#include "core/geometry.h"
#include "core/padding.h"
#include "core/quotient.h"

namespace torchpool {

enum class DType { Float32, Float64, Float16, BFloat16, Bool, UInt8, Int8, Int16, Int32, Int64 };

enum class Extremum { Max, Min };

// The distances, in elements, between neighbouring volumes and along D, H and W.
struct Pitches {
  int64_t plane;
  int64_t axis[kAxes];
};

// The tensor that a pooling kernel reads. It is dense unless the back end `reads` it in place, in
// which case it may be a crop or a channel slice of a larger tensor. Runs of `inner` are always
// dense.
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
};
constexpr int64_t kMaxSharedMask = int64_t{1} << 30;

// Statistics of a floating type are kept in this one.
constexpr DType statistic_dtype(DType dtype) {
  return dtype == DType::Float64 ? dtype : DType::Float32;
}

// Of a generalised mean (GeM). The exponent is in the device's memory, since it may be learned.
struct Power {
  const double* exponent = nullptr;
  double eps = 0;           // Smaller elements count as this.
  bool needs_slope = true;  // Otherwise gem_pool's may be anything.
};

// The gradient of a global statistic at a present element x. Each pointer is to a statistic for
// every result, and those that a formula lacks are null.
//   mean                 scale
//   variance and mean    2 * scale * (x - center) / (count - correction) + shift / count
//   generalised mean     scale * (x / center) ** (exponent - 1), or 0 if x is below eps
// The variance's first term is 0, whatever x is, if scale is 0 or count <= correction.
struct StatisticGradient {
  const void *scale, *center = nullptr, *shift = nullptr;  // A variance may lack its shift.
  Power power = {};
  // Of the present elements. They are shared as the mask's bytes are, and null without a mask.
  const void* counts = nullptr;
  double correction = 0;

  // The variance's factors of x - center and of 1, for one result.
  template <class Real>
  TORCHPOOL_INLINE Real slope(int64_t result, Real count) const {
    const Real freedom = count - static_cast<Real>(correction);
    return freedom > 0 ? static_cast<const Real*>(scale)[result] * quick_quotient<Real>(2, freedom)
                       : 0;
  }
  template <class Real>
  TORCHPOOL_INLINE Real intercept(int64_t result, Real count) const {
    if (shift == nullptr || count == 0) return 0;
    return quick_quotient(static_cast<const Real*>(shift)[result], count);
  }
};

// The operators have checked sizes and types, selected the device, and call a kernel only if
// neither its operands nor its result are empty. Tensors are dense and aligned to their element
// only. Results arrive uninitialised. The contents of taps and indices are not to be trusted.
class Kernels {
 public:
  static constexpr const char* kCapsuleName = "torchpool.Kernels";

  // Whether this slice, of the input or else of the output's shape, needs no dense copy.
  virtual bool reads(const Geometry&, const Source&, bool is_input) const = 0;

  // Any type. `taps` may be null.
  virtual void max_pool(const Geometry&, DType, Extremum, Source input, void* output,
                        void* taps) const = 0;
  // Floating types. Adds each value at its tap; one that is not a real element adds nothing.
  virtual void scatter_taps(const Geometry&, DType, const void* values, const void* taps,
                            void* output) const = 0;
  // Floating types. The transpose of scatter_taps: the input at each tap, or 0.
  virtual void gather_taps(const Geometry&, DType, const void* input, const void* taps,
                           void* output) const = 0;
  // kNoIndex for a tap that is not a real element.
  virtual void taps_to_indices(const Geometry&, const uint8_t* taps, int64_t* indices) const = 0;
  // Whether each index that lies in the volume is a tap of its own window. Reported as by unpool.
  virtual bool lie_in_own_windows(const Geometry&, const int64_t* indices) const = 0;

  // Any type but Bool.
  virtual void avg_pool(const Geometry&, DType, Divisor, Source input, void* output) const = 0;
  // Floating types.
  virtual void avg_pool_transpose(const Geometry&, DType, Divisor, Source values,
                                  void* output) const = 0;

  // As the methods above, over the present elements. These two always have a mask, and taps.
  virtual void masked_max_pool(const Geometry&, DType, Extremum, const void* input, Mask,
                               void* output, void* taps) const = 0;
  virtual void masked_avg_pool(const Geometry&, DType, Divisor, const void* input, Mask,
                               void* output) const = 0;
  // Any type, and sliding windows. `taps` may be null.
  virtual void median_pool(const Geometry&, DType, const void* input, Mask, void* output,
                           void* taps) const = 0;
  // Floating types. The results are statistics.
  virtual void var_mean_pool(const Geometry&, DType, double correction, const void* input, Mask,
                             void* variance, void* mean) const = 0;
  // Floating types, and global windows. The results are statistics: the mean, and its derivative in
  // the exponent.
  virtual void gem_pool(const Geometry&, DType, Power, const void* input, Mask, void* mean,
                        void* slope) const = 0;
  // Floating types, and global windows. Absent elements get 0. A mean's `input` is null.
  virtual void statistic_gradient(const Geometry&, DType, const StatisticGradient&,
                                  const void* input, Mask, void* output) const = 0;

  // Any type.
  virtual void pad(const PadGeometry&, int element_size, const void* input, void* output) const = 0;
  // Floating types.
  virtual void pad_transpose(const PadGeometry&, DType, const void* values, void* output) const = 0;

  // Any type. Of equal indices the last wins, and kNoIndex moves nothing. Any other index outside
  // the volume returns false, or asserts on a device that cannot report it without synchronising.
  virtual bool unpool(const UnpoolGeometry&, int element_size, const void* values,
                      const int64_t* indices, void* output) const = 0;
  // The input at each winning index, 0 at the others. Bad indices are reported as by unpool.
  virtual bool unpool_transpose(const UnpoolGeometry&, int element_size, const void* input,
                                const int64_t* indices, void* output) const = 0;

  // Any type. `fill` points to one element in host memory.
  virtual void dilate(const DilateGeometry&, int element_size, const void* fill, const void* input,
                      void* output) const = 0;

 protected:
  ~Kernels() = default;
};

}  // namespace torchpool
