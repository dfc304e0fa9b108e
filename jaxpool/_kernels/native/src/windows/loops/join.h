// The join, which makes one partial result of a window from two. The direct, ring and flat drivers
// all build their results from it.
//
// A max has a quick join and a careful one. The quick one is the processor's own max, which can
// drop a NaN. The careful one keeps NaN, but takes three times the instructions. So the quick loops
// also add up what they read, which costs almost nothing. Only if that sum is NaN is the work done
// again with the careful join.
#pragma once

#include "../../common/loops/access.h"

namespace jaxpool::JAXPOOL_WIDTH {

// Calls `visit` on 0, 1, ... If kCount is positive, there are kCount calls and they are unrolled.
// Otherwise an ordinary loop makes `count` calls.
template <int kCount, class Visit>
INLINE void Repeat([[maybe_unused]] int count, Visit visit) {
  if constexpr (kCount > 0) {
    UNROLL for (int at = 0; at < kCount; ++at) visit(at);
  } else {
    for (int at = 0; at < count; ++at) visit(at);
  }
}

// Calls `visit` on the start of each vector in `length` elements. The last vector is moved back to
// end at `length`, so it may overlap the one before. That is harmless, since the loops never read
// what they write, and so just write the same results twice.
template <int kWidth, class Visit>
INLINE void ForVectors(int64_t length, Visit visit) {
  const int64_t last = length - kWidth;
  for (int64_t next = 0; next < length; next += kWidth) visit(std::min(next, last));
}

// Whether a loop that is `at` elements of T into a stretch has gone a whole number of 64-byte cache
// lines. The loops prefetch only then, so as to ask for each line once.
template <class T, int N>
INLINE bool StartsLine(int64_t at) {
  return N * sizeof(T) >= 64 || at % static_cast<int64_t>(64 / sizeof(T)) == 0;
}

template <class T>
INLINE void PrefetchLine(const T* base, int64_t elements) {
  Prefetch<1, false, /*kLocality=*/3>(base, elements * static_cast<int64_t>(sizeof(T)));
}

// Notices whether any value passed to `Add` was NaN, by summing them. inf plus -inf is NaN too, but
// such a false alarm only makes the careful loop run.
template <class A>
struct NaNProbe {
  INLINE void Add([[maybe_unused]] Vec<A, kLanes<A>> value) {
    if constexpr (std::is_floating_point_v<A>) sum += value;
  }
  INLINE bool IsClear() const {
    if constexpr (std::is_floating_point_v<A>) return !HasNaN(sum);
    return true;
  }

  Vec<A, kLanes<A>> sum{};
};

// A max or a min of elements of T, computed in lanes of A, with its winners if kWinners. The join
// always takes a max. With kFlips, values go through `Flip` (access.h), which reverses their order
// if a min is wanted. Without kFlips, only a max can be computed.
template <class T, class A, bool kWinners, bool kFlips>
struct Extremes {
  using Element = T;
  using Lane = A;
  using Value = typename State<A>::Value;
  using Code = typename State<A>::Code;
  using Target = ExtremeTarget<T, A, kFlips, kWinners>;
  static constexpr int N = kLanes<A>;
  static constexpr bool kSelects = true, kHasCodes = kWinners;
  static constexpr bool kMayBeNaN = std::is_floating_point_v<A>;

  INLINE explicit Extremes(const Operands& operands) : flip(operands) {}

  INLINE static Value Identity() { return Max<A, kWinners>::OfNoTaps().value; }
  INLINE Value Read(const T* from) const { return flip(Load<A, N>(from)); }

  // Joins two partial results. `earlier` comes first in the window, so it wins a tie. In the
  // careful join a NaN also beats any number, and an absent `earlier`, which has a negative code,
  // always loses.
  template <bool kCareful>
  INLINE static State<A> Join(const State<A>& earlier, const State<A>& later) {
    if constexpr (kCareful && kWinners) {
      const auto holds =
          ((later.value <= earlier.value) | (earlier.value != earlier.value)) & (earlier.code >= 0);
      return {holds ? earlier.value : later.value, holds ? earlier.code : later.code};
    } else if constexpr (kCareful && kMayBeNaN) {
      return {later.value != later.value ? later.value : Larger(later.value, earlier.value)};
    } else if constexpr (kWinners) {
      return {Larger(later.value, earlier.value),
              later.value > earlier.value ? later.code : earlier.code};
    } else {
      return {Larger(later.value, earlier.value)};
    }
  }

