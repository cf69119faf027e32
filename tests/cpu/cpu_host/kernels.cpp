// Holds every CPU kernel against the naive reference, without torch.
// `kernels COUNT FIRST` draws COUNT cases from seed FIRST on, and then reads more from its input.
#include <cstdio>
#include <cstdlib>
#include <numeric>
#include <tuple>
#include <utility>
#include <vector>

#include "../../cuda/cuda_host/fractional.h"
#include "../../cuda/cuda_host/reference.h"
#include "../../cuda/cuda_host/statistics.h"
#include "problems.h"
#include "reductions/statistics.h"
#include "tensor.h"

namespace harness {
namespace {

using namespace torchpool;

const Kernels kKernels;
std::string context;

template <class Number>
void expect(const char* what, const Tensor& tensor, const std::vector<Number>& expected,
            bool is_rounded = false) {
  for (int64_t i = 0; i < tensor.size; ++i) {
    const Number actual = tensor.get<Number>(i), exact = expected[i];
    if (actual == exact || (actual != actual && exact != exact)) continue;
    if (is_rounded && std::isfinite(exact)) {
      const double sums = tensor.dtype == DType::Float64 ? 1e-12 : 1e-5;
      const double relative = sums + std::ldexp(0.5, -fraction_bits(tensor.dtype));
      if (std::abs(actual - exact) <= sums + relative * std::abs(exact)) continue;
    }
    std::printf("%s: %s[%ld] is %.17g, not %.17g\n", context.c_str(), what, i, 1.0 * actual,
                1.0 * exact);
    std::exit(1);
  }
}

void require(bool holds, const char* what) {
  if (holds) return;
  std::printf("%s: it is not true that %s\n", context.c_str(), what);
  std::exit(1);
}

template <class Number>
class Check {
  using Numbers = std::vector<Number>;

 public:
  // A plain check has dense tensors and the usual taps, so that its geometry alone picks the
  // kernels.
  Check(const Geometry& g, DType dtype, Random& random, bool is_plain)
      : mask_(g),
        g_(g),
        dtype_(dtype),
        random_(random),
        is_plain_(is_plain),
        windows_(all_windows(g)),
        inputs_(g.outer * g.input_volume() * g.inner),
        outputs_(g.outer * g.output_volume() * g.inner) {
    const bool is_signed = dtype != DType::Bool && dtype != DType::UInt8 && dtype != DType::UInt16;
    if (!is_floating(dtype)) {
      highest_ = dtype == DType::Bool ? 1 : ~uint64_t{0} >> (64 - 8 * bytes_of(dtype) + is_signed);
    }
    lowest_ = is_floating(dtype) ? -highest_ : is_signed ? -highest_ - 1 : 0;
  }

  // From now on, the checks are of the kernels that take a mask.
  void draw_mask() {
    mask_ = DrawnMask(g_, !is_plain_, [&](int64_t end) { return random_.below(end); });
  }

