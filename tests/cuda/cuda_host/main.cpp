// Reads one case a line, runs it on the emulated GPU and compares the result with its definition.
//
//   operation type [key count value...]...
//
// Answers each with "ok" or the first wrong element, a tab, and every launch as
// kernel address:blocks:shared bytes.
#include <functional>
#include <iostream>
#include <map>
#include <random>
#include <sstream>

#include "buffer.h"
#include "device.h"
#include "fractional.h"
#include "reductions/statistics.h"
#include "reference.h"
#include "statistics.h"

namespace harness {
namespace {

using namespace torchpool;

struct Mismatch {
  std::string message;
};

// An exact result, and the total size of what was added to make it.
struct Expected {
  Number value = 0, magnitude = 0;

  void add(Number term) { value += term, magnitude += std::fabs(term); }
};

void compare(const char* name, const Buffer& actual, const std::vector<Expected>& expected) {
  for (int64_t i = 0; i < actual.count; ++i) {
    const auto [value, magnitude] = expected[i];
    const Number got = actual[i], epsilon = actual.type.epsilon;
    if (got == value || (std::isnan(got) && std::isnan(value))) continue;
    if (magnitude > 0 && std::isfinite(value)) {
      const Number subnormal = actual.type.dtype == DType::Float16 ? 0x1p-25 : 0;
      const Number rounding = std::max(epsilon / 2 * std::fabs(value), subnormal);
      const Number summing = (actual.type.size == 8 ? 1e-13 : 1e-5) * magnitude;
      if (std::fabs(got - value) <= rounding + summing) continue;
    }
    std::ostringstream message;
    message << name << '[' << i << "] is " << got << ", not " << value;
    throw Mismatch{message.str()};
  }
}

class Case {
 public:
  explicit Case(const std::string& line) : random_(std::hash<std::string>()(line)) {
    std::istringstream words(line);
    std::string type_name, key;
    words >> operation_ >> type_name;
    for (const Type& type : kTypes) {
      if (type.name == type_name) type_ = &type;
    }
    for (size_t count; words >> key >> count;) {
      options_[key].resize(count);
      for (int64_t& value : options_[key]) words >> value;
    }
    const cuda::Limits usual;
    limits = {option("max_offset", usual.max_offset), option("max_blocks", usual.max_blocks),
              option("busy_threads", usual.busy_threads),
              static_cast<int>(option("shared_bytes", usual.shared_bytes))};
    dry_run = option("dry");
    g_.outer = option("outer", 1);
    g_.inner = option("inner", 1);
    g_.index_taps = option("index_taps");
    for (int a = 0; a < kAxes; ++a) {
      const std::vector<int64_t>& v = options_[std::string(1, "dhw"[a])];
      if (v.size() == 2) g_.axes[a] = adaptive_axis(v[0], v[1]);
      if (v.size() == 7) g_.axes[a] = sliding_axis(v[0], v[1], v[2], v[3], v[4], v[5], v[6]);
    }
    mask_ = DrawnMask(g_);
    if (!dry_run) windows_ = all_windows(g_);
    if (!dry_run && (option("mask") || is_masked())) {
      mask_ = DrawnMask(g_, /*may_share=*/true, [&](int64_t end) { return below(end); });
    }
    if (option("footprint"))
      footprint_ = DrawnFootprint(g_, [&](int64_t end) { return below(end); });
  }

  void run() {
    const std::map<std::string, std::function<void()>> checks = {
        {"max", [&] { max_pool(false); }},
        {"max_taps", [&] { max_pool(true); }},
        {"scatter", [&] { move_by_taps(true); }},
        {"gather", [&] { move_by_taps(false); }},
        {"indices", [&] { taps_to_indices(); }},
        {"avg", [&] { average(false); }},
        {"avg_transpose", [&] { average(true); }},
        {"weighted", [&] { weighted_sum(false); }},
        {"weighted_transpose", [&] { weighted_sum(true); }},
        {"unpool", [&] { unpool(false); }},
        {"unpool_transpose", [&] { unpool(true); }},
        {"own_windows", [&] { own_windows(); }},
        {"pad", [&] { pad(false); }},
        {"pad_transpose", [&] { pad(true); }},
        {"slice", [&] { slice(); }},
        {"fractional", [&] { fractional(); }},
        {"dilate", [&] { dilate(); }},
        {"masked_max", [&] { max_pool(true); }},
        {"masked_avg", [&] { average(false); }},
        {"quantile", [&] { quantile(); }},
        {"mode", [&] { mode(); }},
        {"var_mean", [&] { statistics(false); }},
        {"gem", [&] { statistics(true); }},
        {"statistic_gradient", [&] { statistic_gradient(); }}};
    checks.at(operation_)();
  }

