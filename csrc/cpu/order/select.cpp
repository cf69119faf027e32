// Chooses how quantiles and modes are found. Times are in ns, fitted to runs on AMD's Zen 3.
#include <cmath>

#include "cpu/order/network.h"
#include "cpu/order/plan.h"

namespace torchpool::cpu::order {
namespace {

constexpr Point kOneWindow{1, 1, 1, 1};
constexpr double kThreadTime = 20e3;  // Less work is not worth waking a thread for.
constexpr double kSearchTime = 10e3;  // Nor is it worth looking for a better plan.
constexpr int kLaneTileBytes = 64 << 10, kMostLaneTileBytes = 1 << 20;
constexpr int kLargestGroup = 256;  // The tables of larger ones cost more than they save.
constexpr int kLeastRow = 256;      // Shorter runs come slowly from memory.
constexpr int kSlidingTile = 8 << 10, kMostSlidingTile = 128 << 10;  // Elements, of about 30 bytes.

double sort_exchanges(double count) {
  return count * std::pow(std::log2(std::max(count, 1.0)), 2) / 4;
}

class Chooser {
 public:
  Chooser(const Problem& problem, const Query& query, int vector_bytes)
      : problem_(problem),
        query_(query),
        window_(problem.geometry, query.footprint),
        bytes_(bytes_of(query.dtype)),
        lanes_(vector_bytes / bytes_) {
    const double terms = problem.terms();
    const double each = query.quantile ? 40 + 25 * std::log2(terms) + 4 * terms
                                       : 20 + terms * (2 + 2 * std::log2(terms));
    least_time_ = each * problem.target_count();
    best_.grain = std::ceil(kThreadTime / each);
  }

  Plan choose(bool has_squares) {
    // Offsets have 32 bits. Nor is a window worth staging whose taps are nearly all padding.
    const double volume = problem_.geometry.kernel_volume();
    if (least_time_ < kSearchTime / 4 || volume > std::min(1e8, least_time_)) return best_;
    count_taps();
    const Point& kernel = window_.kernel;
    const bool is_box = query_.footprint.bytes == nullptr;
    if (!query_.quantile) {
      if (taps_ <= kMostPairTaps)
        in_lanes(Method::Pairs, kOneWindow, 1, taps_ * (1.5 + 0.2 * taps_));
    } else if (query_.rank(taps_) == 0 && (query_.quantile->is_extremum || absent_share() == 0)) {
      const double chords = window_.stride[kColumnAxis] == 1 ? changes_[kColumnAxis] : taps_ / 2;
      in_lanes(Method::Chords, kOneWindow, kBlockVectors, 0.6 * chords + std::log2(taps_));
      if (least_time_ > kSearchTime) by_ordinals();
      return best_;
    } else if (has_squares && is_box && window_.stride[kRowAxis] == 1 &&
               (kernel == Point{1, 1, 3, 3} || kernel == Point{1, 1, 5, 5})) {
      in_lanes(Method::Squares, {1, 1, kSquareRows, 1}, 1, taps_ * taps_ / 50);
    }
    if (query_.quantile && least_time_ > kSearchTime) by_networks();
    if (least_time_ > kSearchTime) by_ordinals();
    if (query_.quantile && least_time_ > kSearchTime && is_box && bytes_ == 1) by_histograms();
    return best_;
  }

 private:
  void count_taps() {
    taps_ = window_.tap_count();
    if (query_.footprint.bytes == nullptr) {
      for (int a = 0; a < kGridAxes; ++a)
        changes_[a] = taps_ / window_.kernel[a] * window_.stride[a];
      return;
    }
    window_.for_each_tap([&](const Point& tap) {
      for (int a = 0; a < kGridAxes; ++a) changes_[a] += window_.is_unshared(tap, a, 1);
    });
  }