  void maxima() {
    const bool is_max = !random_.one_in(3);
    const Extremum extremum = is_max ? Extremum::Max : Extremum::Min;
    const Numbers x = draw(inputs_);
    Numbers best(outputs_, is_max ? lowest_ : highest_);
    std::vector<int64_t> indices(outputs_, kNoIndex), positions(outputs_, kNoTap),
        winners = indices;
    for_each_term([&](int64_t out, int64_t in, const WindowElements&, const Element& element) {
      if (indices[out] == kNoIndex || (is_max ? x[in] > best[out] : x[in] < best[out]) ||
          x[in] != x[in]) {
        best[out] = x[in], winners[out] = in;
        indices[out] = element.index, positions[out] = element.kernel_position;
      }
    });
    Geometry g = g_;
    Tensor values(dtype_, outputs_, offset());
    if (is_masked()) {
      g.index_taps = needs_index_taps();
      Tensor input(dtype_, inputs_, offset()), taps(tap_type(g), outputs_);
      fill(input, x);
      kKernels.max_pool(g, dtype_, extremum, {input.data}, mask_, values.data, taps.data);
      expect("masked max", values, best);
      return expect("masked taps", taps, g.index_taps ? indices : positions);
    }
    with_source(x, /*transposed=*/false, [&](Source source) {
      kKernels.max_pool(g, dtype_, extremum, source, {}, values.data, nullptr);
    });
    expect("max", values, best);

    g.index_taps = needs_index_taps();
    Tensor with_taps(dtype_, outputs_, offset()), taps(tap_type(g), outputs_);
    with_source(x, /*transposed=*/false, [&](Source source) {
      kKernels.max_pool(g, dtype_, extremum, source, {}, with_taps.data, taps.data);
    });
    expect("max with taps", with_taps, best);
    expect("taps", taps, g.index_taps ? indices : positions);
    if (!g.index_taps) {
      Tensor decoded(DType::Int64, outputs_, offset());
      kKernels.taps_to_indices(g, taps.as<uint8_t>(), decoded.as<int64_t>());
      expect("indices", decoded, indices);
    }
    Tensor places(DType::Int64, outputs_, offset());
    for (int64_t i = 0; i < outputs_; ++i) places.set(i, indices[i]);
    require(kKernels.lie_in_own_windows(g, places.as<int64_t>()), "a winner's window is its own");
    if (!is_floating(dtype_)) return;

    const Numbers grad = draw(outputs_);
    Numbers scattered(inputs_), gathered(outputs_);
    for (int64_t i = 0; i < outputs_; ++i) {
      if (winners[i] != kNoIndex) scattered[winners[i]] += grad[i], gathered[i] = x[winners[i]];
    }
    Tensor input(dtype_, inputs_, offset()), grad_input(dtype_, inputs_, offset());
    fill(values, grad), fill(input, x);
    kKernels.scatter_taps(g, dtype_, values.data, taps.data, grad_input.data);
    expect("scatter", grad_input, scattered, /*is_rounded=*/true);
    kKernels.gather_taps(g, dtype_, input.data, taps.data, values.data);
    expect("gather", values, gathered);
  }

  void averages() {
    if (dtype_ == DType::Bool) return;
    const Divisor divisor{sometimes(5) ? random_.one_of({50, -1, 4}) : 0, random_.one_in(2)};
    std::vector<int64_t> present(outputs_);
    for_each_term([&](int64_t out, auto&&...) { ++present[out]; });
    const auto count_of = [&](int64_t out, const WindowElements& window) -> int64_t {
      if (divisor.fixed != 0) return divisor.fixed;
      return present[out] + (divisor.count_padding ? window.with_padding - window.real.size() : 0);
    };
    const Numbers x = draw(inputs_), grad = draw(outputs_);
    std::vector<std::conditional_t<std::is_integral_v<Number>, __int128_t, Number>> sums(outputs_);
    Numbers means(outputs_), spread(inputs_);
    std::vector<int64_t> counts(outputs_, 1);
    for_each_term([&](int64_t out, int64_t in, const WindowElements& window, const Element&) {
      counts[out] = count_of(out, window);
      sums[out] += x[in];
      if constexpr (!std::is_integral_v<Number>) spread[in] += grad[out] / counts[out];
    });
    Tensor result(dtype_, outputs_, offset());
    for (int64_t i = 0; i < outputs_; ++i) {
      means[i] = sums[i] / counts[i];
      if constexpr (std::is_integral_v<Number>) {  // Wraps around as the type does.
        Tensor& room = result;
        room.set<int64_t>(0, means[i]);
        means[i] = room.get<int64_t>(0);
      }
    }
    if (is_masked()) {
      Tensor input(dtype_, inputs_, offset());
      fill(input, x);
      kKernels.avg_pool(g_, dtype_, divisor, {input.data}, mask_, result.data);
      return expect("masked average", result, means, is_floating(dtype_));
    }
    with_source(x, /*transposed=*/false, [&](Source source) {
      kKernels.avg_pool(g_, dtype_, divisor, source, {}, result.data);
    });
    expect("average", result, means, is_floating(dtype_));
    if (!is_floating(dtype_)) return;
    Tensor grad_input(dtype_, inputs_, offset());
    with_source(grad, /*transposed=*/true, [&](Source source) {
      kKernels.avg_pool_transpose(g_, dtype_, divisor, source, grad_input.data);
    });
    expect("average's transpose", grad_input, spread, /*is_rounded=*/true);
  }

