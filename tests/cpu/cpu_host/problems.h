// Geometries, drawn or read from the input, and the report of which kernels they reached.
#pragma once

#include <cstdio>
#include <initializer_list>
#include <iostream>
#include <random>
#include <string>

#include "core/geometry.h"
#include "cpu/coverage.h"

namespace harness {

using torchpool::Axis;
using torchpool::Geometry;

class Random {
 public:
  explicit Random(int seed) : engine_(seed) {}

  int64_t below(int64_t end) { return engine_() % end; }
  bool one_in(int n) { return below(n) == 0; }
  int64_t one_of(std::initializer_list<int64_t> values) {
    return values.begin()[below(values.size())];
  }

 private:
  std::mt19937_64 engine_;
};

inline Axis sliding(int64_t input, int64_t kernel, int64_t stride = 1, int64_t before = 0,
                    int64_t after = 0, int64_t dilation = 1, bool ceil = false) {
  const int64_t span = dilation * (kernel - 1) + 1;
  after = std::max(after, span - input - before);
  const int64_t room = input + before + after - span, steps = room / stride;
  const bool overhangs = ceil && room % stride != 0 && (steps + 1) * stride < input + before;
  return torchpool::sliding_axis(input, steps + 1 + overhangs, kernel, stride, dilation, before,
                                 after);
}

inline Geometry geometry(int64_t outer, std::initializer_list<Axis> axes, int64_t inner = 1) {
  Geometry g;
  g.outer = outer, g.inner = inner;
  std::copy(axes.begin(), axes.end(), g.axes + torchpool::kAxes - axes.size());
  return g;
}

inline Geometry draw_geometry(Random& random) {
  for (;;) {
    Geometry g;
    g.outer = random.one_of({1, 1, 2, 3, 6, 20, 70});
    g.inner = random.one_in(2) ? 1 : random.one_of({2, 3, 5, 8, 16, 19, 32, 48, 70, 300});
    const int rank = random.one_of({1, 2, 2, 3}), kind = random.below(8);
    const int64_t small = random.one_of({2, 3, 3}), step = small == 2 ? 2 : random.one_of({1, 2});
    const int64_t edge = small == 3 && (step == 1 || random.one_in(2));
    double work = g.outer * g.inner;
    for (int a = torchpool::kAxes - rank; a < torchpool::kAxes; ++a) {
      const int64_t n =
          1 + random.below(random.one_of({4, 12, 40, 40, 150, rank == 1 ? 9000 : 150}));
      if (kind == 0) {
        g.axes[a] = torchpool::adaptive_axis(
            n, random.one_of({1, 2, 3, 7, n, n / 2 + 1, n + 3, 5 * n + 1}));
      } else if (kind == 1) {
        g.axes[a] = torchpool::adaptive_axis(n, random.one_of({1, 1, 1, 2}));
      } else if (kind <= 3) {  // The commonest windows.
        g.axes[a] = sliding(n, small, step, edge, random.one_of({edge, 0}), 1, random.one_in(4));
      } else {
        const int64_t kernel = random.one_of({1, 2, 3, 3, 4, 5, 7, 13, 17, 30, 90, n});
        const int64_t dilation = random.one_of({1, 1, 1, 1, 1, 2, 3, 4});
        const int64_t span = dilation * (kernel - 1) + 1;
        const int64_t before = random.one_of({0, 0, span / 2, span / 2, 1, span + 1});
        g.axes[a] = sliding(n, kernel, random.one_of({1, 1, 1, 2, 2, 3, 4, 6, kernel}), before,
                            random.one_of({0, before, 2}), dilation, random.one_in(4));
      }
      work *= std::max(g.axes[a].output * g.axes[a].longest(false), n);
    }
    if (work < 400'000) return g;
  }
}

// outer, inner, and then for each of three axes its input, output, kernel, stride, dilation, and
// padding before and after. An adaptive axis has a kernel of 0.
inline bool read_geometry(Geometry& g) {
  std::cin >> g.outer >> g.inner;
  for (Axis& axis : g.axes) {
    int64_t input, output, kernel, stride, dilation, before, after;
    if (!(std::cin >> input >> output >> kernel >> stride >> dilation >> before >> after))
      return false;
    axis = kernel == 0
               ? torchpool::adaptive_axis(input, output)
               : torchpool::sliding_axis(input, output, kernel, stride, dilation, before, after);
  }
  return true;
}

inline void print_variants() {
  for (auto* variant = torchpool::cpu::Variant::first; variant != nullptr;
       variant = variant->next) {
    std::printf("%s %s\n", variant->has_run ? "ran" : "missed", variant->tag.name());
  }
}

inline std::string describe(const Geometry& g) {
  std::string text = "outer " + std::to_string(g.outer) + ", inner " + std::to_string(g.inner);
  for (const Axis& a : g.axes) {
    text += a.adaptive ? ", adaptive" : ", sliding";
    for (int64_t n :
         {a.input, a.output, a.kernel, a.stride, a.dilation, a.pad_before, a.pad_after}) {
      text += " " + std::to_string(n);
    }
  }
  return text;
}

}  // namespace harness
