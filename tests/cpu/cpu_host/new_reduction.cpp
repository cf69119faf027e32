// A statistic and a reduction that the engines have never seen, in one file.
#include <cstdio>
#include <vector>

#include "../../cuda/cuda_host/reference.h"
#include "cpu/reduce.h"
#include "cpu/reductions/statistic.h"
#include "problems.h"

namespace {

using namespace torchpool;
using namespace torchpool::cpu;

// The least that a statistic can be.
template <class L>
struct MeanSquare : Statistic {
  using Real = typename L::Real;
  using V = typename L::V;

  struct State {
    V count, squares;
  };

  explicit MeanSquare(const Formula&) {}

  State of(V count, V x) const { return {count, x * x}; }
  State merge(State a, State b) const { return {a.count + b.count, a.squares + b.squares}; }
  Results<V> result(State s) const { return {s.squares / L::larger(s.count, V{} + 1)}; }
};

// The mean and the mean square of the elements that a mask keeps, for the tuned engines too. It has
// two inputs, two outputs and a state of three fields.
struct MaskedMoments : Reduction<MaskedMoments, OneOf<float>, float, 3> {
  static constexpr int kInputs = 2, kOutputs = 2;
  static constexpr bool kHasStencil = true;
  static constexpr int kFixedStrides = 3;

  using Reduction::Reduction;

  template <class Loader>
  Item read(const Loader& loader, int64_t at) const {
    const auto is_kept = loader.template get<Bits>(input<uint8_t>(1), at) != 0;
    const V x = keep(is_kept, loader.template get<V>(input<float>(0), at));
    return {keep(is_kept, splat<V>(1)), x, x * x};
  }

  State merge(State a, State b) const { return a + b; }

  template <class Storer>
  void write(const Storer& storer, int64_t at, Item item) const {
    const V count = Isa::larger(item[0], splat<V>(1));
    storer.put(output<float>(0), at, item[1] / count);
    storer.put(output<float>(1), at, item[2] / count);
  }
};

bool is_right(const Geometry& g, harness::Random& random) {
  std::vector<float> x(g.outer * g.input_volume() * g.inner);
  std::vector<uint8_t> mask(x.size());
  for (size_t i = 0; i < x.size(); ++i)
    mask[i] = !random.one_in(4), x[i] = mask[i] ? random.below(7) : NAN;
  std::vector<float> means(g.outer * g.output_volume() * g.inner), squares(means.size());
  const Operands operands{{{x.data(), DType::Float32}, {mask.data(), DType::Bool}},
                          {{means.data(), DType::Float32}, {squares.data(), DType::Float32}}};
  reduce({g, /*transposed=*/false, {x.data()}}, MaskedMoments(operands));
  std::vector<float> statistics(means.size());
  reduce_masked_by<StatisticReduction<MeanSquare<VectorLanes<float>>>>(
      {g, /*transposed=*/false, {x.data()}, {}, {mask.data()}}, {},
      forward_operands(DType::Float32, x.data(), {mask.data()},
                       {statistics.data(), DType::Float32}),
      Formula{});

  const auto windows = harness::all_windows(g);
  for (size_t out = 0; out < means.size(); ++out) {
    const int64_t pixel = out / g.inner, plane = pixel / g.output_volume();
    float count = 0, sum = 0, square = 0;  // Of small whole numbers, so exact in any order.
    for (const harness::Element& element : windows[pixel % g.output_volume()].real) {
      const int64_t in = (plane * g.input_volume() + element.index) * g.inner + out % g.inner;
      if (mask[in]) count += 1, sum += x[in], square += x[in] * x[in];
    }
    count = std::max(count, 1.0f);
    if (means[out] != sum / count || squares[out] != square / count) return false;
    if (statistics[out] != squares[out]) return false;
  }
  return true;
}

}  // namespace

int main() {
  for (int seed = 0; seed < 800; ++seed) {
    harness::Random random(seed);
    const Geometry g = harness::draw_geometry(random);
    if (is_right(g, random)) continue;
    std::printf("case %d is wrong: %s\n", seed, harness::describe(g).c_str());
    return 1;
  }
  harness::print_variants();
}
