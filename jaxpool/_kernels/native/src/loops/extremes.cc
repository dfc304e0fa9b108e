// The loops of max and min, with and without their winners.
#include "tables.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <bool kWinner>
Loops MaxOrMinLoops(const Operands& operands) {
  if (operands.type == Type::kS8 || operands.type == Type::kU8) {
    using A = std::conditional_t<kWinner, int32_t, int8_t>;
    return WindowLoops<Max<A, kWinner>, ExtremeSource<int8_t, A, true>,
                       ExtremeTarget<int8_t, A, true, kWinner>>();
  }
  return ForFloat(operands.type, [&](auto element) {
    using T = decltype(element);
    using A = LaneOf<T>;
    using Fold = Max<A, kWinner>;
    using From = ExtremeSource<T, A, true>;
    using To = ExtremeTarget<T, A, true, kWinner>;
    Loops loops = WindowLoops<Fold, From, To>();
    if constexpr (kSpecialised && std::is_same_v<T, float>) {
      if (operands.mode == Mode::kMax) {
        loops = WindowLoops<Fold, ExtremeSource<T, A, false>, ExtremeTarget<T, A, false, kWinner>,
                            /*kUnrolls=*/true>();
      }
    }
    SetForwardGroups<Fold, From, To>(loops);
    return loops;
  });
}

Loops MaxLoops(const Operands& operands) {
  const bool with_winners = operands.step == Step::kExtremeAndWinner;
  return with_winners ? MaxOrMinLoops<true>(operands) : MaxOrMinLoops<false>(operands);
}

}  // namespace jaxpool::JAXPOOL_WIDTH
