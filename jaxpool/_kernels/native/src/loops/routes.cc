// The loops of the gradients of max and min.
#include "tables.h"

namespace jaxpool::JAXPOOL_WIDTH {

Loops RouteLoops(const Operands& operands) {
  return ForFloat(operands.type, [](auto element) {
    using T = decltype(element);
    using A = LaneOf<T>;
    using Fold = Sum<A, /*kRouted=*/true>;
    using From = SourceWithWinners<T, A>;
    using To = SumTarget<T, A>;
    Loops loops = WindowLoops<Fold, From, To, /*kUnrolls=*/std::is_same_v<T, float>>();
    loops.run_groups = SpreadGroups<Fold, From, To>;
    return loops;
  });
}

}  // namespace jaxpool::JAXPOOL_WIDTH