 private:
  int64_t option(const std::string& key, int64_t otherwise = 0) {
    return options_[key].empty() ? otherwise : options_[key][0];
  }

  bool is_masked() const { return operation_.rfind("masked", 0) == 0; }
  int64_t below(int64_t bound) { return random_() % bound; }
  int64_t inputs() const { return g_.outer * g_.input_volume() * g_.inner; }
  int64_t outputs() const { return g_.outer * g_.output_volume() * g_.inner; }
  const Type& tap_type() const { return g_.index_taps ? kInt64 : kUInt8; }
  Number tap_of(const Element& e) const { return g_.index_taps ? e.index : e.kernel_position; }
  Number no_tap() const { return g_.index_taps ? kNoIndex : kNoTap; }

  // Each bit of "misaligned" moves one of the case's buffers.
  Buffer buffer(const Type& type, int64_t count) {
    const bool misaligned = option("misaligned") >> buffers_++ & 1;
    return Buffer(type, dry_run ? 0 : count, misaligned ? 1 + 2 * below(4) : 0);
  }

  // Values that tie within most windows. A few windows hold an infinity or some NaNs.
  Buffer sample(int64_t count) {
    Buffer values = buffer(*type_, count);
    int64_t taps = 2;
    for (const WindowElements& w : windows_) taps = std::max<int64_t>(taps, w.real.size());
    const bool constant = option("constant");
    for (int64_t i = 0; i < values.count; ++i) {
      const Number fraction = below(taps + 1) / static_cast<Number>(taps);
      const int64_t special = below(40 * taps);
      if (type_->epsilon == 0) {
        values.set(i, std::round(type_->lowest + fraction * (type_->highest - type_->lowest)));
      } else if (constant) {
        values.set(i, 0.1);
      } else if (special < 2) {
        values.set(i, special == 0 ? NAN : below(2) ? INFINITY : -INFINITY);
        if (special == 0) values.set(i - g_.inner * below(std::min(i / g_.inner + 1, taps)), NAN);
      } else {
        values.set(i, 5 * fraction - 2);
      }
    }
    return values;
  }

  // Calls `f` with each output's offset, its window, and the offset of its volume and channel.
  template <class F>
  void for_each_output(const F& f) const {
    int64_t output = 0;
    for (int64_t o = 0; o < g_.outer && !dry_run; ++o) {
      for (const WindowElements& window : windows_) {
        for (int64_t c = 0; c < g_.inner; ++c) {
          f(output++, window, o * g_.input_volume() * g_.inner + c);
        }
      }
    }
  }

  std::vector<Element> present(const WindowElements& window, int64_t base) const {
    std::vector<Element> elements;
    for (const Element& element : window.real) {
      if (!footprint_.has(element.kernel_position)) continue;
      if (mask_.has(base + element.index * g_.inner)) elements.push_back(element);
    }
    return elements;
  }

  std::vector<Number> values_of(const std::vector<Element>& elements, const Buffer& input,
                                int64_t base) const {
    std::vector<Number> values;
    for (const Element& element : elements)
      values.push_back(input[base + element.index * g_.inner]);
    return values;
  }

  void max_pool(bool with_taps) {
    const bool minimum = option("minimum");
    const Number loser = minimum ? type_->highest : type_->lowest;
    Buffer input = sample(inputs());
    for (int64_t i = 0; i < input.count / 6; ++i) input.set(i, loser);
    const Buffer output = buffer(*type_, outputs()), taps = buffer(tap_type(), outputs());
    const Extremum extremum = minimum ? Extremum::Min : Extremum::Max;
    kernels_.max_pool(g_, type_->dtype, extremum, {input.data()}, mask_, output.data(),
                      with_taps ? taps.data() : nullptr);
    std::vector<Expected> values(output.count, {loser}), winners(taps.count, {no_tap()});
    for_each_output([&](int64_t i, const WindowElements& window, int64_t base) {
      const std::vector<Element> elements = present(window, base);
      for (const Element& element : elements) {
        const Number value = input[base + element.index * g_.inner], best = values[i].value;
        if (&element == &elements[0] || std::isnan(value) ||
            (minimum ? value < best : value > best)) {
          values[i].value = value;
          winners[i].value = tap_of(element);
        }
      }
    });
    compare("output", output, values);
    if (with_taps) compare("taps", taps, winners);
  }