  void weighted_sums() {
    const auto is_adaptive = [](const Axis& axis) { return axis.adaptive; };
    if (!is_floating(dtype_) || std::any_of(g_.axes, g_.axes + kAxes, is_adaptive)) return;
    const DrawnWeights weights(g_, [&](int64_t end) { return random_.below(end); });
    for (const bool transposed : {false, true}) {
      const Numbers x = draw(transposed ? outputs_ : inputs_);
      std::vector<double> sums(transposed ? inputs_ : outputs_);
      for_each_term([&](int64_t out, int64_t in, const WindowElements&, const Element& element) {
        const double weight = weights.of(element);
        if (weight != 0) sums[transposed ? in : out] += weight * x[transposed ? out : in];
      });
      Tensor source(dtype_, x.size(), offset()), result(dtype_, sums.size(), offset());
      fill(source, x);
      kKernels.weighted_pool(g_, dtype_, weights, transposed, source.data, result.data);
      expect("weighted sum", result, sums, /*is_rounded=*/true);
    }
  }

  // The median, then a drawn quantile or an extremum and the mode, over a footprint unless plain.
  void order_statistics() {
    if (std::any_of(g_.axes, g_.axes + kAxes, [](const Axis& a) { return a.adaptive; })) return;
    const Numbers x = draw(inputs_);
    Tensor input(dtype_, inputs_, offset());
    fill(input, x);
    quantiles(x, input, {0.5}, {});
    DrawnFootprint footprint;
    if (sometimes(2) && g_.kernel_volume() < 1e6) {
      footprint = {g_, [&](int64_t end) { return random_.below(end); }};
    }
    const bool is_extremum = is_plain_ || random_.one_in(2);
    quantiles(x, input, {is_extremum ? random_.below(2) : random_.below(11) / 10.0, is_extremum},
              footprint);
    if (is_floating(dtype_)) return;
    Numbers modes(outputs_);
    for_each_window(
        x, [&](int64_t out, const Numbers& values, const auto&) { modes[out] = mode_of(values); },
        footprint);
    Tensor result(dtype_, outputs_, offset());
    kKernels.mode_pool(g_, dtype_, footprint, input.data, mask_, result.data);
    expect("mode", result, modes);
  }

  void quantiles(const Numbers& x, const Tensor& input, Quantile quantile,
                 const DrawnFootprint& footprint) {
    Geometry g = g_;
    g.index_taps = needs_index_taps();
    Numbers chosen(outputs_, !quantile.is_extremum ? 0 : quantile.q == 1 ? lowest_ : highest_);
    std::vector<int64_t> winners(outputs_, g.index_taps ? kNoIndex : kNoTap);
    const auto choose = [&](int64_t out, const Numbers& values, const auto& elements) {
      if (values.empty()) return;
      const size_t place = quantile_place(values, quantile.q);
      chosen[out] = values[place];
      winners[out] = g.index_taps ? elements[place].index : elements[place].kernel_position;
    };
    for_each_window(x, choose, footprint);
    Tensor result(dtype_, outputs_, offset()), taps(tap_type(g), outputs_);
    const bool has_taps = !sometimes(3);
    kKernels.quantile_pool(g, dtype_, quantile, footprint, input.data, mask_, result.data,
                           has_taps ? taps.data : nullptr);
    expect("quantile", result, chosen);
    if (has_taps) expect("quantile's taps", taps, winners);
  }

