#include "cpu/order/network.h"

#include <iterator>
#include <map>
#include <tuple>

namespace torchpool::cpu::order {
namespace {

// A wire carries one value. The first are the points of the hull, and each exchange adds two.
using Wires = std::vector<int>;

Wires every_other(const Wires& wires, size_t first) {
  Wires taken;
  for (size_t i = first; i < wires.size(); i += 2) taken.push_back(wires[i]);
  return taken;
}

class Builder {
 public:
  Builder(const GridWindow& window, const Point& group, Interval<int64_t> ranks)
      : window_(window), group_(group), hull_(window.hull(group)), ranks_(ranks) {
    for_each_point(hull_, [&](const Point& point) { points_.push_back(point); });
    window.for_each_tap([&](const Point& tap) { taps_.push_back(flat_index(tap, hull_)); });
    finish({}, group, {}, {}, 0);
  }

  // Without the exchanges that lead to no wanted rank, and in as few slots as the order allows.
  Network network() const {
    std::vector<int> uses(wire_count());
    for (const Result& result : results_) {
      for (const int wire : result.ranked) ++uses[wire];
    }
    const auto is_needed = [&](size_t i) { return uses[smaller(i)] + uses[smaller(i) + 1] > 0; };
    for (size_t i = exchanges_.size(); i-- > 0;) {
      if (is_needed(i)) ++uses[exchanges_[i].first], ++uses[exchanges_[i].second];
    }

    Network network;
    network.slots = 1;  // Slot 0 takes what is not needed.
    std::vector<uint16_t> slot_of(uses.size()), free;
    const auto write = [&](int wire) -> uint16_t {
      if (uses[wire] == 0) return 0;
      if (free.empty()) free.push_back(network.slots++);
      slot_of[wire] = free.back(), free.pop_back();
      return slot_of[wire];
    };
    const auto load = [&](int wire) {
      if (wire >= smaller(0) || slot_of[wire] != 0) return;
      network.loads.push_back({write(wire), static_cast<uint16_t>(wire)});
    };
    const auto read = [&](int wire) {
      if (--uses[wire] == 0) free.push_back(slot_of[wire]);
      return slot_of[wire];
    };
    size_t begin = 0;
    for (const auto& [member, end, ranked] : results_) {
      const size_t loads = network.loads.size(), exchanges = network.exchanges.size();
      for (size_t i = begin; i < end; ++i) {
        if (is_needed(i)) load(exchanges_[i].first), load(exchanges_[i].second);
      }
      for (const int wire : ranked) load(wire);
      for (; begin < end; ++begin) {
        if (!is_needed(begin)) continue;
        const auto [a, b] = exchanges_[begin];
        network.exchanges.push_back(
            {read(a), read(b), write(smaller(begin)), write(smaller(begin) + 1)});
      }
      network.steps.push_back({member, static_cast<int>(network.loads.size() - loads),
                               static_cast<int>(network.exchanges.size() - exchanges)});
      for (const int wire : ranked) network.steps.back().ranked.push_back(read(wire));
    }
    return network;
  }

 private:
  struct Result {
    int member;
    size_t exchanges;  // So many come before it.
    Wires ranked;
  };

  int smaller(size_t exchange) const { return points_.size() + 2 * exchange; }
  int wire_count() const { return smaller(exchanges_.size()); }

  void append_in_order(int a, int b, Wires& to) {
    to.insert(to.end(), {wire_count(), wire_count() + 1});
    exchanges_.emplace_back(a, b);
  }

  // Batcher's odd-even merge.
  Wires merged(const Wires& a, const Wires& b) {
    if (a.empty() || b.empty()) return a.empty() ? b : a;
    Wires all;
    if (a.size() + b.size() == 2) return append_in_order(a[0], b[0], all), all;
    const Wires even = merged(every_other(a, 0), every_other(b, 0));
    const Wires odd = merged(every_other(a, 1), every_other(b, 1));
    all.push_back(even[0]);
    size_t i = 0;
    for (; i < odd.size() && i + 1 < even.size(); ++i) append_in_order(odd[i], even[i + 1], all);
    all.insert(all.end(), odd.begin() + i, odd.end());
    all.insert(all.end(), even.begin() + i + 1, even.end());
    return all;
  }

