// Masks, footprints, and the statistics of a window's present elements, by definition.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "core/kernels.h"

namespace harness {

// Has no slack after its bytes. `below(n)` draws a number.
class DrawnMask {
 public:
  DrawnMask() = default;
  explicit DrawnMask(const torchpool::Geometry& g) : inner_(g.inner), volume_(g.input_volume()) {}

  template <class Below>
  DrawnMask(const torchpool::Geometry& g, bool may_share, const Below& below)
      : inner_(g.inner), volume_(g.input_volume()) {
    if (may_share && below(2) == 0) repeats_ = g.outer % 3 == 0 ? 3 : g.outer;
    has_channels_ = !may_share || g.inner == 1 || below(2) == 0;
    bytes_ = std::vector<uint8_t>(g.outer / repeats_ * volume_ * (has_channels_ ? inner_ : 1));
    const int density = 1 + 4 * below(3);
    for (uint8_t& byte : bytes_) byte = below(10) < density ? 1 + 254 * below(2) : 0;
  }

  operator torchpool::Mask() const {
    return {bytes_.empty() ? nullptr : bytes_.data(), repeats_, has_channels_};
  }

  bool has(int64_t at) const {
    if (bytes_.empty()) return true;
    const int64_t pixel = at / inner_ / volume_ / repeats_ * volume_ + at / inner_ % volume_;
    return bytes_[has_channels_ ? pixel * inner_ + at % inner_ : pixel] != 0;
  }

  // The place of an element's volume and channel among those that the mask tells apart.
  int64_t volume_of(int64_t at) const {
    const int64_t shared = at / inner_ / volume_ / repeats_;
    return has_channels_ ? shared * inner_ + at % inner_ : shared;
  }

 private:
  std::vector<uint8_t> bytes_;
  int64_t inner_ = 1, volume_ = 1, repeats_ = 1;
  bool has_channels_ = true;
};

// Has no slack after its bytes either. By default it has every tap, and no bytes.
class DrawnFootprint {
 public:
  DrawnFootprint() = default;

  template <class Below>
  DrawnFootprint(const torchpool::Geometry& g, const Below& below)
      : bytes_(static_cast<size_t>(g.kernel_volume())) {
    const int density = 1 + 4 * below(3);
    for (uint8_t& byte : bytes_) byte = below(10) < density ? 1 + 254 * below(2) : 0;
    bytes_[below(bytes_.size())] = 1;
  }

  operator torchpool::Footprint() const { return {bytes_.empty() ? nullptr : bytes_.data()}; }

  bool has(int64_t kernel_position) const { return bytes_.empty() || bytes_[kernel_position] != 0; }

 private:
  std::vector<uint8_t> bytes_;
};

// The place of the last NaN, or of the first value that equals the lower quantile. There is at
// least one value.
template <class Number>
size_t quantile_place(const std::vector<Number>& values, double q) {
  for (size_t i = values.size(); i-- > 0;) {
    if (values[i] != values[i]) return i;
  }
  std::vector<Number> ranked = values;
  const auto chosen = ranked.begin() + static_cast<size_t>(std::floor(q * (values.size() - 1)));
  std::nth_element(ranked.begin(), chosen, ranked.end());
  return std::find(values.begin(), values.end(), *chosen) - values.begin();
}

// The smallest of the most frequent values, or 0 if there are none.
template <class Number>
Number mode_of(const std::vector<Number>& values) {
  std::map<Number, int64_t> counts;
  for (const Number value : values) ++counts[value];
  const auto is_rarer = [](const auto& a, const auto& b) { return a.second < b.second; };
  return counts.empty() ? 0 : std::max_element(counts.begin(), counts.end(), is_rarer)->first;
}

template <class Number>
std::pair<double, double> variance_and_mean(const std::vector<Number>& values, double correction) {
  double sum = 0, squares = 0;
  for (const double value : values) sum += value;
  const double count = values.size(), mean = sum / std::max(count, 1.0);
  for (const double value : values) squares += (value - mean) * (value - mean);
  return {count > correction ? squares / (count - correction) : 0, mean};
}

// For finite values and a positive eps.
template <class Number>
std::pair<double, double> gem_and_slope(const std::vector<Number>& values, double p, double eps) {
  if (values.empty()) return {0, 0};
  double powers = 0, logs = 0;
  for (const double value : values) {
    const double x = std::max(value, eps);
    powers += std::pow(x, p), logs += std::pow(x, p) * std::log(x);
  }
  const double mean = std::pow(powers / values.size(), 1 / p);
  return {mean, mean / p * (logs / powers - std::log(mean))};
}

// Formulas 0 to 2 are those of Gradients, with `scale` as the shift and a correction of 1.
inline double gradient_formula(int formula, double x, double scale, double center, double count,
                               double p, double eps) {
  if (formula == 0) return scale;
  if (formula == 1) return (count > 1 ? 2 * scale * (x - center) / (count - 1) : 0) + scale / count;
  return x < eps ? 0 : scale * std::pow(x / center, p - 1);
}

}  // namespace harness
