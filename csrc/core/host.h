// What a back end and the binding give each other. A back end names nothing of torch's C++, which
// changes with each release, so one build of it serves them all.
#pragma once

#include <cstddef>
#include <memory>

#include "core/kernels.h"

namespace torchpool {

// What torch's stable C interface lacks.
class Host {
 public:
  // Lets Python handle its signals, and throws what a handler raises. Cheap, on any thread.
  virtual void check_signals() const = 0;
  // Of the current device.
  virtual void* current_stream() const = 0;
  // From torch's allocator for the current device.
  virtual std::shared_ptr<void> allocate(size_t bytes) const = 0;
  // Throws what torch would for this error of the device.
  virtual void fail(int code, const char* description) const = 0;
};

// The content of a back end's capsule.
struct Backend {
  Kernels kernels;
  const Host* host = nullptr;  // Set when the kernels are registered.
};

}  // namespace torchpool