  // Mostly real taps, and some that are anything but. Also gives the index that each one names.
  Buffer sample_taps(std::vector<Expected>& indices) {
    Buffer taps = buffer(tap_type(), outputs());
    indices.assign(taps.count, {kNoIndex});
    for_each_output([&](int64_t i, const WindowElements& window, int64_t) {
      const int64_t wild[] = {-1, -2, g_.input_volume(), (int64_t{1} << 32) + below(4), INT64_MIN};
      if (window.real.empty() || below(5) == 0) {
        taps.set(i, g_.index_taps ? wild[below(5)] : below(2) ? below(256) : below(16));
      } else {
        taps.set(i, tap_of(window.real[below(window.real.size())]));
      }
      const Number tap = taps[i];
      for (const Element& element : window.real) {
        if (tap_of(element) == tap) indices[i].value = element.index;
      }
    });
    return taps;
  }

  void move_by_taps(bool scatter) {
    std::vector<Expected> indices;
    const Buffer source = sample(scatter ? outputs() : inputs());
    const Buffer result = buffer(*type_, scatter ? inputs() : outputs());
    const Buffer taps = sample_taps(indices);
    const auto kernel = scatter ? &Kernels::scatter_taps : &Kernels::gather_taps;
    (kernels_.*kernel)(g_, type_->dtype, source.data(), taps.data(), result.data());
    std::vector<Expected> expected(result.count);
    for_each_output([&](int64_t i, const WindowElements&, int64_t base) {
      if (indices[i].value == kNoIndex) return;
      const int64_t at = base + static_cast<int64_t>(indices[i].value) * g_.inner;
      scatter ? expected[at].add(source[i]) : void(expected[i].value = source[at]);
    });
    compare("result", result, expected);
  }

  void taps_to_indices() {
    std::vector<Expected> expected;
    const Buffer taps = sample_taps(expected), indices = buffer(kInt64, outputs());
    kernels_.taps_to_indices(g_, taps.data<uint8_t>(), indices.data<int64_t>());
    compare("indices", indices, expected);
  }

  void average(bool transposed) {
    const Divisor divisor{option("divisor"), option("count_padding") != 0};
    const Buffer source = sample(transposed ? outputs() : inputs());
    const Buffer result = buffer(*type_, transposed ? inputs() : outputs());
    transposed
        ? kernels_.avg_pool_transpose(g_, type_->dtype, divisor, {source.data()}, result.data())
        : kernels_.avg_pool(g_, type_->dtype, divisor, {source.data()}, mask_, result.data());
    std::vector<Expected> expected(result.count);
    for_each_output([&](int64_t i, const WindowElements& window, int64_t base) {
      const std::vector<Element> elements = present(window, base);
      const int64_t padding = divisor.count_padding ? window.with_padding - window.real.size() : 0;
      const int64_t count = divisor.fixed ? divisor.fixed : elements.size() + padding;
      __int128 integer_sum = 0;
      for (const Element& element : elements) {
        const int64_t at = base + element.index * g_.inner;
        if (type_->epsilon == 0) {
          integer_sum += static_cast<int64_t>(source[at]);
        } else {
          expected[transposed ? at : i].add(source[transposed ? i : at] / count);
        }
      }
      if (integer_sum != 0) {
        const int64_t quotient = integer_sum / count;
        expected[i].value = type_->read(&quotient);  // Wraps as a cast does.
      }
    });
    compare("result", result, expected);
  }

  void weighted_sum(bool transposed) {
    const DrawnWeights weights(g_, [&](int64_t end) { return below(end); });
    const Buffer source = sample(transposed ? outputs() : inputs());
    const Buffer result = buffer(*type_, transposed ? inputs() : outputs());
    kernels_.weighted_pool(g_, type_->dtype, weights, transposed, source.data(), result.data());
    std::vector<Expected> expected(result.count);
    for_each_output([&](int64_t i, const WindowElements& window, int64_t base) {
      for (const Element& element : window.real) {
        const int64_t at = base + element.index * g_.inner;
        const double weight = weights.of(element);
        if (weight != 0) expected[transposed ? at : i].add(source[transposed ? i : at] * weight);
      }
    });
    compare("result", result, expected);
  }

