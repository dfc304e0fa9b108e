// Chooses the inner loop for a piece of work: the one with the widest vectors that fit in it, and
// with its number of taps unrolled if such a loop was compiled.
#pragma once

#include <utility>

#include "loops.h"

namespace jaxpool {

class Dispatch {
 public:
  explicit Dispatch(const Operands& operands) : operands_(operands) {
    const bool selects =
        operands.step == Step::kExtreme || operands.step == Step::kExtremeAndWinner;
    // Collects this step's loops for every width of vector, from the widest down to one lane.
    for (int at = 0; at == 0 || loops_[at - 1]->lanes > 1; ++at) {
      loops_[at] = &(selects ? kWidths[at].max_loops : kWidths[at].sum_loops)(operands);
    }
  }

  const Operands& operands() const { return operands_; }
  const Loops& widest() const { return *loops_[0]; }
  // The widest loops whose vectors fit in `length` elements. `length` must be at least 1.
  const Loops& ForLength(int64_t length) const {
    int at = 0;
    while (loops_[at]->lanes > length) ++at;
    return *loops_[at];
  }

  // Runs a sweep. If its stretches lie end to end in memory, `sweep` is first rewritten as one long
  // stretch, which can use wider vectors.
  void Run(Pass pass, Sweep& sweep) const {
    if (sweep.from_step == sweep.length && sweep.to_step == sweep.length) {
      sweep.length *= std::exchange(sweep.count, 1);
    }
    if (sweep.length == 0 || sweep.count == 0) return;
    const auto& loops = ForLength(sweep.length).sweep[pass];
    const int64_t taps = sweep.taps.size();
    const bool unrolled = taps <= kMostUnrolledTaps && operands_.winner_bytes <= 1 && loops[taps];
    loops[unrolled ? taps : 0](operands_, sweep);
  }

  // Call this at the end of a task. Stores that bypass the cache are not ordered with others, so
  // without a fence another thread could see the task as done before its results arrive.
  void Finish() const {
#ifdef __x86_64__
    if (operands_.streams) __builtin_ia32_sfence();
#endif
  }

 private:
  Operands operands_;
  const Loops* loops_[kMostWidths] = {};
};

}  // namespace jaxpool