  void statistics() {
    if (!is_floating(dtype_)) return;
    Numbers x = draw(inputs_);
    Tensor input(dtype_, inputs_, offset());
    Tensor first(statistic_dtype(dtype_), outputs_), second(first.dtype, outputs_, offset());
    std::vector<double> firsts(outputs_), seconds(outputs_);
    const auto expect_both = [&](const char* what, const auto& statistic) {
      for_each_window(x, [&](int64_t out, const Numbers& values, const auto&) {
        std::tie(firsts[out], seconds[out]) = statistic(values);
      });
      expect(what, first, firsts, true), expect(what, second, seconds, true);
    };
    const double correction = random_.below(3) / 2.0, p = (2 + random_.below(12)) / 4.0, eps = 0.25;
    fill(input, x);
    kKernels.statistic_pool(g_, dtype_, {Statistics::place_of<Variance>(), correction}, input.data,
                            mask_, first.data, second.data);
    expect_both("variance", [&](const Numbers& v) { return variance_and_mean(v, correction); });
    if (!g_.is_global()) return;

    for (Number& value : x) value = std::isfinite(value) ? value : 1;
    fill(input, x);
    kKernels.statistic_pool(g_, dtype_, {Statistics::place_of<PowerMean>(), eps, &p}, input.data,
                            mask_, first.data, second.data);
    expect_both("GeM", [&](const Numbers& v) { return gem_and_slope(v, p, eps); });
    for (int64_t i = 0; i < outputs_; ++i) first.set(i, 1.0 + i % 3), second.set(i, i % 5 - 2.0);
    Tensor counts(first.dtype, outputs_);
    const auto first_of = [&](int64_t out) {
      return out / g_.inner * g_.input_volume() * g_.inner + out % g_.inner;
    };
    std::vector<double> present(outputs_);
    for_each_window(x, [&](int64_t out, const Numbers& values, const auto&) {
      counts.set(mask_.volume_of(first_of(out)), present[out] = values.size());
    });
    for (const int formula : {0, 1, 2}) {
      Tensor result(dtype_, inputs_, offset());
      kKernels.statistic_gradient(
          g_, dtype_, {formula, formula == 1 ? 1 : eps, &p},
          {second.data, first.data, second.data, is_masked() ? counts.data : nullptr},
          formula > 0 ? input.data : nullptr, mask_, result.data);
      std::vector<double> expected(inputs_);
      for (int64_t i = 0; i < inputs_; ++i) {
        const int64_t out = i / g_.inner / g_.input_volume() * g_.inner + i % g_.inner;
        const double center = first.get<double>(out), scale = second.get<double>(out);
        if (!mask_.has(i)) continue;
        expected[i] = gradient_formula(formula, x[i], scale, center, present[out], p, eps);
      }
      expect("statistic's gradient", result, expected, /*is_rounded=*/true);
    }
  }

  // Unpools onto the input's volume, and dilates the outputs.
  void moves() {
    const int64_t pooled = g_.output_volume(), volume = g_.input_volume(), inner = g_.inner;
    const Numbers x = draw(outputs_);
    Numbers unpooled(inputs_), kept(outputs_);
    std::vector<int64_t> owners(inputs_, -1);
    Tensor values(dtype_, outputs_), indices(DType::Int64, outputs_), result(dtype_, inputs_);
    fill(values, x);
    for (int64_t i = 0; i < outputs_; ++i) {
      const int64_t index = indices.as<int64_t>()[i] = random_.below(volume + 1) - 1;
      if (index == kNoIndex) continue;
      const int64_t at = (i / inner / pooled * volume + index) * inner + i % inner;
      if (owners[at] >= 0) kept[owners[at]] = 0;
      unpooled[at] = kept[owners[at] = i] = x[i];
    }
    const UnpoolGeometry g{g_.outer, pooled, volume, inner};
    kKernels.unpool(g, bytes_of(dtype_), values.data, indices.as<int64_t>(), result.data);
    expect("unpool", result, unpooled);
    Tensor back(dtype_, outputs_);
    kKernels.unpool_transpose(g, bytes_of(dtype_), result.data, indices.as<int64_t>(), back.data);
    expect("unpool's transpose", back, kept);

    const int64_t step = 2 + random_.below(2), rows = g_.outer * pooled;
    const DilateGeometry spread{2, {rows, inner}, {step, random_.one_of({1, 2, 3})}};
    Numbers dilated(spread.output(0) * spread.output(1), x[0]);
    for (int64_t i = 0; i < outputs_; ++i) {
      dilated[i / inner * step * spread.output(1) + i % inner * spread.step[1]] = x[i];
    }
    Tensor wide(dtype_, dilated.size());
    kKernels.dilate(spread, bytes_of(dtype_), values.data, values.data, wide.data);
    expect("dilate", wide, dilated);
  }

