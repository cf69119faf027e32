// Lanes along W, for short windows. Padding is never stored: lanes in it are loaded from whatever
// lies beside the row, and masked.
#pragma once

#include "cpu/columns.h"

namespace torchpool::cpu {

// kTaps and kRows, unless 0, fix the window's width and its number of rows.
template <class R, int kTaps, int kRows, bool kMasks, class Reader, class Loader>
TORCHPOOL_INLINE typename R::State reduce_column(const Reader& reader, const Loader& loader,
                                                 const Column<R>& column, int64_t source,
                                                 const Term* rows, int row_count, Term step) {
  using Bits = typename R::Bits;
  const int taps = kTaps > 0 ? kTaps : column.taps;
  const int64_t source_step = kTaps > 0 ? 1 : step.offset;
  const Bits tap_step = splat<Bits>(step.tap), tap = loader.arrange(column.tap);
  // Step 0 carries the first real tap, which then stands if no real element beats the padding.
  const Bits real_tap = kMasks && R::kKeepsTaps ? loader.arrange(column.real_tap) : tap;
  // With the sign bit flipped, one signed comparison tests 0 <= step - skipped < count.
  const Bits sign = ~(~Bits{} >> 1);
  const Bits position = sign - loader.arrange(column.skipped);
  const auto limit = as_signed(sign + loader.arrange(column.count));

  const auto reduce_row = [&](const Term& row) TORCHPOOL_INLINE_LAMBDA {
    const auto term = [&](int64_t at, Bits step_tap, Bits step_position) TORCHPOOL_INLINE_LAMBDA {
      if constexpr (R::kReadsTaps) step_tap += splat<Bits>(row.tap);
      const auto state = R::term(reader.read(loader, at), step_tap);
      return kMasks ? R::only((Bits)(as_signed(step_position) < limit), state) : state;
    };
    int64_t at = source + row.offset;
    Bits step_tap = tap, step_position = position;
    auto state = term(at, real_tap, position);
    const auto advance = [&]() TORCHPOOL_INLINE_LAMBDA {
      state = R::merge(state, term(at += source_step, step_tap += tap_step, step_position += 1));
    };
    if constexpr (kTaps > 0) {
#pragma GCC unroll 4
      for (int j = 1; j < kTaps; ++j) advance();
    } else {
      for (int j = 1; j < taps; ++j) advance();
    }
    return R::shifted(state, splat<Bits>(row.tap));
  };
  auto state = reduce_row(rows[0]);
  if constexpr (kRows > 0) {
#pragma GCC unroll 4
    for (int r = 1; r < kRows; ++r) state = R::merge(state, reduce_row(rows[r]));
  } else {
    for (int r = 1; r < row_count; ++r) state = R::merge(state, reduce_row(rows[r]));
  }
  return state.map([&](auto v, auto) TORCHPOOL_INLINE_LAMBDA { return loader.restore(v); }, state);
}

// Reads no further than the source goes, so it also serves the other methods at a tensor's two
// ends.
template <class R, class Reader>
__attribute__((noinline)) void gather_column(const Pass& pass, const Column<R>& column,
                                             const Row& row, int64_t plane, const Reader& reader,
                                             const Writer<R>& writer) {
  auto state = R::empty();
  if (row.count > 0) {
    Column<R> unskipped = column;
    unskipped.skipped = typename R::Bits{};
    unskipped.tap = column.real_tap;
    const Gathered loader{{}, pass.table[2]->spans() + column.x, reader.end};
    state = reduce_column<R, 0, 0, true>(reader, loader, unskipped, plane * pass.source.plane,
                                         row.terms, row.count, pass.step(2));
  }
  writer.write(plane * pass.target.plane + row.target + column.x, state,
               column.divisor * splat<typename R::V>(R::kDivides ? row.divisor : 1),
               std::min<int64_t>(pass.length[2], R::kLanes));
}

template <class R, class Reader>
void reduce_gathered(const Pass& pass, const Columns<R>& columns, const Reader& reader,
                     const Writer<R>& writer) {
  for (int64_t plane = 0; plane < pass.planes; ++plane) {
    for (const Row& row : pass.rows) {
      for (const auto& column : columns.listed) {
        gather_column(pass, column, row, plane, reader, writer);
      }
    }
  }
}

// A kStride of 0 stands for Method::Permuted.
template <int kStride, int kTaps, int kRows, class R, class Reader>
__attribute__((noinline)) void reduce_columns(const Pass& pass, const Columns<R>& columns,
                                              const Reader& shared_reader,
                                              const Writer<R>& shared_writer) {
  using V = typename R::V;
  using Bits = typename R::Bits;
  // Copies, which no store can alias.
  const Reader reader = shared_reader;
  const Writer<R> writer = shared_writer;
  const Term step = pass.step(2);
  const int count = std::min<int64_t>(pass.length[2], R::kLanes);
  const Column<R>* const listed = columns.listed.data();
  const Column<R>* const listed_end = listed + columns.listed.size();
  const Column<R>* const after_inner = listed + columns.listed_before_inner;
  const int64_t inner_count = columns.inner_count;
  const Span* const inner_spans = pass.table[2]->spans() + (inner_count ? columns.inner.x : 0);
  const Bits inner_tap_step = splat<Bits>((inner_spans[1].tap - inner_spans[0].tap) * R::kLanes);

  const auto loader_of = [](const Column<R>& column) TORCHPOOL_INLINE_LAMBDA {
    if constexpr (kStride == 0) {
      return Permuted<Bits>{{}, column.source};
    } else {
      return Strided<kStride, R::kLanes, typename Reader::Element>{};
    }
  };
  const auto reduce_row = [&](auto fixed_rows, const Row& row, int64_t plane, int64_t source,
                              int64_t target) TORCHPOOL_INLINE_LAMBDA {
    constexpr int kFixedRows = decltype(fixed_rows)::value;
    const int row_count = kFixedRows > 0 ? kFixedRows : row.count;
    Term fixed_terms[std::max(kFixedRows, 1)];
    std::copy_n(row.terms, kFixedRows, fixed_terms);
    const Term* const terms = kFixedRows > 0 ? fixed_terms : row.terms;
    const V divisor = splat<V>(R::kDivides ? row.divisor : 1);
    // The bounds on a column's loads. A row with no sources leaves no room.
    const int64_t lowest = row_count > 0 ? reader.begin - source - terms[0].offset : INT64_MAX;
    const int64_t highest = row_count > 0 ? reader.end - source - terms[row_count - 1].offset : 0;

    const auto reduce_listed = [&](const Column<R>& column) TORCHPOOL_INLINE_LAMBDA {
      if (__builtin_expect(column.first < lowest || column.end > highest, false)) {
        return gather_column(pass, column, row, plane, shared_reader, shared_writer);
      }
      const auto state = reduce_column<R, kTaps, kFixedRows, true>(
          reader, loader_of(column), column, source + column.first, terms, row_count, step);
      writer.write(target + column.x, state, column.divisor * divisor, count);
    };
    for (const Column<R>* column = listed;; ++column) {
      if (kStride > 0 && column == after_inner && inner_count > 0) {
        Column<R> inner = columns.inner;
        inner.divisor *= divisor;
        for (int64_t left = inner_count; left > 0; --left) {
          const auto state = kFixedRows == 0 && row_count == 0
                                 ? R::empty()
                                 : reduce_column<R, kTaps, kFixedRows, false>(
                                       reader, loader_of(inner), inner, source + inner.first, terms,
                                       row_count, step);
          writer.write(target + inner.x, state, inner.divisor, R::kLanes);
          inner.x += R::kLanes, inner.first += R::kLanes * kStride, inner.tap += inner_tap_step;
        }
      }
      if (column == listed_end) break;
      reduce_listed(*column);
    }
  };

  for (int64_t plane = 0; plane < pass.planes; ++plane) {
    const int64_t source = plane * pass.source.plane, target = plane * pass.target.plane;
    for (const Row& row : pass.rows) {
      if (kRows > 0 && row.count == kRows) {
        reduce_row(std::integral_constant<int, kRows>{}, row, plane, source, target + row.target);
      } else {
        reduce_row(std::integral_constant<int, 0>{}, row, plane, source, target + row.target);
      }
    }
  }
}

template <class R, class Reader>
void reduce_strided(const Pass& pass, const Columns<R>& columns, const Reader& reader,
                    const Writer<R>& writer) {
  const Mapping& w = pass.table[2]->mapping();
  const auto is = [&](int stride, int taps) {
    return w.stride() == stride && (taps == 0 || (w.axis.kernel == taps && w.step() == 1));
  };
  constexpr int kMaxStride = max_lane_stride(R::kLanes, kVectorBytes);
  // Rare types get by with the general loops.
  constexpr bool kUnrolls = sizeof(typename R::Lane) <= 4;
  if constexpr (kUnrolls) {
    if (is(1, 3)) return reduce_columns<1, 3, 3>(pass, columns, reader, writer);
  }
  // A transposed axis has a constant stride only if that is 1.
  if constexpr (!R::kReadsTaps && !std::is_same_v<Reader, ScratchReader<R>>) {
    if constexpr (kUnrolls) {
      if (is(2, 2)) return reduce_columns<2, 2, 2>(pass, columns, reader, writer);
      if (is(2, 3)) return reduce_columns<2, 3, 3>(pass, columns, reader, writer);
    }
    if (is(2, 0)) return reduce_columns<2, 0, 0>(pass, columns, reader, writer);
    if constexpr (kMaxStride >= 4) {
      if (is(3, 0)) return reduce_columns<3, 0, 0>(pass, columns, reader, writer);
      if (is(4, 0)) return reduce_columns<4, 0, 0>(pass, columns, reader, writer);
    }
  }
  reduce_columns<1, 0, 0>(pass, columns, reader, writer);
}

template <class R, class Reader>
void reduce_permuted(const Pass& pass, const Columns<R>& columns, const Reader& reader,
                     const Writer<R>& writer) {
  reduce_columns<0, 0, 0>(pass, columns, reader, writer);
}

}  // namespace torchpool::cpu