  void quantile() {
    const Quantile quantile{option("percent", 50) / 100.0, option("extremum") != 0};
    const Number loser = quantile.q == 0 ? type_->highest : type_->lowest;
    const bool with_taps = !option("no_taps");
    Buffer input = sample(inputs());
    for (int64_t i = 0; i < input.count; ++i) {
      if (i < input.count / 8) input.set(i, loser);
      if (i > input.count * 7 / 8 && below(8) > 0) input.set(i, below(2) ? 0.0 : -0.0);
    }
    const Buffer output = buffer(*type_, outputs()), taps = buffer(tap_type(), outputs());
    kernels_.quantile_pool(g_, type_->dtype, quantile, footprint_, input.data(), mask_,
                           output.data(), with_taps ? taps.data() : nullptr);
    std::vector<Expected> results(output.count, {quantile.is_extremum ? loser : 0});
    std::vector<Expected> winners(taps.count, {no_tap()});
    for_each_output([&](int64_t i, const WindowElements& window, int64_t base) {
      const std::vector<Element> elements = present(window, base);
      if (elements.empty()) return;
      const std::vector<Number> values = values_of(elements, input, base);
      const size_t place = quantile_place(values, quantile.q);
      results[i].value = values[place], winners[i].value = tap_of(elements[place]);
    });
    compare("output", output, results);
    if (with_taps) compare("taps", taps, winners);
  }

  void mode() {
    const Buffer input = sample(inputs()), output = buffer(*type_, outputs());
    kernels_.mode_pool(g_, type_->dtype, footprint_, input.data(), mask_, output.data());
    std::vector<Expected> modes(output.count);
    for_each_output([&](int64_t i, const WindowElements& window, int64_t base) {
      modes[i].value = mode_of(values_of(present(window, base), input, base));
    });
    compare("output", output, modes);
  }

  const Type& statistic_type() const { return kTypes[type_->dtype == DType::Float64]; }

  Buffer finite_sample(int64_t count) {
    Buffer values = sample(count);
    for (int64_t i = 0; i < values.count; ++i) {
      if (!std::isfinite(values[i])) values.set(i, 1);
    }
    return values;
  }

  void statistics(bool is_gem) {
    const double correction = below(3) / 2.0, p = (2 + below(12)) / 4.0, eps = 0.25;
    const Buffer input = is_gem ? finite_sample(inputs()) : sample(inputs());
    const Buffer first = buffer(statistic_type(), outputs()),
                 second = buffer(first.type, outputs());
    const Formula formula = is_gem ? Formula{Statistics::place_of<PowerMean>(), eps, &p}
                                   : Formula{Statistics::place_of<Variance>(), correction};
    kernels_.statistic_pool(g_, type_->dtype, formula, input.data(), mask_, first.data(),
                            second.data());
    std::vector<Expected> firsts(first.count), seconds(second.count);
    for_each_output([&](int64_t i, const WindowElements& window, int64_t base) {
      const std::vector<Number> values = values_of(present(window, base), input, base);
      const auto [a, b] =
          is_gem ? gem_and_slope(values, p, eps) : variance_and_mean(values, correction);
      firsts[i] = {a, 3}, seconds[i] = {b, 3};
    });
    compare("first", first, firsts), compare("second", second, seconds);
  }

  void statistic_gradient() {
    const int formula = option("formula");
    const double p = 2.5, eps = 0.25;
    const Buffer input = finite_sample(inputs()), output = buffer(*type_, inputs());
    Buffer scale = buffer(statistic_type(), outputs()), center = buffer(scale.type, outputs());
    for (int64_t i = 0; i < scale.count; ++i) scale.set(i, i % 5 - 2), center.set(i, 1 + i % 3);
    Buffer counts = buffer(scale.type, outputs());
    for_each_output([&](int64_t, const WindowElements& window, int64_t base) {
      counts.set(mask_.volume_of(base), present(window, base).size());
    });
    const Coefficients given{scale.data(), center.data(), scale.data(),
                             option("mask") ? counts.data() : nullptr};
    kernels_.statistic_gradient(g_, type_->dtype, {formula, formula == 1 ? 1 : eps, &p}, given,
                                formula > 0 ? input.data() : nullptr, mask_, output.data());
    std::vector<Expected> expected(output.count);
    for_each_output([&](int64_t i, const WindowElements& window, int64_t base) {
      for (const Element& element : present(window, base)) {
        const int64_t at = base + element.index * g_.inner;
        const double count = counts[mask_.volume_of(base)];
        expected[at] = {gradient_formula(formula, input[at], scale[i], center[i], count, p, eps),
                        10};
      }
    });
    compare("output", output, expected);
  }

