// Lanes along a planar W, for short windows at irregular distances, such as uneven adaptive ones.
#pragma once

#include "cpu/passes/access.h"
#include "cpu/passes/plan.h"
#include "cpu/variants.h"

namespace torchpool::cpu {

// A vector of targets, whose lanes step through their windows together.
template <class R>
struct Column {
  using Bits = typename R::Bits;

  int64_t x;                   // The first target.
  int64_t first;               // The first source of any lane,
  int64_t offsets[R::kLanes];  // and each lane's distance from there.
  int steps = 1;
  Bits permutation;  // The offsets again, for when they lie within one vector.
  Bits count, tap;   // Of each lane's window.
  typename R::V divisor;

  Column(const Pass& pass, int64_t x, int lanes) : x(x), first(pass.table[kW]->extent()) {
    const Span* const spans = pass.table[kW]->spans() + x;
    for (int i = 0; i < lanes; ++i) {
      if (spans[i].count > 0) first = std::min(first, spans[i].first);
      steps = std::max<int64_t>(steps, spans[i].count);
    }
    for (int i = 0; i < R::kLanes; ++i) {
      offsets[i] = spans[i].count > 0 ? spans[i].first - first : 0;
      permutation[i] = offsets[i], count[i] = spans[i].count, tap[i] = spans[i].tap;
      divisor[i] = i < lanes ? pass.divisor(kW, x + i) : 1;
    }
  }

  template <class Loader>
  struct Permuted {
    const Column& column;
    Loader loader;

    template <class V, class T>
    TORCHPOOL_INLINE V get(const T* data, int64_t at) const {
      return permute(loader.template get<V>(data, at), column.permutation);
    }
  };

  template <class Loader>
  struct Gathered {
    const Column& column;
    Loader loader;

    template <class V, class T>
    TORCHPOOL_INLINE V get(const T* data, int64_t at) const {
      return generate<V>([&](int i) TORCHPOOL_INLINE_LAMBDA {
        if constexpr (std::is_same_v<Loader, Bounded>)
          return data[std::min(at + column.offsets[i], loader.end - 1)];
        return (data + at)[column.offsets[i]];
      });
    }
  };
};

template <class R>
class ColumnPass {
 public:
  void lay_out(const Pass& pass) {
    columns_.clear();
    columns_.reserve(ceil_div(pass.length[kW], R::kLanes));
    for_each_vector<R::kLanes>(
        pass.length[kW], [&](int64_t x, int lanes) { columns_.emplace_back(pass, x, lanes); });
  }

  template <template <class> class Fetch, class Reader>
  void run(const Pass& pass, const Reader& reader, const Writer<R>& writer) const {
    note_variant([] {});
    // Lanes that have run out of steps read whatever follows their window, and are masked.
    const SpanTable& table = *pass.table[kW];
    const int64_t reach =
        table.extent() + table.mapping().longest() * table.mapping().step() + R::kLanes;
    for (int64_t plane = 0; plane < pass.planes; ++plane) {
      const Row *const begin = pass.rows.data(), *const end = begin + pass.rows.size();
      const Row* near_end = end;
      while (near_end != begin &&
             plane * pass.source.plane + near_end[-1].terms[0].offset + reach > reader.end)
        --near_end;
      reduce_rows<Fetch>(pass, plane, begin, near_end, Contiguous{}, reader, writer);
      if (near_end != end)
        reduce_rows<Fetch>(pass, plane, near_end, end, Bounded{reader.end}, reader, writer);
    }
  }

 private:
  template <template <class> class Fetch, class Loader, class Reader>
  __attribute__((noinline)) void reduce_rows(const Pass& pass, int64_t plane, const Row* row,
                                             const Row* end, const Loader loader,
                                             const Reader reader, const Writer<R> writer) const {
    using Bits = typename R::Bits;
    const Term step = pass.step(kW);
    const Bits tap_step = splat<Bits>(step.tap);
    const int lanes = std::min<int64_t>(pass.length[kW], R::kLanes);
    const Column<R>*const columns = columns_.data(), *const columns_end = columns + columns_.size();
    Lookahead source_ahead = pass.source_ahead, target_ahead = pass.target_ahead;
    for (; row != end; ++row) {
      const int64_t source = plane * pass.source.plane + row->terms[0].offset;
      const int64_t target = plane * pass.target.plane + row->target;
      const auto divisor = splat<typename R::V>(R::kDivides ? row->divisor : 1);
      for (const Column<R>* column = columns; column != columns_end; ++column) {
        const Fetch<Loader> fetch{*column, loader};
        int64_t at = source + column->first;
        Bits tap = column->tap, left = column->count;
        const auto next = [&]() TORCHPOOL_INLINE_LAMBDA {
          const auto term =
              only<R>((Bits)(as_signed(left) > 0), R::term(reader.read(fetch, at), tap));
          at += step.offset, tap += tap_step, left -= 1;
          return term;
        };
        auto state = next();
        for (int j = column->steps; j > 1; --j) state = R::merge(state, next());
        writer.write(target + column->x, state, writer.scale(column->divisor * divisor), lanes);
        source_ahead.advance(), target_ahead.advance<1>();
      }
    }
    pass.source_ahead = source_ahead, pass.target_ahead = target_ahead;
  }

  std::vector<Column<R>> columns_;
};

}  // namespace torchpool::cpu