  // Splits them across their thinnest extent, into lines that other parts of the group need too.
  const Wires& sorted(const Wires& points) {
    const auto [known, is_new] = sorted_.try_emplace(points, points);
    if (!is_new || points.size() < 2) return known->second;
    int axis = 0;
    Interval<int64_t> thinnest{0, kMostNetworkPoints + 1};
    for (int a = 0; a < kGridAxes; ++a) {
      const auto [low, high] = std::minmax_element(points.begin(), points.end(), [&](int p, int q) {
        return points_[p][a] < points_[q][a];
      });
      const Interval<int64_t> extent{points_[*low][a], points_[*high][a] + 1};
      const int64_t length = extent.end - extent.begin;
      if (length > 1 && length < thinnest.end - thinnest.begin) axis = a, thinnest = extent;
    }
    const int64_t middle = (thinnest.begin + thinnest.end) / 2;
    Wires halves[2];
    for (const int point : points) halves[points_[point][axis] >= middle].push_back(point);
    const Wires& first = sorted(halves[0]);
    return known->second = merged(first, sorted(halves[1]));
  }

  // The points that all these members have.
  Wires shared_by(const Point& first, const Point& count) const {
    std::vector<int> holders(points_.size());
    for_each_point(count, [&](Point p) {
      for (int a = 0; a < kGridAxes; ++a) p[a] = (first[a] + p[a]) * window_.stride[a];
      for (const int tap : taps_) ++holders[flat_index(p, hull_) + tap];
    });
    Wires shared;
    for (size_t i = 0; i < holders.size(); ++i) {
      if (holders[i] == volume_of(count)) shared.push_back(i);
    }
    return shared;
  }

  // `ranked` holds the points `seen` in order, without the `dropped` smallest and some largest.
  void finish(Point first, Point count, const Wires& seen, Wires ranked, int64_t dropped) {
    const Wires shared = shared_by(first, count);
    Wires unseen;
    std::set_difference(shared.begin(), shared.end(), seen.begin(), seen.end(),
                        std::back_inserter(unseen));
    ranked = merged(ranked, sorted(unseen));
    ranked.resize(std::min<int64_t>(ranked.size(), ranks_.end - dropped));
    const int64_t to_come = taps_.size() - shared.size();
    const int64_t too_small = std::max<int64_t>(0, ranks_.begin - to_come - dropped);
    ranked.erase(ranked.begin(), ranked.begin() + too_small);
    if (volume_of(count) == 1) {
      return results_.push_back(
          {static_cast<int>(flat_index(first, group_)), exchanges_.size(), ranked});
    }
    const int a = std::max_element(count.begin(), count.end()) - count.begin();
    count[a] /= 2;
    finish(first, count, shared, ranked, dropped + too_small);
    first[a] += count[a];
    finish(first, count, shared, ranked, dropped + too_small);
  }

  const GridWindow& window_;
  const Point group_, hull_;
  const Interval<int64_t> ranks_;
  std::vector<Point> points_;
  Wires taps_;
  std::vector<std::pair<int, int>> exchanges_;
  std::map<Wires, Wires> sorted_;
  std::vector<Result> results_;
};

}  // namespace

std::shared_ptr<const Network> network_for(const GridWindow& window, const Point& group,
                                           Interval<int64_t> ranks) {
  constexpr size_t kMostKept = 16;
  using Key = std::tuple<Point, Point, Point, int64_t, int64_t, std::vector<uint8_t>>;
  thread_local std::map<Key, std::shared_ptr<const Network>> kept;
  const uint8_t* const bytes = window.footprint.bytes;
  const Key key{window.kernel, window.stride,
                group,         ranks.begin,
                ranks.end,     {bytes, bytes + (bytes == nullptr ? 0 : volume_of(window.kernel))}};
  if (const auto found = kept.find(key); found != kept.end()) return found->second;
  const auto network = std::make_shared<const Network>(Builder(window, group, ranks).network());
  if (kept.size() == kMostKept) kept.clear();
  return kept[key] = network;
}

}  // namespace torchpool::cpu::order