  // Pads the input's volume by a few elements in some mode.
  void pads() {
    const auto mode = static_cast<PaddingMode>(random_.below(5));
    PadGeometry g{g_.outer, {}, g_.inner};
    std::vector<int64_t> sources(g_.outer);  // The pixel that each of the result's repeats, or -1.
    std::iota(sources.begin(), sources.end(), 0);
    for (int a = 0; a < kAxes; ++a) {
      const int64_t length = g_.axes[a].input, limit = length > 1 || sometimes(4) ? 6 : 1;
      const auto& axis = g.axes[a] = {length, random_.below(limit), random_.below(limit), mode};
      for (const int64_t source : std::exchange(sources, {})) {
        for (int64_t x = -axis.before; x < length + axis.after; ++x) {
          sources.push_back(padding_source(mode, source, x, length));
        }
      }
    }
    const Numbers x = draw(inputs_);
    Numbers padded(sources.size() * g.inner), sums(inputs_);
    for (size_t i = 0; i < padded.size(); ++i) {
      const int64_t at = sources[i / g.inner] * g.inner + i % g.inner;
      if (at < 0) continue;
      padded[i] = x[at];
      if constexpr (!std::is_integral_v<Number>) sums[at] += x[at];
    }
    Tensor input(dtype_, inputs_, offset()), result(dtype_, padded.size(), offset());
    fill(input, x);
    kKernels.pad(g, bytes_of(dtype_), input.data, result.data);
    expect("pad", result, padded);
    if (!is_floating(dtype_)) return;
    kKernels.pad_transpose(g, dtype_, result.data, input.data);
    expect("pad's transpose", input, sums, /*is_rounded=*/true);
  }

 private:
  bool sometimes(int one_in) { return !is_plain_ && random_.one_in(one_in); }
  bool is_masked() const { return Mask(mask_).data != nullptr; }
  static DType tap_type(const Geometry& g) { return g.index_taps ? DType::Int64 : DType::UInt8; }
  bool needs_index_taps() {
    double taps = 1;
    for (const Axis& axis : g_.axes) taps *= axis.adaptive ? 256 : axis.kernel;
    return taps > kMaxByteTaps || sometimes(6);
  }
  int offset() { return sometimes(2) ? random_.one_of({1, 3}) : 0; }

  // Few distinct values, so that windows hold ties, and sometimes special ones.
  Numbers draw(int64_t size) {
    Numbers values(size);
    const int rarity = random_.one_of({0, 0, 2, 30, 3000});
    for (Number& value : values) {
      if constexpr (std::is_integral_v<Number>) {
        value = std::clamp(random_.below(25) - 12, lowest_, highest_);
        if (rarity > 0 && random_.one_in(rarity))
          value = random_.one_of({lowest_, highest_, lowest_ / 2});
      } else {
        constexpr double kSpecial[] = {NAN, -NAN, INFINITY, -INFINITY, -INFINITY, -0.0};
        value = (random_.below(25) - 12) / 4.0;
        if (rarity > 0 && random_.one_in(rarity)) value = kSpecial[random_.below(6)];
      }
    }
    return values;
  }

  static void fill(Tensor& tensor, const Numbers& values) {
    for (int64_t i = 0; i < tensor.size; ++i) tensor.set(i, values[i]);
  }

