// The instructions on two 16-bit floats at once. A pair's `operator[]` gives a lane as a float.
#pragma once

#include <cmath>
#include <cstdint>

template <class Pair, class F>
Pair each_lane(Pair a, Pair b, const F& f) {
  return Pair::rounded(f(a[0], b[0]), f(a[1], b[1]));
}

template <class Pair>
Pair __hmax2_nan(Pair a, Pair b) {
  return each_lane(a, b, [](float x, float y) { return x != x || y != y ? NAN : std::fmax(x, y); });
}

template <class Pair>
Pair __hmin2(Pair a, Pair b) {
  return each_lane(a, b, [](float x, float y) { return std::fmin(x, y); });
}

// Greater, or unordered.
template <class Pair>
uint32_t __hgtu2_mask(Pair a, Pair b) {
  return (a[0] <= b[0] ? 0 : 0xffff) | (a[1] <= b[1] ? 0 : 0xffff0000);
}