  // Of the boxes of so many windows, those that may hold an absent element.
  double absent_share(const Point& box = kOneWindow) const {
    double whole = problem_.mask.data == nullptr;
    for (int a = 0; a < kGridAxes; ++a) {
      const Axis& axis = window_.axes[a];
      const double after = axis.start(axis.output - 1) + axis.span() - axis.input;
      const double padded = (axis.pad_before + std::max(after, 0.0)) / axis.stride;
      if (padded > 0) whole *= std::max(0.0, 1 - (padded + box[a]) / axis.output);
    }
    return 1 - whole;
  }

  // `time` is the kernel's, for a tile. Returns the whole call's.
  double consider(Method method, const Tiling& tiling, double time) {
    const int along = tiling.run_axis();
    const double staged = 1.0 * volume_of(window_.hull(tiling.results)) * tiling.channels;
    const double results = 1.0 * volume_of(tiling.results) * tiling.channels;
    const auto copying = [&](double elements, int64_t phases, int64_t length) {
      const bool is_dense = along == kColumnAxis && phases * window_.spacing[along] == 1 &&
                            tiling.channels == tiling.inner;
      const double line = is_dense ? length * tiling.channels : std::max(length, tiling.channels);
      return elements * (30 / line + (is_dense || tiling.channels >= lanes_ ? 1.0 / lanes_ : 0.6));
    };
    time += 1000 + copying(staged, tiling.period[along], tiling.cells[along]) +
            copying(results, tiling.group[along], tiling.results[along] / tiling.group[along]);
    const double total = time * tiling.tile_count();

    if (total < least_time_) {
      least_time_ = total;
      best_ = {method, tiling, static_cast<int64_t>(std::ceil(kThreadTime / time))};
    }
    return total;
  }

  // For a vector of results. A search for bytes tends to end early.
  double search_time() const {
    return query_.needs_taps ? 0.4 * (bytes_ == 1 ? std::min(taps_, 2000.0) : taps_) : 0;
  }

  // `time` is that of one vector of results.
  double in_lanes(Method method, const Point& group, int vectors, double time) {
    // A tile should be much larger than a group, and hold a block of them.
    const int64_t width = vectors * lanes_, hull = volume_of(window_.hull(group));
    const int64_t wanted = std::max<int64_t>(64, 2 * width) * hull;
    const int64_t most = std::max<int64_t>(kMostLaneTileBytes / bytes_, 2 * hull);
    const Tiling tiling(window_, problem_.geometry.inner, group, /*slides=*/false,
                        std::clamp<int64_t>(wanted, kLaneTileBytes / bytes_, most), kLeastRow,
                        kBlockVectors * lanes_);
    if (tiling.staged_size() > INT32_MAX) return HUGE_VAL;
    Point last;
    for (int a = 0; a < kGridAxes; ++a) last[a] = tiling.results[a] / group[a] - 1;
    const int64_t rows = (last[0] + 1) * (last[1] + 1) * (last[2] + 1);
    const int64_t blocks =
        std::min(rows * ceil_div((last[3] + 1) * tiling.channels, width),
                 ceil_div((flat_index(last, tiling.cells) + 1) * tiling.channels, width));
    return consider(method, tiling, blocks * vectors * volume_of(group) * (time + search_time()));
  }

  // For each window. It follows the halving of network.cpp, in sizes alone.
  double exchanges(Point group, bool has_all_ranks) const {
    const auto shared = [&] {
      double count = taps_;
      for (int a = 0; a < kGridAxes; ++a)
        count *= std::max(0.0, 1 - (group[a] - 1) * changes_[a] / taps_);
      return count;
    };
    double sum = 0.85 * sort_exchanges(shared()) / volume_of(group);
    while (volume_of(group) > 1) {
      const double before = shared(), top = query_.rank(taps_) + 1;
      const double kept = std::min({before, top, has_all_ranks ? top : taps_ - before + 1});
      *std::max_element(group.begin(), group.end()) /= 2;
      const double added = shared() - before;
      const double merging = (kept + added) * std::log2(1 + std::min(kept, added)) / 2;
      sum += ((has_all_ranks ? 1 : 0.7) * merging + 0.4 * sort_exchanges(added)) / volume_of(group);
    }
    return sum;
  }