  // Calls f with the values as a dense tensor, a channel slice, a crop or a slice of batches.
  template <class F>
  void with_source(const Numbers& values, bool transposed, const F& f) {
    const auto gap = [&](bool may_have) { return may_have && sometimes(8) ? 3 : 0; };
    int64_t lengths[kAxes], size = g_.inner;
    Source source{};
    for (int a = kW; a >= 0; --a) {
      lengths[a] = g_.axes[a].sources(transposed);
      size = (source.pitches.axis[a] = size + gap(size > 1 && lengths[a] > 1)) * lengths[a];
    }
    source.pitches.plane = size + gap(size > 1);
    if (g_.outer % 2 == 0 && sometimes(4)) source.batches = 2;
    const int64_t per_batch = g_.outer / source.batches;
    source.batch_pitch = per_batch * source.pitches.plane + 5;
    const auto place_of = [&](int64_t i) {
      int64_t at = i % g_.inner;
      i /= g_.inner;
      for (int a = kW; a >= 0; i /= lengths[a--]) at += i % lengths[a] * source.pitches.axis[a];
      return at + i % per_batch * source.pitches.plane + i / per_batch * source.batch_pitch;
    };
    Tensor tensor(dtype_, place_of(values.size() - 1) + 1, offset());
    for (size_t i = 0; i < values.size(); ++i) tensor.set(place_of(i), values[i]);
    source.data = tensor.data;
    f(source);
  }

  // Calls f(offset in the output, offset in the input, window, element), in each window's order.
  template <class F>
  void for_each_term(const F& f) const {
    int64_t out = 0;
    for (int64_t plane = 0; plane < g_.outer; ++plane) {
      for (const WindowElements& window : windows_) {
        for (const Element& element : window.real) {
          const int64_t in = (plane * g_.input_volume() + element.index) * g_.inner;
          for (int64_t c = 0; c < g_.inner; ++c) {
            if (mask_.has(in + c)) f(out + c, in + c, window, element);
          }
        }
        out += g_.inner;
      }
    }
  }

  // Calls f(offset in the output, present values, their elements).
  template <class F>
  void for_each_window(const Numbers& x, const F& f, const DrawnFootprint& footprint = {}) const {
    Numbers values;
    std::vector<Element> elements;
    for (int64_t out = 0; out < outputs_; ++out) {
      const int64_t pixel = out / g_.inner, plane = pixel / windows_.size();
      values.clear(), elements.clear();
      for (const Element& element : windows_[pixel % windows_.size()].real) {
        const int64_t in = (plane * g_.input_volume() + element.index) * g_.inner + out % g_.inner;
        if (!mask_.has(in) || !footprint.has(element.kernel_position)) continue;
        values.push_back(x[in]), elements.push_back(element);
      }
      f(out, values, elements);
    }
  }

