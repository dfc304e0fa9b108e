// Which rows belong to which group, from offsets or from ids.
#pragma once

#include <memory>
#include <numeric>
#include <utility>
#include <vector>

#include "../common/loops.h"

namespace jaxpool {

// Builds a `GroupList` from offsets or ids, and owns its memory.
class Groups {
 public:
  explicit Groups(const Segments& s) : per_batch_(s.groups + 1), bounds_(s.batch * per_batch_ + 1) {
    s.by_offsets ? FromOffsets(s) : FromIds(s);
  }

  int64_t size() const { return bounds_.size() - 1; }
  GroupList list() const {
    return {bounds_.data(), order_.get(), first_row_.empty() ? nullptr : first_row_.data()};
  }
  // Finds where a task starts: the first group that has at least `work` units of work before it.
  // Each group and each row counts as one unit.
  int64_t After(int64_t work) const {
    const auto before = [&](const int64_t& bound) {
      return bound + (&bound - bounds_.data()) < work;
    };
    return std::partition_point(bounds_.begin(), bounds_.end() - 1, before) - bounds_.begin();
  }

 private:
  // Offsets that decrease or lie out of range are clamped. The rows before the first offset are
  // listed as if they followed the last row, so that all unused rows form one group.
  void FromOffsets(const Segments& s) {
    for (int64_t batch = 0; batch < s.batch; ++batch) {
      const int32_t* offsets = s.ids_or_offsets + batch * per_batch_;
      int64_t offset = first_row_.emplace_back(std::clamp<int64_t>(offsets[0], 0, s.rows));
      for (int64_t group = 0; group < per_batch_; ++group) {
        offset = std::clamp<int64_t>(offsets[group], offset, s.rows);
        bounds_[batch * per_batch_ + group] = batch * s.rows + offset - first_row_[batch];
      }
    }
    bounds_.back() = s.batch * s.rows;
  }

  // Lists the rows by group with a counting sort, which keeps each group's rows in their own order.
  void FromIds(const Segments& s) {
    // A row's group, numbered through all examples. An id out of range means the example's extra
    // group.
    const auto group = [&](int64_t batch, int64_t row) {
      const int64_t id = s.ids_or_offsets[batch * s.rows + row];
      return batch * per_batch_ + (id >= 0 && id < s.groups ? id : s.groups);
    };
    // If the ids are sorted already, it is enough to note where each group ends. A running max then
    // gives each empty group the end of the group before it.
    bool sorted = true;
    for (int64_t batch = 0, latest = 0; sorted && batch < s.batch; ++batch) {
      for (int64_t row = 0; sorted && row < s.rows; ++row) {
        const int64_t before = std::exchange(latest, group(batch, row));
        sorted = before <= latest;
        bounds_[latest + 1] = batch * s.rows + row + 1;
      }
    }
    const auto later = [](int64_t a, int64_t b) { return std::max(a, b); };
    if (sorted)
      return (void)std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin(), later);
    std::fill(bounds_.begin(), bounds_.end(), 0);
    for (int64_t batch = 0; batch < s.batch; ++batch) {
      for (int64_t row = 0; row < s.rows; ++row) ++bounds_[group(batch, row)];
    }
    std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
    order_.reset(new int32_t[s.batch * s.rows]);
    // Each bound is now the end of its group. Placing the rows from last to first moves it down to
    // the group's start.
    for (int64_t batch = 0; batch < s.batch; ++batch) {
      for (int64_t row = s.rows; row-- > 0;) order_[--bounds_[group(batch, row)]] = row;
    }
  }

  // The groups in one example, with the extra one that holds the rows that belong to none.
  int64_t per_batch_;
  std::vector<int64_t> bounds_, first_row_;
  std::unique_ptr<int32_t[]> order_;
};

}  // namespace jaxpool
