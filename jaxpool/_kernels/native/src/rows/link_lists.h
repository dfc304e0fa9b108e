// Lists links by the row that they lead to, and shares those rows out among tasks.
#pragma once

#include <memory>
#include <numeric>
#include <vector>

#include "links.h"

namespace jaxpool {

inline int64_t SourceBytes(Type type) {
  return type == Type::kF64 ? 8 : type == Type::kF32 ? 4 : 2;
}
inline int64_t LaneBytes(Type type) { return type == Type::kF64 ? 8 : 4; }
// Whether 0 <= id < rows. The cast turns a negative id into one that is too large.
inline bool IsRow(int32_t id, int64_t rows) { return static_cast<uint32_t>(id) < rows; }

// Moves a pointer on by `bytes`. A null pointer stays null.
template <class T>
T* Advanced(T* data, int64_t bytes) {
  return data ? reinterpret_cast<T*>(reinterpret_cast<uintptr_t>(data) + bytes) : nullptr;
}

// The links of example number `at` alone, as a batch of one.
inline Links Example(Links links, int64_t at) {
  for (End* end : {&links.from, &links.to}) {
    end->marks = Advanced(end->marks, 4 * at * (end->by_offsets ? end->rows + 1 : links.count));
  }
  const int64_t source = links.from.rows * links.features() * SourceBytes(links.type);
  const int64_t weights = links.count * links.heads * LaneBytes(links.type);
  links.source = Advanced(links.source, at * source);
  links.weights = Advanced(links.weights, at * weights);
  links.guards = Advanced(links.guards, at * weights);
  const int64_t row = links.features() * LaneBytes(links.type);
  links.values = Advanced(links.values, at * links.to.rows * row);
  links.means = Advanced(links.means, at * links.from.rows * row);
  links.scales = Advanced(links.scales, at * links.from.rows * row);
  return links.batch = 1, links;
}

// Whether the links are sorted by their row at this end, with all those out of range last.
inline bool InOrder(const End& end, int64_t count) {
  const auto key = [&](int32_t id) { return std::min<uint32_t>(id, end.rows); };
  const auto before = [&](int32_t a, int32_t b) { return key(a) < key(b); };
  return !end.marks || end.by_offsets || std::is_sorted(end.marks, end.marks + count, before);
}

// If `end` is given by offsets, rewrites it to have one id for each link. The returned pointer owns
// those ids, so it must be kept for as long as `end` is used.
inline std::shared_ptr<int32_t[]> UseIds(const Links& links, End& end) {
  if (!end.by_offsets) return nullptr;
  std::shared_ptr<int32_t[]> all(new int32_t[links.batch * links.count]);
  for (int64_t example = 0; example < links.batch; ++example) {
    // The links before offset number `row` that have no id yet belong to row `row - 1`. Those
    // before the first offset, or after the last, get -1 and so are padding.
    int32_t* const ids = all.get() + example * links.count;
    int64_t done = 0;
    for (int64_t row = 0; row <= end.rows; ++row) {
      const int64_t offset = end.marks[example * (end.rows + 1) + row];
      for (const int64_t stop = std::min(offset, links.count); done < stop;) ids[done++] = row - 1;
    }
    std::fill(ids + done, ids + links.count, -1);
  }
  end.marks = all.get(), end.by_offsets = false;
  return all;
}

// Builds and owns the `LinkList` of one example. The links' `from` end must not be given by
// offsets.
class ListedLinks {
 public:
  explicit ListedLinks(const Links& links) : links_(links) {
    if (!links.to.marks) return;
    bounds_.resize(links.to.rows + 1);
    links.to.by_offsets ? Clamp() : InOrder(links.to, links.count) ? FindRuns() : Sort();
  }

  LinkList list() const {
    if (bounds_.empty()) return {nullptr, nullptr, links_.from.marks, links_.count};
    return {bounds_.data(), sorted_.get(), links_.from.marks, bounds_.back()};
  }
  // Finds where a task starts: the first target row that has at least `work` units of work before
  // it. Each target row and each link counts as one unit, so without `bounds_` a row and its one
  // link are two.
  int64_t After(int64_t work) const {
    if (bounds_.empty()) return std::clamp<int64_t>(CeilDiv(work, 2), 0, links_.to.rows);
    const auto before = [&](const int32_t& bound) { return bound + (&bound - &bounds_[0]) < work; };
    return std::partition_point(bounds_.begin(), bounds_.end() - 1, before) - bounds_.begin();
  }

 private:
  // Takes the bounds from offsets. Those that decrease or lie out of range are clamped.
  void Clamp() {
    int64_t offset = 0;
    for (size_t row = 0; row < bounds_.size(); ++row) {
      bounds_[row] = offset = std::clamp<int64_t>(links_.to.marks[row], offset, links_.count);
    }
  }

  // Finds the bounds from ids that are sorted already. It notes where each row's links end, and a
  // running max then gives each row without links the end of the row before it.
  void FindRuns() {
    const End to = links_.to;
    for (int64_t link = 0; link < links_.count && IsRow(to.marks[link], to.rows); ++link) {
      bounds_[to.marks[link] + 1] = link + 1;
    }
    const auto later = [](int32_t a, int32_t b) { return std::max(a, b); };
    std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin(), later);
  }

  // Sorts the links by target row with a stable counting sort, and drops those out of range.
  void Sort() {
    constexpr int64_t kAhead = 24;
    const End to = links_.to;
    const int32_t* const from = links_.from.marks;
    int32_t* const bounds = bounds_.data();
    for (int64_t link = 0; link < links_.count; ++link) {
      if (IsRow(to.marks[link], to.rows)) ++bounds[to.marks[link]];
    }
    std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
    sorted_.reset(new Link[bounds_.back()]);
    Link* const sorted = sorted_.get();
    // Each bound is now the end of its row's links. Placing the links from last to first moves it
    // down to their start. The 8 in the prefetch is the size of a `Link`.
    for (int32_t link = links_.count; link-- > 0;) {
      const int32_t id = to.marks[link], soon = to.marks[std::max<int64_t>(link - kAhead, 0)];
      if (IsRow(soon, to.rows)) __builtin_prefetch(Advanced(sorted, 8 * (bounds[soon] - 1LL)), 1);
      if (IsRow(id, to.rows)) sorted[--bounds[id]] = {link, from ? from[link] : link};
    }
  }

  Links links_;
  std::vector<int32_t> bounds_;
  std::unique_ptr<Link[]> sorted_;
};

}  // namespace jaxpool