  Flip<A, kFlips> flip;
};

// The drivers use no streaming stores, which bypass the cache. They write several rows at once, and
// on an AMD Zen 3 streaming was then up to twice as slow as ordinary stores with a prefetch. Even
// at 150 MB it was no faster.
template <class T, class A>
using CachedSumTarget = SumTarget<T, A, /*kMayStream=*/false>;

// A sum or a mean of elements of T, which is stored as Result.
template <class T, class Result = T>
struct Totals {
  using Element = T;
  using Lane = LaneOf<T>;
  using Value = typename State<Lane>::Value;
  using Code = typename State<Lane>::Code;
  using Target = CachedSumTarget<Result, Lane>;
  using Arithmetic = Sum<Lane, /*kRouted=*/false>;
  static constexpr int N = kLanes<Lane>;
  static constexpr bool kSelects = false, kHasCodes = false, kMayBeNaN = false;

  INLINE explicit Totals(const Operands&) {}

  INLINE static Value Identity() { return Value{}; }
  INLINE Value Read(const T* from) const { return Load<Lane, N>(from); }

  template <bool>
  INLINE static State<Lane> Join(const State<Lane>& earlier, const State<Lane>& later) {
    return {earlier.value + later.value};
  }

  INLINE static void Divide(State<Lane>& sum, typename Arithmetic::Divisor divisor) {
    Arithmetic::Divide(sum, Splat<typename Arithmetic::Divisor, N>(divisor));
  }
};

// The type in which a mean of lanes of A is divided.
template <class A>
using DivisorOf = typename Sum<A, false>::Divisor;

// Loads a mask, and returns a vector with all bits set in the lanes of absent elements.
template <class A>
INLINE typename State<A>::Code Absent(const uint8_t* mask) {
  return (typename State<A>::Code)(Load<IntLike<A>, kLanes<A>>(mask) == 0);
}

template <class A>
INLINE typename State<A>::Code SplatCode(int32_t code) {
  return typename State<A>::Code{} + static_cast<IntLike<A>>(code);
}

// Lets a type be passed to a generic lambda as an ordinary argument.
template <class T>
struct Tag {
  using type = T;
};

// The poolings that get the most loops of their own, since nearly all networks use them.
template <class Pooling>
constexpr bool kIsUsual =
    kSpecialised && (std::is_same_v<Pooling, Totals<float>> ||
                     std::is_same_v<Pooling, Extremes<float, float, false, false>> ||
                     std::is_same_v<Pooling, Extremes<float, float, true, false>>);

// `ForPooling` (below) for a max or a min.
template <bool kWinners, class Choose>
const auto& ForExtremes(const Operands& operands, Choose choose) {
  if (operands.type == Type::kS8 || operands.type == Type::kU8) {
    // A value's lane must be as wide as its code's, so bytes with winners are widened.
    using A = std::conditional_t<kWinners, int32_t, int8_t>;
    return choose(Tag<Extremes<int8_t, A, kWinners, true>>{});
  }
  if constexpr (kSpecialised) {
    if (operands.type == Type::kF32 && operands.mode == Mode::kMax) {
      return choose(Tag<Extremes<float, float, kWinners, false>>{});
    }
  }
  return ForFloat(operands.type, [&](auto element) -> const auto& {
    using T = decltype(element);
    return choose(Tag<Extremes<T, LaneOf<T>, kWinners, true>>{});
  });
}

// Finds the `Extremes` or `Totals` type that suits the operands' step and element type, and returns
// what `choose` returns for its `Tag`.
template <class Choose>
const auto& ForPooling(const Operands& operands, Choose choose) {
  if (operands.step == Step::kExtreme) return ForExtremes<false>(operands, choose);
  if (operands.step == Step::kExtremeAndWinner) return ForExtremes<true>(operands, choose);
  const bool widens = operands.mode == Mode::kSum;
  if (operands.type == Type::kS8) {
    return widens ? choose(Tag<Totals<int8_t, int32_t>>{}) : choose(Tag<Totals<int8_t>>{});
  }
  if (operands.type == Type::kU8) {
    return widens ? choose(Tag<Totals<uint8_t, int32_t>>{}) : choose(Tag<Totals<uint8_t>>{});
  }
  return ForFloat(operands.type, [&](auto element) -> const auto& {
    return choose(Tag<Totals<decltype(element)>>{});
  });
}

inline bool HasMaskOfElements(const Operands& operands) {
  return operands.mask.data && operands.mask.sharing == 1;
}

}  // namespace jaxpool::JAXPOOL_WIDTH