  double by_network(const Point& group) {
    const double points = volume_of(window_.hull(group));
    if (points > kMostNetworkPoints || volume_of(group) > kLargestGroup) return HUGE_VAL;
    Point block = group;
    block[kColumnAxis] *= ceil_div(kBlockVectors * lanes_, problem_.geometry.inner);
    const double absent = absent_share(block);
    double count = (1 - absent) * exchanges(group, false) + points / volume_of(group) / 2;
    if (absent > 0) count += absent * (exchanges(group, true) + taps_ / 2);
    // Large groups outgrow the first cache, and lanes of 8 bytes have no minimum of their own.
    return in_lanes(Method::Networks, group, kBlockVectors,
                    count * (0.75 + points / 5000) * (bytes_ == 8 ? 1.2 : 1));
  }

  // Doubles the group for as long as that pays.
  void by_networks() {
    if (bytes_ == 1 && taps_ > 255 && absent_share() > 0) return;  // Lanes count the taps.
    Point group = kOneWindow;
    for (double least = by_network(group); least_time_ > kSearchTime;) {
      const Point smaller = group;
      for (int a = 0; a < kGridAxes; ++a) {
        Point larger = smaller;
        larger[a] *= 2;
        if (larger[a] * window_.stride[a] > window_.kernel[a]) continue;
        if (const double time = by_network(larger); time < least) least = time, group = larger;
      }
      if (group == smaller) break;
    }
  }

  Tiling sliding_tiling(int64_t least, int64_t row) const {
    const int64_t volume = volume_of(window_.kernel);
    const int64_t most = std::max<int64_t>(kMostSlidingTile, 2 * volume);
    return {window_,
            problem_.geometry.inner,
            kOneWindow,
            /*slides=*/true,
            std::clamp(12 * volume, least, most),
            row,
            kBlockVectors * lanes_};
  }

  void by_ordinals() {
    const Tiling tiling = sliding_tiling(kSlidingTile, 16);
    double changes = taps_;
    for (int a = 0; a < kGridAxes; ++a) {
      if (tiling.results[a] > 1) changes = std::min(changes, changes_[a]);
    }
    const double change = !query_.quantile ? 6 : problem_.mask.data ? 1.6 : 1.1;
    const double sorting = 5 + 2.5 * std::min(bytes_, 3);
    consider(Method::Ordinals, tiling,
             1000 + sorting * tiling.staged_size() + change * taps_ +
                 volume_of(tiling.results) * (15 + 2 * change * changes));
  }

  void by_histograms() {
    constexpr int kMostColumns = 2048;  // Of up to 1 KB each.
    const Tiling tiling = sliding_tiling(kMostSlidingTile, 2 * window_.kernel[kColumnAxis]);
    const Point& results = tiling.results;
    const double width = tiling.cells[kColumnAxis];
    // Taps are searched for in lanes, which needs windows as close as their results.
    if (width > kMostColumns || (query_.needs_taps && window_.stride != kOneWindow)) return;
    const double rows =
        window_.kernel[1] * (2 * window_.hull(results)[kRowAxis] - window_.kernel[kRowAxis]);
    const double sliding = width * 3 + results[kColumnAxis] * (8 + search_time() / lanes_);
    consider(Method::Histograms, tiling,
             results[1] * (width * (6 + 1.5 * rows) + results[kRowAxis] * sliding) *
                 (taps_ > kMostShortCount ? 1.6 : 1));
  }

  const Problem& problem_;
  const Query& query_;
  const GridWindow window_;
  const int bytes_, lanes_;
  double taps_ = 0, changes_[kGridAxes] = {};  // Those that leave with a step along each axis.
  Plan best_;
  double least_time_;
};

}  // namespace

Plan select(const Problem& problem, const Query& query, int vector_bytes, bool has_squares) {
  return Chooser(problem, query, vector_bytes).choose(has_squares);
}

}  // namespace torchpool::cpu::order
