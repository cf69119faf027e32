// A record of which compiled kernels have run, so that tests can tell that they reach them all.
#pragma once

#include <atomic>
#include <typeinfo>

namespace torchpool::cpu {

struct Variant {
  static inline Variant* first = nullptr;

  explicit Variant(const std::type_info& tag) : tag(tag), next(first) { first = this; }

  const std::type_info& tag;
  Variant* const next;
  std::atomic<bool> has_run{false};
};

// Tags for the kernels that can write past the caches, noted when they do.
struct StreamedWindows {};
struct StreamedBroadcast {};
struct StreamedSpread {};
struct StreamedIndices {};

// Joins the list when the module is loaded.
template <class Tag>
inline Variant variant_of{typeid(Tag)};

// Call with a local type, such as an empty lambda's, whose name includes the calling function and
// its template arguments.
template <class Tag>
void note_variant(Tag) {
  std::atomic<bool>& has_run = variant_of<Tag>.has_run;
  // Reading first keeps threads from fighting over the line.
  if (!has_run.load(std::memory_order_relaxed)) has_run = true;
}

}  // namespace torchpool::cpu
