// Stands in front of torch's pooling operators, and sends their calls to our kernels.
#pragma once

#include <pybind11/pybind11.h>

namespace torchpool::aten {

// Adds the controls to the Python module. Nothing in torch changes until one is used.
void bind_switch(pybind11::module_& module);

}  // namespace torchpool::aten
