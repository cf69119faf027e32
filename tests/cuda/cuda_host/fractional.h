// Fractional max pooling by definition. It reads a geometry's sizes and none of its rules.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "core/fractional.h"

namespace harness {

// In arithmetic with so many binary digits.
inline int64_t fractional_start(const torchpool::FractionalAxis& axis, int64_t i, double sample,
                                int digits) {
  const auto rounded = [digits](double x) {
    int exponent;
    const double fraction = std::frexp(x, &exponent);
    return std::ldexp(std::nearbyint(std::ldexp(fraction, digits)), exponent - digits);
  };
  const int64_t room = axis.input - axis.kernel;
  if (i == axis.output - 1 || !(0 <= sample && sample <= 1)) return room;
  const double step = rounded(rounded(room) / rounded(axis.output - 1));
  const int64_t shifted = rounded(rounded(rounded(i) + sample) * step);
  return std::min(room, shifted - static_cast<int64_t>(rounded(sample * step)));
}

struct FractionalWinner {
  int64_t volume, index;
  double value;
};

// Of each window, in the output's order. `input` and `samples` read an offset in those tensors.
template <class Input, class Samples>
std::vector<FractionalWinner> fractional_winners(const torchpool::FractionalGeometry& g, int digits,
                                                 const Input& input, const Samples& samples) {
  const auto [depth, height, width] = g.axes;
  std::vector<FractionalWinner> winners;
  for (int64_t i = 0; i < g.volumes() * g.output_volume(); ++i) {
    const int64_t volume = i / g.output_volume(), window = i % g.output_volume();
    const auto start = [&](int axis, int64_t place, int sample) {
      return fractional_start(g.axes[axis], place, samples(volume * g.rank + sample), digits);
    };
    const int64_t d0 = start(0, window / width.output / height.output, 0);
    const int64_t h0 = start(1, window / width.output % height.output, 1);
    const int64_t w0 = start(2, window % width.output, g.rank == 2 ? 0 : 2);
    FractionalWinner best{volume, -1, 0};
    for (int64_t tap = 0; tap < depth.kernel * height.kernel * width.kernel; ++tap) {
      const int64_t d = d0 + tap / width.kernel / height.kernel;
      const int64_t h = h0 + tap / width.kernel % height.kernel, w = w0 + tap % width.kernel;
      const int64_t index = (d * height.input + h) * width.input + w;
      const double value =
          input((volume / g.inner * g.input_volume() + index) * g.inner + volume % g.inner);
      if (tap == 0 || value > best.value || std::isnan(value)) best = {volume, index, value};
    }
    winners.push_back(best);
  }
  return winners;
}

}  // namespace harness