  DrawnMask mask_;
  const Geometry g_;
  const DType dtype_;
  Random& random_;
  const bool is_plain_;
  const std::vector<WindowElements> windows_;
  const int64_t inputs_, outputs_;
  Number lowest_, highest_ = std::numeric_limits<Number>::infinity();
};

enum class Kind { Listed, ListedWithMask, ListedForOrder, Drawn };

void check(const std::string& name, const Geometry& g, DType dtype, Random& random, Kind kind) {
  context = name + ", type " + std::to_string(static_cast<int>(dtype)) + ", " + describe(g);
  const bool is_plain = kind != Kind::Drawn;
  const auto run = [&](auto&& all) {
    if (kind == Kind::ListedForOrder) return all.order_statistics();
    if (kind != Kind::ListedWithMask) all.maxima(), all.averages();
    if (kind == Kind::Drawn) all.weighted_sums();
    if (random.one_in(8)) all.moves(), all.pads();
    if (!is_plain && random.one_in(4)) all.order_statistics(), all.statistics();
    if (is_plain ? kind == Kind::ListedWithMask : random.one_in(3)) {
      all.draw_mask(), all.maxima(), all.averages(), all.order_statistics(), all.statistics();
    }
  };
  is_floating(dtype) ? run(Check<double>(g, dtype, random, is_plain))
                     : run(Check<int64_t>(g, dtype, random, is_plain));
}

// Some samples and indices are wild.
void check_fractional(const std::string& name, Random& random) {
  const DType dtype = static_cast<DType>(random.below(4));
  context = name + ", fractional, type " + std::to_string(static_cast<int>(dtype));
  FractionalGeometry g{random.one_in(2) ? 2 : 3, random.one_of({1, 2}), {}, random.one_of({1, 3})};
  for (int a = kAxes - g.rank; a < kAxes; ++a) {
    const int64_t length = 1 + random.below(random.one_of({4, g.rank == 2 ? 90 : 16}));
    const int64_t kernel = std::min(length, random.one_of({1, 2, 2, 3, 5}));
    const int64_t most = length - kernel + 1;
    g.axes[a] = {length, random.one_of({most, 1 + random.below(most)}), kernel};
  }
  Tensor input(dtype, g.volumes() * g.input_volume()), samples(dtype, g.volumes() * g.rank);
  Tensor output(dtype, g.volumes() * g.output_volume()), values(dtype, output.size);
  Tensor indices(DType::Int64, output.size), sums(dtype, input.size);
  const auto draw = [&](Tensor& tensor, int64_t steps, int rarity) {
    constexpr double kSpecial[] = {NAN, INFINITY, -INFINITY, -3, 1024};
    for (int64_t i = 0; i < tensor.size; ++i) {
      const bool is_special = rarity > 0 && random.one_in(rarity);
      tensor.set(i, is_special ? kSpecial[random.below(5)] : 1.0 * random.below(steps + 1) / steps);
    }
  };
  draw(input, 8, random.one_of({0, 2, 30})), draw(samples, 64, 20), draw(values, 8, 0);
  kKernels.fractional_max_pool(g, dtype, input.data, samples.data, output.data,
                               indices.as<int64_t>());
  std::vector<double> maxima, expected(sums.size);
  std::vector<int64_t> winners;
  for (const auto [volume, index, value] : fractional_winners(
           g, fraction_bits(dtype) + 1, [&](int64_t i) { return input.get<double>(i); },
           [&](int64_t i) { return samples.get<double>(i); })) {
    if (!winners.empty()) {
      expected[volume * g.input_volume() + index] += values.get<double>(winners.size());
    }
    maxima.push_back(value), winners.push_back(index);
  }
  expect("output", output, maxima), expect("indices", indices, winners);
  indices.set(0, random.one_of({-1, g.input_volume(), int64_t{1} << 40}));
  kKernels.fractional_scatter(g, dtype, values.data, indices.as<int64_t>(), sums.data);
  expect("sums", sums, expected, /*is_rounded=*/true);
}

// The average of every two neighbouring 16-bit floats is a tie, which must go to the even one.
void check_rounding(DType dtype) {
  constexpr int kCount = 1 << 16;
  context = "rounding of type " + std::to_string(static_cast<int>(dtype));
  Tensor all(dtype, kCount), halved(dtype, kCount - 1);
  for (int i = 0; i < kCount; ++i) all.as<uint16_t>()[i] = i;
  std::vector<double> expected(kCount - 1);
  for (int i = 0; i + 1 < kCount; ++i) {
    const double sum =
        static_cast<float>(all.get<double>(i)) + static_cast<float>(all.get<double>(i + 1));
    expected[i] = std::isfinite(sum) ? all.get<double>(i + i % 2) : sum;
  }
  kKernels.avg_pool(geometry(1, {sliding(kCount, 2)}), dtype, {}, {all.data}, {}, halved.data);
  expect("average", halved, expected);
}

}  // namespace
}  // namespace harness

int main(int, char** argv) {
  using namespace harness;
  constexpr int kTypes = static_cast<int>(DType::Int64) + 1;
  const int first = std::atoi(argv[2]);
  for (int seed = first; seed < first + std::atoi(argv[1]); ++seed) {
    Random random(seed);
    const Geometry g = draw_geometry(random);
    const DType dtype = static_cast<DType>(random.below(random.one_in(2) ? 4 : kTypes));
    check("case " + std::to_string(seed), g, dtype, random, Kind::Drawn);
    check_fractional("case " + std::to_string(seed), random);
  }
  check_rounding(DType::Float16), check_rounding(DType::BFloat16);
  Random random(0);
  int kind;
  for (Geometry g; read_geometry(g) && std::cin >> kind;) {
    for (int type = 0; type < kTypes; ++type) {
      check("a listed case", g, static_cast<DType>(type), random, static_cast<Kind>(kind));
    }
  }
  print_variants();
}
