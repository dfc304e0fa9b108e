// Chooses the inner loop for a piece of work.
#pragma once

#include <utility>

#include "loops.h"

namespace jaxpool {

class Dispatch {
 public:
  explicit Dispatch(const Operands& operands) : operands_(operands) {
    const auto use = [&](auto vector_loops, auto scalar_loops) {
      vector_ = vector_loops(operands), scalar_ = scalar_loops(operands);
    };
    switch (operands.step) {
      case Step::kTotal:
      case Step::kSpread:
        use(vector::SumLoops, scalar::SumLoops);
        break;
      case Step::kExtreme:
        use(vector::ExtremeLoops, scalar::ExtremeLoops);
        break;
      case Step::kExtremeAndWinner:
        use(vector::WinnerLoops, scalar::WinnerLoops);
        break;
      case Step::kRoute:
        use(vector::RouteLoops, scalar::RouteLoops);
        break;
    }
  }

  const Operands& operands() const { return operands_; }
  const Loops& vector() const { return vector_; }
  const Loops& ForLength(int64_t length) const {
    return length >= vector_.lanes ? vector_ : scalar_;
  }

  // Stretches that follow one another are joined in `sweep` itself.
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

  // Orders the stores that bypassed the cache before whatever reports the task as done.
  void Finish() const {
#ifdef __x86_64__
    if (operands_.streams) __builtin_ia32_sfence();
#endif
  }

 private:
  Operands operands_;
  Loops vector_, scalar_;
};

}  // namespace jaxpool
