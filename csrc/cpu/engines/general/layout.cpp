#include "cpu/engines/general/layout.h"

namespace torchpool::cpu {

TermCursor::TermCursor(const PassShape& shape, const WindowClass& windows, int64_t first_term)
    : shape_(shape), windows_(windows) {
  while (inner_ > 0 && windows.count[inner_] == 1) --inner_;
  for (int a = kW; first_term > 0; first_term /= windows.count[a--]) {
    at_[a] = first_term % windows.count[a];
  }
}

double TermCursor::weight(int a, int64_t i) const {
  if (!shape_.reduces[a]) return 1;
  const SpanTable& table = shape_.tables[a];
  if (shape_.weights != nullptr)
    return shape_.weights->axes[a][windows_.tap[a] + i * table.tap_step];
  // Any bin between an input's first and its last holds that input alone.
  if (table.is_adaptive() && i > 0 && i + 1 < windows_.count[a]) return 1;
  return 1.0 / table.divisor_of(windows_.first[a] + i * table.step);
}

Term TermCursor::skip(int64_t count) {
  Term term{0, 0, shape_.scale};
  for (int a = 0; a < kAxes; ++a) {
    term.offset += at_[a] * shape_.tables[a].step * shape_.source.axis[a];
    term.tap += windows_.tap[a] + at_[a] * shape_.tables[a].tap_step;
    if (shape_.is_weighted && a != inner_) term.weight *= weight(a, at_[a]);
  }
  at_[inner_] += count;
  for (int a = inner_; a > 0 && at_[a] == windows_.count[a]; --a) at_[a] = 0, ++at_[a - 1];
  return term;
}

int64_t TermCursor::take(Term* terms, int64_t count) {
  Term* const all = terms;
  const int64_t step = shape_.tables[inner_].step * shape_.source.axis[inner_];
  const int64_t tap_step = shape_.tables[inner_].tap_step;
  for (int64_t taken; count > 0; terms += taken, count -= taken) {
    const int64_t x = at_[inner_];
    const Term first = skip(taken = std::min(count, left_in_row()));
    for (int64_t i = 0; i < taken; ++i) {
      terms[i] = {first.offset + i * step, first.tap + i * tap_step, first.weight};
    }
    for (int64_t i = 0; shape_.is_weighted && i < taken; ++i)
      terms[i].weight *= weight(inner_, x + i);
  }
  if (shape_.weights == nullptr) return terms - all;
  return std::remove_if(all, terms, [](const Term& term) { return term.weight == 0; }) - all;
}

// Field by field: copying a struct that was just written would stall on its stores.
inline void Layout::add_run(std::vector<Run>& runs, Offsets at, int64_t length) {
  Run& run = runs.emplace_back();
  run.at.source = at.source, run.at.target = at.target, run.at.tap = at.tap, run.length = length;
}

void Layout::list_kinds(const PassShape& shape, int a) {
  std::vector<Kind>& kinds = kinds_[a];
  std::vector<Run>& members = members_[a];
  kinds.clear(), members.clear();
  if (shape.length[a] > 1)
    kinds.reserve(8), members.reserve(shape.reduces[a] ? shape.length[a] : 32);
  const bool reduces = shape.reduces[a], in_terms = !shape.index_taps;
  const bool can_join =
      a == kW && shape.source.axis[a] == shape.channels && shape.target.axis[a] == shape.channels;
  if (can_join && !reduces && !shape.divides) {
    if (shape.length[a] == 0) return;
    add_run(members, {}, shape.length[a]);
    return kinds.push_back({{0, 1, 0, 1}, 0, 0});
  }
  const Span* const spans = shape.tables[a].spans();
  for (int64_t i = 0; i < shape.length[a]; ++i) {
    Span span = reduces ? spans[i] : Span{i, 1, 0, 1};
    span.divisor = shape.divides || (shape.is_weighted && reduces) ? spans[i].divisor : 1;
    // Neighbours have the same byte taps. Index taps differ, and so are added to the result.
    const Offsets at{span.first, i, in_terms ? 0 : span.tap};
    if (!in_terms) span.tap = 0;
    // Near the ends of a long window's axis every target differs, and a full search is quadratic.
    constexpr int64_t kMostCompared = 64;
    Kind* kind = kinds.data() + std::max<int64_t>(kinds.size(), kMostCompared) - kMostCompared;
    for (const Kind* const end = kinds.data() + kinds.size(); kind != end; ++kind) {
      const Span& other = kind->span;
      if (other.count == span.count && other.divisor == span.divisor && other.tap == span.tap)
        break;
    }
    const int member = members.size();
    if (kind == kinds.data() + kinds.size()) {
      kinds.push_back({span, member, member});
    } else if (Run& last = members[kind->last];
               can_join && last.at + shape.next_lane() * last.length == at) {
      ++last.length;
      continue;
    } else {
      last.next = kind->last = member;
    }
    add_run(members, at, 1);
  }
}

// Lists the targets of these kinds in the order of memory, joining those that are adjacent. Once a
// row, a slab or a plane has enough lines to fill its groups, the others are only origins for it.
void Layout::list_runs(const PassShape& shape, const Kind* const (&kinds)[kAxes],
                       WindowClass& windows) {
  constexpr int kPlanes = -1, kEnoughLines = 6 * kGroupLines;
  const auto along = [&](int a, const auto& f) {
    for (int64_t plane = 0; a == kPlanes && plane < shape.planes; ++plane) {
      f(Offsets{shape.source.plane, shape.target.plane, 0} * plane, 1);
    }
    for (int m = a == kPlanes ? -1 : kinds[a]->first; m >= 0; m = members_[a][m].next) {
      const Offsets& at = members_[a][m].at;
      f(Offsets{at.source * shape.source.axis[a], at.target * shape.target.axis[a], at.tap},
        members_[a][m].length);
    }
  };
  runs_.clear();
  along(kW, [&](Offsets at, int64_t length) { add_run(runs_, at, length * shape.channels); });
  int a = kW - 1;
  for (; a >= kPlanes && runs_.size() < kEnoughLines; --a) {
    const int64_t length = runs_[0].length, lines = runs_.size() * ceil_div(length, traits_.lanes);
    const bool fills_groups = length >= traits_.lanes && lines % kGroupLines == 0;
    if (lines >= (fills_groups ? 2 * kGroupLines : kEnoughLines)) break;
    unit_.swap(runs_), runs_.clear();
    along(a, [&](Offsets origin, int64_t) {
      for (const Run& run : unit_) {
        const Offsets at = origin + run.at;
        if (!runs_.empty() && runs_.back().at + shape.next_lane() * runs_.back().length == at) {
          runs_.back().length += run.length;
        } else {
          add_run(runs_, at, run.length);
        }
      }
    });
  }
  const size_t first = origins.size();
  origins.push_back({});
  for (; a >= kPlanes; --a) {
    // The new origins follow the old ones, and then take their place.
    const size_t end = origins.size();
    along(a, [&](Offsets origin, int64_t) {
      for (size_t i = first; i < end; ++i) origins.push_back(origin + origins[i]);
    });
    origins.erase(origins.begin() + first, origins.begin() + end);
  }
  windows.origins = {first, origins.size()};
}

// Cuts the runs into lines. The last line of a run is moved back to overlap its neighbour.
void Layout::list_groups(WindowClass& windows, const std::vector<Run>& runs, Offsets adjacent) {
  int64_t width = traits_.lanes;
  for (const Run& run : runs) {
    width = std::min(width, run.length);
    windows.last_source = std::max(windows.last_source, run.at.source + run.length);
  }
  windows.width = width, windows.last_source += origins.back().source - width;
  windows.groups.begin = groups.size();
  const int64_t whole = kGroupLines * width;
  // Adds one more lap to the last group, or else a new group. line(l) is its line l.
  const auto add = [&](int64_t count, const auto& line) {
    if (groups.size() > windows.groups.begin && groups.back().count == count) {
      Group& last = groups.back();
      const Offsets step = last.laps > 1 ? last.lap_step : line(0) + last.lines[0] * -1;
      const Offsets shift = step * last.laps;
      if (last.lines[0] + shift == line(0) && last.lines[1] + shift == line(1) &&
          last.lines[2] + shift == line(2) && last.lines[3] + shift == line(3)) {
        last.lap_step = step, ++last.laps;
        return;
      }
    }
    Group& group = groups.emplace_back();
    for (int l = 0; l < kGroupLines; ++l) group.lines[l] = line(l);
    group.step = whole, group.count = count, group.laps = 1;
  };
  // Lines that are left over from several runs share a group.
  const Run* owners[kGroupLines];
  int64_t places[kGroupLines];
  int filled = 0;
  const auto left_over = [&](int l) {
    l = std::min(l, filled - 1);
    return owners[l]->at + adjacent * places[l];
  };
  for (const Run& run : runs) {
    const int64_t count = run.length < whole ? 0 : run.length / whole;
    if (count > 0) add(count, [&](int l) { return run.at + adjacent * (l * width); });
    for (int64_t x = count * whole; x < run.length; x += width) {
      owners[filled] = &run, places[filled] = std::min(x, run.length - width);
      if (++filled == kGroupLines) add(1, left_over), filled = 0;
    }
  }
  if (filled > 0) add(1, left_over);
  windows.groups.end = groups.size();
}

void Layout::list_terms(const PassShape& shape, WindowClass& windows) {
  const size_t first = terms.size();
  terms.resize(first + windows.term_count());
  terms.resize(first +
               TermCursor(shape, windows, 0).take(terms.data() + first, windows.term_count()));
  windows.terms = {first, terms.size()};
}

// Moves the narrow runs that are followed by a vector's worth of others to `spilling_`.
void Layout::set_spilling_apart() {
  const int64_t length = runs_[0].length;
  const size_t followers = ceil_div(traits_.lanes, length) - 1;
  if (followers == 0 || runs_.size() < followers + 2 * kGroupLines) return;
  if (std::any_of(runs_.begin(), runs_.end(), [=](const Run& run) { return run.length != length; }))
    return;
  size_t kept = 0;
  for (size_t i = 0; i < runs_.size(); ++i) {
    const Offsets at = runs_[i].at;
    if (i + followers < runs_.size() &&
        runs_[i + followers].at.target == at.target + static_cast<int64_t>(followers) * length) {
      add_run(spilling_, at, length);
    } else {
      runs_[kept++].at = at;
    }
  }
  runs_.resize(kept);
}

void Layout::add_class(const PassShape& shape, WindowClass windows, const std::vector<Run>& runs,
                       int64_t most_terms) {
  if (runs.empty()) return;
  windows.spills = &runs == &spilling_;
  list_groups(windows, runs, shape.next_lane());
  classes.push_back(windows);
  double own = 0;
  for (size_t g = windows.groups.begin; g < windows.groups.end; ++g)
    own += groups[g].count * groups[g].laps;
  own *= windows.origins.end - windows.origins.begin;
  const int64_t count = std::max<int64_t>(windows.term_count(), 1);
  turns.sources += own * count, turns.targets += own * ceil_div(count, most_terms);
}

void Layout::list_classes(const PassShape& shape, int64_t most_terms, bool may_spill) {
  classes.clear(), origins.clear(), groups.clear(), terms.clear();
  turns = {};
  // Growing from nothing would take longer than a small problem does.
  classes.reserve(8), origins.reserve(32), groups.reserve(8), terms.reserve(32);
  runs_.reserve(32), unit_.reserve(32);
  if (shape.channels == 0) return;
  for (int a = 0; a < kAxes; ++a) list_kinds(shape, a);
  for (const Kind& d : kinds_[0]) {
    for (const Kind& h : kinds_[1]) {
      for (const Kind& w : kinds_[kW]) {
        WindowClass windows{{d.span.count, h.span.count, w.span.count},
                            {d.span.first, h.span.first, w.span.first},
                            {d.span.tap, h.span.tap, w.span.tap},
                            shape.divides ? d.span.divisor * h.span.divisor * w.span.divisor : 1};
        list_runs(shape, {&d, &h, &w}, windows);
        if (windows.term_count() <= most_terms) list_terms(shape, windows);
        spilling_.clear();
        if (may_spill) set_spilling_apart();
        add_class(shape, windows, spilling_, most_terms);
        add_class(shape, windows, runs_, most_terms);
      }
    }
  }
}

void Layout::list_rows(const PassShape& shape) {
  origins.resize(shape.planes * shape.length[0] * shape.length[1]);
  Offsets* row = origins.data();
  for (int64_t plane = 0; plane < shape.planes; ++plane) {
    for (int64_t z = 0; z < shape.length[0]; ++z) {
      for (int64_t y = 0; y < shape.length[1]; ++y) {
        const auto offset = [&](const Pitches& pitches) {
          return plane * pitches.plane + z * pitches.axis[0] + y * pitches.axis[1];
        };
        *row++ = {offset(shape.source), offset(shape.target), 0};
      }
    }
  }
  row_pitch = origins.size() > 1 ? origins[1].source : 0;
  for (size_t i = 1; i < origins.size(); ++i) {
    if (!(origins[i] == Offsets{row_pitch, 1, 0} * i)) row_pitch = 0;
  }
}

}  // namespace torchpool::cpu
