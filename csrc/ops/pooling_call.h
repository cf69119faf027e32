// What every pooling operator does around its kernel.
#pragma once

#include "ops/backend.h"
#include "ops/windows.h"

namespace torchpool::ops {

// Of type bool. It has the input's number of dimensions, and broadcasts to it.
using OptionalMask = std::optional<Tensor>;

class PoolingCall {
 public:
  PoolingCall(const Tensor& input, const OptionalMask& mask, Types types, const WindowArguments&,
              Winners winners = Winners::None);

  Tensor allocate(at::ScalarType type) const {
    return windows.layout().allocate(input_, windows.output_size(), type);
  }
  Tensor allocate_winners() const {
    return winners_ == Winners::None ? Tensor() : allocate(windows.tap_type(winners_));
  }

  // Calls kernel(kernels, geometry, dtype, mask) if there is any work for it.
  template <class Kernel>
  void run(const Tensor& result, const Kernel& kernel) {
    launch(input_, result, [&](const Kernels& kernels) {
      kernel(kernels, windows.geometry(input_, winners_), dtype_of(input_),
             mask_ ? mask_for_kernels() : Mask{});
    });
  }

  const Windows windows;
  Tensor mask_bytes;  // While the kernel runs. They are copied only where a Mask cannot share them.

 private:
  Mask mask_for_kernels();

  const Tensor& input_;
  const OptionalMask mask_;
  const Winners winners_;
};

inline void* data_or_null(const Tensor& result) {
  return result.defined() ? result.mutable_data_ptr() : nullptr;
}

}  // namespace torchpool::ops
