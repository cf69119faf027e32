// The CPU back end. Each method is defined in the file of its operation.
#pragma once

#include "kernels.h"

namespace torchpool::cpu {

class CpuKernels final : public Kernels {
 public:
  bool reads_slices() const override { return true; }
  void max_pool(const Geometry&, DType, Extremum, Source, void*, void*) const override;
  void scatter_taps(const Geometry&, DType, const void*, const void*, void*) const override;
  void gather_taps(const Geometry&, DType, const void*, const void*, void*) const override;
  void taps_to_indices(const Geometry&, const uint8_t*, int64_t*) const override;
  void avg_pool(const Geometry&, DType, Divisor, Source, void*) const override;
  void avg_pool_transpose(const Geometry&, DType, Divisor, Source, void*) const override;
  bool unpool(const UnpoolGeometry&, int, const void*, const int64_t*, void*) const override;
  bool unpool_transpose(const UnpoolGeometry&, int, const void*, const int64_t*,
                        void*) const override;
  void dilate(const DilateGeometry&, int, const void*, const void*, void*) const override;
};

}  // namespace torchpool::cpu