  // Each index is a tap of its window or outside the volume, but for one if there is a `stray`.
  void own_windows() {
    std::vector<Expected> unused;
    g_.index_taps = true;
    Buffer indices = sample_taps(unused);
    if (!options_["stray"].empty()) indices.set(indices.count - 1, option("stray"));
    kernels_.lie_in_own_windows(g_, indices.data<int64_t>());
  }

  // The axes are those of windows of one tap.
  void pad(bool transposed) {
    const auto mode = static_cast<PaddingMode>(option("mode"));
    PadGeometry g{g_.outer, {}, g_.inner};
    std::vector<int64_t> sources{0};
    for (int a = 0; a < kAxes; ++a) {
      const Axis& axis = g_.axes[a];
      g.axes[a] = {axis.input, axis.pad_before, axis.pad_after, mode};
      std::vector<int64_t> longer;
      for (size_t i = 0; i < sources.size() && !dry_run; ++i) {
        for (int64_t x = -axis.pad_before; x < axis.input + axis.pad_after; ++x) {
          longer.push_back(padding_source(mode, sources[i], x, axis.input));
        }
      }
      sources = longer;
    }
    const Buffer source = sample(transposed ? outputs() : inputs());
    const Buffer result = buffer(*type_, transposed ? inputs() : outputs());
    transposed ? kernels_.pad_transpose(g, type_->dtype, source.data(), result.data())
               : kernels_.pad(g, type_->size, source.data(), result.data());
    std::vector<Expected> expected(result.count);
    for_each_output([&](int64_t i, const WindowElements&, int64_t base) {
      const int64_t at = base + sources[i / g_.inner % sources.size()] * g_.inner;
      if (at < base) return;  // A zero.
      transposed ? expected[at].add(source[i]) : void(expected[i].value = source[at]);
    });
    compare("result", result, expected);
  }

  // The average of a slice, which has a `gap` after each pixel, row, plane, volume or batch.
  void slice() {
    const std::vector<int64_t>& gaps = options_["gaps"];
    Source source{nullptr, option("batches", 1)};
    int64_t pitch = g_.inner;
    for (int a = kW; a >= 0; --a) {
      source.pitches.axis[a] = pitch + gaps[kW - a];
      pitch = source.pitches.axis[a] * g_.axes[a].input;
    }
    source.pitches.plane = pitch + gaps[3];
    const int64_t volumes = g_.outer / source.batches;
    source.batch_pitch = source.pitches.plane * volumes + gaps[4];
    if (!kernels_.reads(g_, source, /*is_input=*/true)) return;
    const Buffer whole = finite_sample(source.batch_pitch * source.batches);
    const Buffer result = buffer(*type_, outputs());
    source.data = whole.data();
    kernels_.avg_pool(g_, type_->dtype, {}, source, {}, result.data());
    std::vector<Expected> expected(result.count);
    for_each_output([&](int64_t i, const WindowElements& window, int64_t) {
      const int64_t volume = i / g_.inner / g_.output_volume();
      for (const Element& element : window.real) {
        int64_t at =
            volume / volumes * source.batch_pitch + volume % volumes * source.pitches.plane;
        for (int64_t a = kW, rest = element.index; a >= 0; rest /= g_.axes[a--].input) {
          at += rest % g_.axes[a].input * source.pitches.axis[a];
        }
        expected[i].add(whole[at + i % g_.inner] / window.real.size());
      }
    });
    compare("result", result, expected);
  }

