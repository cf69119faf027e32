#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "ops/table.h"

namespace torchpool::ops {
namespace {

template <class Result, class... Rest>
void define_operator(torch::Library& library, const std::string& name,
                     Result (*function)(const Tensor&, Rest...), const std::string& parameters) {
  const char* const results = std::is_same_v<Result, Tensor> ? "Tensor" : "(Tensor, Tensor)";
  library.def(c10::str(name, "(", parameters, ") -> ", results).c_str(),
              {at::Tag::pt2_compliant_tag});
  library.impl(name.c_str(), torch::dispatch(c10::DispatchKey::Meta, function));
  const auto where_kernels_exist = [name, function](const Tensor& input, Rest... rest) -> Result {
    if (has_kernels(input.device())) return function(input, rest...);
    // With no dispatch key, a call reaches the kernel that Python gives all other devices.
    return c10::Dispatcher::singleton()
        .findSchemaOrThrow(name.c_str(), "")
        .template typed<Result(const Tensor&, Rest...)>()
        .redispatch(c10::DispatchKeySet(), input, rest...);
  };
  for (const auto key : {c10::DispatchKey::CPU, c10::DispatchKey::CUDA}) {
    library.impl(name.c_str(), torch::dispatch(key, where_kernels_exist));
  }
}

}  // namespace

TORCH_LIBRARY(torchpool, library) {
  for_each_operator([&](const char* name, auto function, const std::string& parameters) {
    define_operator(library, c10::str("torchpool::_", name), function, parameters);
  });
}

}  // namespace torchpool::ops
