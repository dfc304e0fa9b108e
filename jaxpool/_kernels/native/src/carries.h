// Keeps long sums accurate: a running total is moved into a wider type every so often.
#pragma once

#include <unordered_map>
#include <utility>
#include <vector>

#include "links.h"

namespace jaxpool {

class Carries {
 public:
  Carries(const Links& links, void* target)
      : is_double_(links.type == Type::kF64), features_(links.features()), target_(target) {}

  void Take(int64_t row) { is_double_ ? Take<double>(doubles_, row) : Take<float>(floats_, row); }
  // Adds everything back.
  void Settle() { is_double_ ? Settle<double>(doubles_) : Settle<float>(floats_); }

 private:
  template <class Wide>
  using Totals = std::unordered_map<int64_t, std::vector<Wide>>;

  template <class A, class Wide>
  void Take(Totals<Wide>& totals, int64_t row) {
    A* const running = static_cast<A*>(target_) + row * features_;
    auto& total = totals.try_emplace(row, features_).first->second;
    for (int64_t at = 0; at < features_; ++at) total[at] += std::exchange(running[at], 0);
  }

  template <class A, class Wide>
  void Settle(Totals<Wide>& totals) {
    for (const auto& [row, total] : totals) {
      A* const running = static_cast<A*>(target_) + row * features_;
      for (int64_t at = 0; at < features_; ++at) running[at] += total[at];
    }
    totals.clear();
  }

  bool is_double_;
  int64_t features_;
  void* target_;
  Totals<double> floats_;
  Totals<long double> doubles_;
};

}  // namespace jaxpool
