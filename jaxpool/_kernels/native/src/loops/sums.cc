// The loops of sums and means, and of all gradients.
#include "tables.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <class T>
Loops ByteSumLoops(Mode mode) {
  using Fold = Sum<int32_t, /*kRouted=*/false>;
  using From = Source<T, int32_t>;
  if (mode == Mode::kSum) return WindowLoops<Fold, From, SumTarget<int32_t, int32_t>>();
  return WindowLoops<Fold, From, SumTarget<T, int32_t>>();
}

Loops LinearLoops(const Operands& operands) {
  if (operands.type == Type::kS8) return ByteSumLoops<int8_t>(operands.mode);
  if (operands.type == Type::kU8) return ByteSumLoops<uint8_t>(operands.mode);
  return ForFloat(operands.type, [&](auto element) {
    using T = decltype(element);
    using A = LaneOf<T>;
    using Fold = Sum<A, /*kRouted=*/false>;
    using From = Source<T, A>;
    using To = SumTarget<T, A>;
    Loops loops = WindowLoops<Fold, From, To, /*kUnrolls=*/std::is_same_v<T, float>>();
    if (operands.backward()) {
      loops.run_groups = SpreadGroups<Fold, From, To>;
    } else {
      SetForwardGroups<Fold, From, To>(loops);
    }
    return loops;
  });
}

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

Loops SumLoops(const Operands& operands) {
  return operands.step == Step::kRoute ? RouteLoops(operands) : LinearLoops(operands);
}

}  // namespace jaxpool::JAXPOOL_WIDTH
