// A schema cannot hold a struct, so `flat<f>` takes the fields of f's WindowArguments one by one.
#pragma once

#include "ops/windows.h"

namespace torchpool::ops {

// Moves parameters from the second list to the first, until it meets the struct.
template <auto kFunction, class Before, class Rest>
struct Flat;

template <auto kFunction, class Result, class... Before, class Next, class... After>
struct Flat<kFunction, void(Before...), Result (*)(Next, After...)>
    : Flat<kFunction, void(Before..., Next), Result (*)(After...)> {};

template <auto kFunction, class Result, class... Before, class... After>
struct Flat<kFunction, void(Before...), Result (*)(const WindowArguments&, After...)> {
  using List = c10::SymIntArrayRef;

  static Result call(Before... before, int64_t dim, std::string_view mode, List size, List stride,
                     List padding, List dilation, bool channels_last, After... after) {
    return kFunction(before..., {dim, mode, size, stride, padding, dilation, channels_last},
                     after...);
  }
};

template <auto kFunction>
constexpr auto flat = Flat<kFunction, void(), decltype(kFunction)>::call;

}  // namespace torchpool::ops
