// The loops of max and min, with and without their winners.
#include "tables.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <bool kWinner>
const Loops& MaxOrMinLoops(const Operands& operands) {
  if (operands.type == Type::kS8 || operands.type == Type::kU8) {
    // A value and its winner's code need lanes of one size, so with winners bytes widen to 32 bits.
    using A = std::conditional_t<kWinner, int32_t, int8_t>;
    static constexpr Loops kBytes = WindowLoops<Max<A, kWinner>, ExtremeSource<int8_t, A, true>,
                                                ExtremeTarget<int8_t, A, true, kWinner>>();
    return kBytes;
  }
  return ForFloat(operands.type, [&](auto element) -> const Loops& {
    using T = decltype(element);
    using A = LaneOf<T>;
    using Fold = Max<A, kWinner>;
    using From = ExtremeSource<T, A, /*kFlips=*/true>;
    using To = ExtremeTarget<T, A, /*kFlips=*/true, kWinner>;
    if constexpr (kSpecialised && std::is_same_v<T, float>) {
      // A max of float32 is the commonest case, so over windows it gets unrolled loops with no
      // `Flip`.
      using MaxFrom = ExtremeSource<T, A, false>;
      using MaxTo = ExtremeTarget<T, A, false, kWinner>;
      static constexpr Loops kMax =
          WithForwardGroups<Fold, From, To>(WindowLoops<Fold, MaxFrom, MaxTo, /*kUnrolls=*/true>());
      if (operands.mode == Mode::kMax) return kMax;
    }
    static constexpr Loops kEither =
        WithForwardGroups<Fold, From, To>(WindowLoops<Fold, From, To>());
    return kEither;
  });
}

const Loops& MaxLoops(const Operands& operands) {
  const bool with_winners = operands.step == Step::kExtremeAndWinner;
  return with_winners ? MaxOrMinLoops<true>(operands) : MaxOrMinLoops<false>(operands);
}

}  // namespace jaxpool::JAXPOOL_WIDTH
