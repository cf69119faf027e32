// The CUDA back end. Each method is defined in the file of its operation.
#pragma once

#include "core/kernels.h"
#include "cuda/traits.h"

namespace torchpool::cuda {

class CudaKernels final : public Kernels {
 public:
  explicit CudaKernels(Limits limits = {}) : limits_(limits) {}

  bool reads(const Geometry&, const Source&, bool) const override;
  void max_pool(const Geometry&, DType, Extremum, Source, void*, void*) const override;
  void scatter_taps(const Geometry&, DType, const void*, const void*, void*) const override;
  void gather_taps(const Geometry&, DType, const void*, const void*, void*) const override;
  void taps_to_indices(const Geometry&, const uint8_t*, int64_t*) const override;
  bool lie_in_own_windows(const Geometry&, const int64_t*) const override;
  void avg_pool(const Geometry&, DType, Divisor, Source, void*) const override;
  void avg_pool_transpose(const Geometry&, DType, Divisor, Source, void*) const override;
  void masked_max_pool(const Geometry&, DType, Extremum, const void*, Mask, void*,
                       void*) const override;
  void masked_avg_pool(const Geometry&, DType, Divisor, const void*, Mask, void*) const override;
  void median_pool(const Geometry&, DType, const void*, Mask, void*, void*) const override;
  void var_mean_pool(const Geometry&, DType, double, const void*, Mask, void*,
                     void*) const override;
  void gem_pool(const Geometry&, DType, Power, const void*, Mask, void*, void*) const override;
  void statistic_gradient(const Geometry&, DType, const StatisticGradient&, const void*, Mask,
                          void*) const override;
  void pad(const PadGeometry&, int, const void*, void*) const override;
  void pad_transpose(const PadGeometry&, DType, const void*, void*) const override;
  bool unpool(const UnpoolGeometry&, int, const void*, const int64_t*, void*) const override;
  bool unpool_transpose(const UnpoolGeometry&, int, const void*, const int64_t*,
                        void*) const override;
  void dilate(const DilateGeometry&, int, const void*, const void*, void*) const override;

 private:
  // Makes the taps of `g` from those of its passes, by axis. An axis that had no pass has none.
  void join_taps(const Geometry& g, const void* const (&by_axis)[kAxes], void* taps) const;

  Limits limits_;
};

}  // namespace torchpool::cuda
