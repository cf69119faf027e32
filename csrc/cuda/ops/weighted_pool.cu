// The weighted sum of each window, and its transpose.
#include "cuda/kernels/average.cuh"

namespace torchpool {
namespace cuda {

template <class T, bool kTransposed>
struct WeightedSum : Sum<T, T, kTransposed, false> {
  using Total = Math<T>;
  static constexpr bool kWeighsTaps = true;
  static constexpr Traits kTraits = [] {
    Traits traits = Sum<T, T, kTransposed, false>::traits(kFloatTuning<T>, sizeof(Total));
    traits.weighs_taps = true;
    return traits;
  }();

  const Total* weights;  // Of W, H and D.
  Total scale;

  template <class Int>
  TORCHPOOL_DEVICE Total tap_weight(const Dimension<Int>& axis, Int tap) const {
    return weights[axis.first_weight + tap];
  }

  template <int N, class Label>
  TORCHPOOL_DEVICE static Total term(const Pack<T, N>& pack, int lane, Label column, Label) {
    return widen(pack[lane]) * column.weight;
  }

  template <class Label>
  TORCHPOOL_DEVICE static Total lift(Total row, Label label) {
    return row * label.weight;
  }

  template <class Where, int N, class Int>
  TORCHPOOL_DEVICE void store(Where where, const Total (&sums)[N], const BoxFacts<Int>&) const {
    this->store_each(where, sums, [&](Total sum) { return sum * scale; });
  }
};

}  // namespace cuda

using namespace cuda;
namespace {

template <class Real>
struct Chunk {
  Real weights[kBlock];
};

template <class Real>
__global__ void __launch_bounds__(kBlock)
    upload_kernel(const __grid_constant__ Chunk<Real> chunk, Real* to) {
  to[threadIdx.x] = chunk.weights[threadIdx.x];
}

// As the arguments of kernels: a copy from the host would wait, and could not join a CUDA graph.
template <class Real>
Workspace upload(const Geometry& g, const Weights& weights) {
  std::vector<Real> all;
  for (int a = kW; a >= 0; --a)
    all.insert(all.end(), weights.axes[a], weights.axes[a] + g.axes[a].kernel);
  all.resize(ceil_div(all.size(), kBlock) * kBlock);
  const Workspace memory = allocate(all.size() * sizeof(Real));
  for (size_t first = 0; first < all.size(); first += kBlock) {
    Chunk<Real> chunk;
    std::copy_n(&all[first], kBlock, chunk.weights);
    launch(upload_kernel<Real>, 1, kBlock, 0, chunk, static_cast<Real*>(memory.get()) + first);
  }
  return memory;
}

template <class T, bool kTransposed>
void sum_at_once(const Geometry& g, const Weights& weights, const void* source, void* result) {
  const Workspace memory = upload<Math<T>>(g, weights);
  const WeightedSum<T, kTransposed> op{
      {source, result}, static_cast<Math<T>*>(memory.get()), static_cast<Math<T>>(weights.scale)};
  reduce(op, g);
}

template <class In, class Out>
__global__ void __launch_bounds__(kBlock) convert_kernel(int64_t count, const In* from, Out* to) {
  for_each_element(
      count, [&](int64_t i) { return from[i]; },
      [&](int64_t i, In value) { to[i] = narrow<Out>(widen(value)); });
}

template <class T, bool kTransposed>
void sum(const Geometry& g, const Weights& weights, const void* source, void* result) {
  const auto passes = separate(g, WeightedSum<T, kTransposed>::kTraits, sizeof(Math<T>), limits());
  if (passes.empty()) return sum_at_once<T, kTransposed>(g, weights, source, result);
  if constexpr (std::is_same_v<T, Math<T>>) {
    const auto run = [&](T, T, const Pass& pass, const void* from, void* to) {
      Weights own;
      own.axes[kW] = weights.axes[pass.axis];
      if (to == result) own.scale = weights.scale;
      sum_at_once<T, kTransposed>(pass.geometry, own, from, to);
    };
    run_in_turn<T>(passes, kTransposed, source, result, run);
  } else {
    // Passes that change the type are too rare to be worth their build time.
    const int64_t sources = result_count(g, !kTransposed), results = result_count(g, kTransposed);
    const Workspace memory = allocate((sources + results) * sizeof(float));
    float *const from = static_cast<float*>(memory.get()), *const to = from + sources;
    launch_elementwise(convert_kernel<T, float>, sources, static_cast<const T*>(source), from);
    sum<float, kTransposed>(g, weights, from, to);
    launch_elementwise(convert_kernel<float, T>, results, to, static_cast<T*>(result));
  }
}

}  // namespace

void Kernels::weighted_pool(const Geometry& g, DType dtype, const Weights& weights, bool transposed,
                            const void* source, void* output) const {
  with_float_type(dtype, [&](auto type) {
    using T = decltype(type);
    (transposed ? sum<T, true> : sum<T, false>)(g, weights, source, output);
  });
}

}  // namespace torchpool
