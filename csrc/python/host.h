// torch and Python, as the back ends see them.
#pragma once

#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/utils/pybind.h>

#include <chrono>

#include "core/host.h"

namespace torchpool::ops {

// Written without CUDA's headers, so that the binding compiles where there is no toolkit.
class TorchHost final : public Host {
 public:
  explicit TorchHost(c10::DeviceType type) : type_(type) {}

  // Only the main thread runs handlers, and it may have to wait milliseconds for the GIL.
  void check_signals() const override {
    using namespace std::chrono;
    static steady_clock::time_point next_check;
    if (PyThread_get_thread_ident() != main_thread_ || steady_clock::now() < next_check) return;
    const py::gil_scoped_acquire gil;
    next_check = steady_clock::now() + 100ms;
    if (PyErr_CheckSignals() < 0) throw py::error_already_set();
  }

  void* current_stream() const override {
    if (type_ == c10::kCPU) return nullptr;
    const c10::impl::VirtualGuardImpl devices(type_);
    return devices.getStreamNativeHandle(devices.getStream(devices.getDevice()));
  }

  std::shared_ptr<void> allocate(size_t bytes) const override {
    c10::Allocator* const allocator = type_ == c10::kCPU
                                          ? c10::GetCPUAllocator()
                                          : at::detail::getCUDAHooks().getCUDADeviceAllocator();
    const auto owner = std::make_shared<c10::DataPtr>(allocator->allocate(bytes));
    return {owner, owner->get()};
  }

  void fail(int code, const char* description) const override {
    throw c10::AcceleratorError({__func__, __FILE__, __LINE__}, code,
                                c10::str(c10::DeviceTypeName(type_), " error: ", description));
  }

 private:
  const c10::DeviceType type_;
  const unsigned long main_thread_ =
      py::module_::import("threading").attr("main_thread")().attr("ident").cast<unsigned long>();
};

}  // namespace torchpool::ops
