// Keeps long sums of rows accurate.
//
// Once a float32 total is large, each small term that is added to it loses most of its digits. To
// add in float64 throughout would halve the numbers in each vector. So the loops add in the
// result's own type, and now and then spill a row: its total moves into a wider type, and it starts
// again from 0.
#pragma once

#include <utility>
#include <vector>

#include "links.h"

namespace jaxpool {

class Spills {
 public:
  // Holds what is spilled from the given `rows` of `target`.
  Spills(const Links& links, void* target, Range rows)
      : is_double_(links.type == Type::kF64),
        features_(links.features()),
        target_(target),
        rows_(rows) {}

  void Take(int64_t row) { is_double_ ? Take<double>(doubles_, row) : Take<float>(floats_, row); }
  // Adds all that was spilled back into the target. Call it once, after the last addition.
  void Settle() { is_double_ ? Settle<double>(doubles_) : Settle<float>(floats_); }

 private:
  template <class A, class Wide>
  // Moves the row's running total from the target into `totals`, and sets it to 0 in the target.
  void Take(std::vector<Wide>& totals, int64_t row) {
    places_.resize(rows_.size(), -1);
    int32_t& place = places_[row - rows_.begin];
    if (place < 0) {
      place = taken_.size(), taken_.push_back(row);
      totals.resize(totals.size() + features_);
    }
    A* const running = static_cast<A*>(target_) + row * features_;
    Wide* const total = &totals[place * features_];
    for (int64_t at = 0; at < features_; ++at) total[at] += std::exchange(running[at], 0);
  }

  template <class A, class Wide>
  void Settle(const std::vector<Wide>& totals) {
    const Wide* total = totals.data();
    for (const int64_t row : taken_) {
      for (int64_t at = 0; at < features_; ++at)
        static_cast<A*>(target_)[row * features_ + at] += *total++;
    }
  }

  bool is_double_;
  int64_t features_;
  void* target_;
  Range rows_;
  // `places_` gives each row's index among the spilled totals, or -1. `taken_` gives each index's
  // row.
  std::vector<int32_t> places_, taken_;
  // The spilled totals: `floats_` for a float32 target, and `doubles_` for a float64 one.
  std::vector<double> floats_;
  std::vector<long double> doubles_;
};

}  // namespace jaxpool
