// The loops of sums, means and variances, and of all gradients.
#include "tables.h"
#include "window_moments.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <class T>
const Loops& ByteLoops(Mode mode) {
  using Fold = Sum<int32_t, /*kRouted=*/false>;
  using From = Source<T, int32_t>;
  static constexpr Loops kSum = WindowLoops<Fold, From, SumTarget<int32_t, int32_t>>();
  static constexpr Loops kMean = WindowLoops<Fold, From, SumTarget<T, int32_t>>();
  return mode == Mode::kSum ? kSum : kMean;
}

template <class T>
const Loops& FloatLoops(Step step) {
  using A = LaneOf<T>;
  using Linear = Sum<A, /*kRouted=*/false>;
  using Routed = Sum<A, /*kRouted=*/true>;
  using From = Source<T, A>;
  using FromWinners = SourceWithWinners<T, A>;
  using To = SumTarget<T, A>;
  constexpr bool kUnrolls = std::is_same_v<T, float>;
  constexpr Loops kLinear = WindowLoops<Linear, From, To, kUnrolls>();
  static constexpr Loops kTotal = WithForwardGroups<Linear, From, To>(kLinear);
  static constexpr Loops kSpread = WithBackwardGroups<Linear, From, To>(kLinear);
  static constexpr Loops kRoute =
      WithBackwardGroups<Routed, FromWinners, To>(WindowLoops<Routed, FromWinners, To, kUnrolls>());
  return step == Step::kTotal ? kTotal : step == Step::kSpread ? kSpread : kRoute;
}

const Loops& SumLoops(const Operands& operands) {
  if (operands.moment.name != Moment::kNone) return MomentLoops(operands);
  if (operands.type == Type::kS8) return ByteLoops<int8_t>(operands.mode);
  if (operands.type == Type::kU8) return ByteLoops<uint8_t>(operands.mode);
  return ForFloat(operands.type, [&](auto element) -> const Loops& {
    return FloatLoops<decltype(element)>(operands.step);
  });
}

}  // namespace jaxpool::JAXPOOL_WIDTH
