#include <cstring>

#include "cpu/problem.h"

namespace torchpool::cpu {
namespace {

// Gives each element of these planes a byte of its own.
void expand(const Geometry& g, Mask mask, int64_t first_plane, uint8_t* bytes) {
  const int64_t volume = g.input_volume(), channels = mask.has_channels ? g.inner : 1;
  const auto expand_pixels = [&](int64_t pixel, int64_t end) {
    for (int64_t plane = pixel / volume; pixel < end; ++plane) {
      const int64_t count = std::min(end, (plane + 1) * volume) - pixel;
      const int64_t shared = (first_plane + plane) / mask.repeats * volume + pixel - plane * volume;
      const uint8_t* const from = mask.data + shared * channels;
      uint8_t* const to = bytes + pixel * g.inner;
      if (channels == g.inner) {
        std::memcpy(to, from, count * channels);
      } else {
        for (int64_t i = 0; i < count; ++i) std::memset(to + i * g.inner, from[i], g.inner);
      }
      pixel += count;
    }
  };
  parallel_for(g.outer * volume, ceil_div(8 * kParallelElements, g.inner), expand_pixels);
}

}  // namespace

void expand_mask(const Problem& problem, Operands operands,
                 Callback<const Problem&, const Operands&> run) {
  const Geometry& g = problem.geometry;
  const int64_t plane_size = g.input_volume() * g.inner;
  const int64_t planes = std::clamp<int64_t>(kMaxScratchBytes / 2 / plane_size, 1, g.outer);
  Scratch scratch;
  uint8_t* const bytes = scratch.reserve<uint8_t>(planes * plane_size);
  operands.inputs[1].data = bytes;
  const auto advance = [](Operand& operand, int64_t elements) {
    if (operand.data == nullptr) return;
    operand.data = static_cast<char*>(operand.data) + elements * bytes_of(operand.dtype);
  };
  Geometry slab = g;
  for (int64_t first = 0; first < g.outer; first += slab.outer) {
    slab.outer = std::min(planes, g.outer - first);
    expand(slab, problem.mask, first, bytes);
    run({slab, /*transposed=*/false, {operands.inputs[0].data}, problem.divisor, {bytes}},
        operands);
    advance(operands.inputs[0], slab.outer * plane_size);
    for (Operand& output : operands.outputs)
      advance(output, slab.outer * g.output_volume() * g.inner);
  }
}

}  // namespace torchpool::cpu