  void unpool(bool transposed) {
    const UnpoolGeometry g{g_.outer, option("pooled"), option("unpooled"), g_.inner};
    const int64_t pooled = g.outer * g.pooled * g.inner, unpooled = g.outer * g.unpooled * g.inner;
    const Buffer source = sample(transposed ? unpooled : pooled);
    const Buffer result = buffer(*type_, transposed ? pooled : unpooled);
    Buffer indices = buffer(kInt64, pooled);
    std::map<int64_t, int64_t> last_claims;
    for (int64_t i = 0; i < indices.count; ++i) {
      const int64_t index = option("index", below(g.unpooled + 1) - 1);
      indices.set(i, index);
      if (index == -1) continue;
      last_claims[(i / (g.pooled * g.inner) * g.unpooled + index) * g.inner + i % g.inner] = i;
    }
    const auto kernel = transposed ? &Kernels::unpool_transpose : &Kernels::unpool;
    (kernels_.*kernel)(g, type_->size, source.data(), indices.data<int64_t>(), result.data());
    std::vector<Expected> expected(result.count);
    for (const auto [target, i] : last_claims) {
      expected.at(transposed ? i : target).value = source[transposed ? target : i];
    }
    compare("result", result, expected);
  }

  // Both passes. A `sample`, in 64ths, or a last `index` replaces those that it would have.
  void fractional() {
    FractionalGeometry g{static_cast<int>(options_["input"].size()), g_.outer, {}, g_.inner};
    for (int a = 0; a < g.rank; ++a) {
      g.axes[kAxes - g.rank + a] = {options_["input"][a], options_["output"][a],
                                    options_["kernel"][a]};
    }
    const Buffer input = sample(g.volumes() * g.input_volume()), sums = buffer(*type_, input.count);
    const Buffer values = finite_sample(g.volumes() * g.output_volume());
    const Buffer output = buffer(*type_, values.count);
    Buffer indices = buffer(kInt64, values.count), samples = buffer(*type_, g.volumes() * g.rank);
    for (int64_t i = 0; i < samples.count; ++i) samples.set(i, option("sample", below(65)) / 64.0);
    kernels_.fractional_max_pool(g, type_->dtype, input.data(), samples.data(), output.data(),
                                 indices.data<int64_t>());
    std::vector<Expected> maxima, winners, expected(sums.count);
    for (const auto [volume, index, value] : fractional_winners(
             g, type_->size == 8 ? 53 : 24, [&](int64_t i) { return input[i]; },
             [&](int64_t i) { return samples[i]; })) {
      expected[volume * g.input_volume() + index].add(values[maxima.size()]);
      maxima.push_back({value}), winners.push_back({static_cast<Number>(index)});
    }
    compare("output", output, maxima), compare("indices", indices, winners);
    if (!options_["index"].empty()) indices.set(indices.count - 1, option("index"));
    kernels_.fractional_scatter(g, type_->dtype, values.data(), indices.data<int64_t>(),
                                sums.data());
    compare("sums", sums, expected);
  }

  void dilate() {
    DilateGeometry g{static_cast<int>(options_["lengths"].size())};
    int64_t before = 1, after = 1;
    for (int d = 0; d < g.rank; ++d) {
      before *= g.input[d] = options_["lengths"][d];
      g.step[d] = options_["steps"][d];
      after *= (g.input[d] - 1) * g.step[d] + 1;
    }
    const Buffer input = sample(before), output = buffer(*type_, after);
    Buffer fill(*type_, 1, 0);
    fill.set(0, 7);
    kernels_.dilate(g, type_->size, fill.data(), input.data(), output.data());
    std::vector<Expected> expected(output.count, {7});
    for (int64_t i = 0; i < input.count; ++i) {
      int64_t rest = i, at = 0, pitch = 1;
      for (int d = g.rank - 1; d >= 0; rest /= g.input[d--]) {
        at += rest % g.input[d] * g.step[d] * pitch;
        pitch *= (g.input[d] - 1) * g.step[d] + 1;
      }
      expected[at].value = input[i];
    }
    compare("output", output, expected);
  }

  std::mt19937_64 random_;
  std::string operation_;
  const Type* type_ = nullptr;
  std::map<std::string, std::vector<int64_t>> options_;
  Kernels kernels_;
  Geometry g_;
  std::vector<WindowElements> windows_;
  DrawnMask mask_;
  DrawnFootprint footprint_;
  int buffers_ = 0;
};

}  // namespace
}  // namespace harness

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    harness::launches.clear();
    try {
      harness::Case(line).run();
      std::cout << "ok\t";
    } catch (const harness::Mismatch& mismatch) {
      std::cout << mismatch.message << '\t';
    }
    for (const auto& [kernel, blocks, shared_bytes] : harness::launches) {
      std::cout << kernel << ':' << blocks << ':' << shared_bytes << ' ';
    }
    std::cout << std::endl;
  }
}
