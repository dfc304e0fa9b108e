// Keeps long sums accurate: a running total is moved into a wider type every so often.
#pragma once

#include <utility>
#include <vector>

#include "links.h"

namespace jaxpool {

class Spills {
 public:
  // For some `rows` of the target.
  Spills(const Links& links, void* target, Range rows)
      : is_double_(links.type == Type::kF64),
        features_(links.features()),
        target_(target),
        rows_(rows) {}

  void Take(int64_t row) { is_double_ ? Take<double>(doubles_, row) : Take<float>(floats_, row); }
  // Adds everything back.
  void Settle() { is_double_ ? Settle<double>(doubles_) : Settle<float>(floats_); }

 private:
  template <class A, class Wide>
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
  std::vector<int32_t> places_, taken_;  // each row's place among the totals, and the reverse
  std::vector<double> floats_;
  std::vector<long double> doubles_;
};

}  // namespace jaxpool
