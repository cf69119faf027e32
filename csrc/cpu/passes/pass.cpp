#include "cpu/passes/pass.h"

namespace torchpool::cpu {

void Pass::take_w_as_channels() {
  channels = length[kW];
  for (int a = kW; a > 0; --a) {
    length[a] = length[a - 1], table[a] = table[a - 1], divisors[a] = divisors[a - 1];
    source.axis[a] = source.axis[a - 1], target.axis[a] = target.axis[a - 1];
  }
  length[0] = 1, table[0] = nullptr, divisors[0] = nullptr;
}

void Pass::list_rows() {
  const auto total = [this](int a) {
    int64_t count = 0;
    for (int64_t i = 0; i < length[a]; ++i) count += span(a, i).count;
    return count;
  };
  rows.resize(length[0] * length[1]);
  terms.resize(total(0) * total(1));
  Row* row = rows.data();
  Term* term = terms.data();
  const Term d_step = step(0), h_step = step(1);
  for (int64_t z = 0; z < length[0]; ++z) {
    for (int64_t y = 0; y < length[1]; ++y) {
      const Span d = span(0, z), h = span(1, y);
      *row++ = {z * target.axis[0] + y * target.axis[1], term, static_cast<int>(d.count * h.count),
                divisor(0, z) * divisor(1, y)};
      const int64_t first = d.first * source.axis[0] + h.first * source.axis[1];
      for (int64_t i = 0; i < d.count; ++i) {
        for (int64_t j = 0; j < h.count; ++j) {
          *term++ = {first + i * d_step.offset + j * h_step.offset,
                     d.tap + h.tap + i * d_step.tap + j * h_step.tap};
        }
      }
    }
  }
}

std::optional<Shift> Pass::shift_between_pixels(int64_t i, int64_t j) const {
  const Span a = span(kW, i), b = span(kW, j);
  if (a.count != b.count || divisor(kW, i) != divisor(kW, j)) return std::nullopt;
  return Shift{(b.first - a.first) * source.axis[kW], (j - i) * target.axis[kW], b.tap - a.tap};
}

}  // namespace torchpool::cpu
