// The loops of the flat driver: 3x3 windows with a stride of 1, whose vectors run across the ends
// of rows and planes. flat.cc describes the method.
#include "../flat.h"

#include "halving.h"
#include "join.h"

namespace jaxpool::JAXPOOL_WIDTH {
namespace {

// Pools one stretch. Unless it is kCareful, it returns false if it may have dropped a NaN.
template <class Pooling, bool kCareful>
bool PoolFlat(const Operands& operands, const FlatStretch& given) {
  using T = typename Pooling::Element;
  using A = typename Pooling::Lane;
  using I = IntLike<A>;
  using Code = typename Pooling::Code;
  constexpr int N = Pooling::N;

  // The loop works on local copies of its arguments. Through a reference, the compiler would have
  // to assume that each store changes them, and load them again.
  const FlatStretch stretch = given;
  const Pooling pooling(operands);
  const typename Pooling::Target target(operands, {});
  // `FlatTakes` allows only one-byte winners, so the compiler may drop the branch for wider ones.
  if (target.HasWideWinners()) __builtin_unreachable();
  const T* const source = static_cast<const T*>(stretch.source);
  const Code row_code = SplatCode<A>(stretch.row_code);
  const bool divides = operands.mode == Mode::kMean;
  const auto join = [](const State<A>& earlier, const State<A>& later)
                        INLINE_LAMBDA { return Pooling::template Join<kCareful>(earlier, later); };

  NaNProbe<A> probe;
  ForVectors<N>(stretch.length, [&](int64_t at) INLINE_LAMBDA {
    PrefetchLine(source, at + stretch.row + kAheadBytes / sizeof(T));
    target.template WillPut<1>(stretch.to + at + kAheadBytes / sizeof(T));
    const Code borders = Load<I, N>(stretch.borders + at);
    // Where a window crosses a border, its lane has read an element of another row or plane. This
    // replaces that by the identity, as padding would be.
    const auto unless = [&](I border, const State<A>& state) INLINE_LAMBDA {
      const auto is_at_border = (borders & border) == border;
      return State<A>{is_at_border ? Pooling::Identity() : state.value, state.code};
    };
    const auto across = [&](int row) INLINE_LAMBDA {
      const T* const middle = source + at + (row - 1) * stretch.row;
      const Code code = row == 0 ? Code{} : row == 1 ? row_code : row_code + row_code;
      const State<A> left = unless(kLeftBorder, {pooling.Read(middle - stretch.pixel), code});
      const State<A> right = unless(kRightBorder, {pooling.Read(middle + stretch.pixel), code + 2});
      return join(join(left, {pooling.Read(middle), code + 1}), right);
    };
    const State<A> above = unless(kTopBorder, across(0)), level = across(1);
    State<A> state = join(join(above, level), unless(kBottomBorder, across(2)));

    if constexpr (Pooling::kMayBeNaN) probe.Add(pooling.Read(source + at));
    if constexpr (Pooling::kHasCodes) {
      // Padding reads as the identity (-inf for a max), so it can have won only if every element of
      // the window equals that too. The winner is then the window's first real element, which is
      // one row down at the top border and one column on at the left. kLeftBorder is 1, so its bit
      // is that column's code.
      const Code first =
          ((borders & I{kTopBorder}) != 0 ? row_code : Code{}) + (borders & I{kLeftBorder});
      state.code = state.value == Pooling::Identity() ? first : state.code;
    }
    if constexpr (!Pooling::kSelects) {
      if (stretch.counts) {
        using Divisors = typename Pooling::Arithmetic::Divisors;
        const Code counts = Load<I, N>(stretch.counts + at);
        Pooling::Arithmetic::Divide(state, __builtin_convertvector(counts, Divisors));
      } else if (divides) {
        Pooling::Divide(state, stretch.divisor);
      }
    }
    target.Put(stretch.to + at, state);
  });

  // So far only the stretch's own elements were checked for NaN. Its windows also read a margin on
  // each side, which is checked here.
  if constexpr (Pooling::kMayBeNaN && !kCareful) {
    const int64_t margin = stretch.row + stretch.pixel;
    for (int64_t at = 0; at < margin; at += N) {
      probe.Add(pooling.Read(source - margin + at) +
                pooling.Read(source + stretch.length + margin - N - at));
    }
  }
  return kCareful || probe.IsClear();
}

// The gradient of a max or a min: each element adds the cotangents of those of its nine
// neighbouring windows that it won. At a border, some of those neighbours in memory belong to
// another row or plane. Yet no table of borders is needed. For such a window, the tap that is
// tested is padding, and padding is never a winner.
template <class T>
bool RouteFlat(const Operands& operands, const FlatStretch& given) {
  using A = LaneOf<T>;
  using Value = typename State<A>::Value;
  using Code = typename State<A>::Code;
  constexpr int N = kLanes<A>;

  const FlatStretch stretch = given;
  const T* const cotangents = static_cast<const T*>(stretch.source);
  T* const target = static_cast<T*>(operands.target) + stretch.to;
  const Code row_code = SplatCode<A>(stretch.row_code);
  ForVectors<N>(stretch.length, [&](int64_t at) INLINE_LAMBDA {
    PrefetchLine(cotangents, at + stretch.row + kAheadBytes / sizeof(T));
    PrefetchLine(target, at + kAheadBytes / sizeof(T));
    const auto share = [&](int row, int column) INLINE_LAMBDA {
      const int64_t window = at - (row - 1) * stretch.row - (column - 1) * stretch.pixel;
      const Code winner = Load<IntLike<A>, N>(stretch.winners + window);
      const Value cotangent = Load<A, N>(cotangents + window);
      return winner == row_code * row + column ? cotangent : Value{};
    };
    const auto across = [&](int row)
                            INLINE_LAMBDA { return share(row, 0) + share(row, 1) + share(row, 2); };
    Store<N>(target + at, across(0) + across(1) + across(2));
  });
  return true;
}

// The rest of this file lists which loops exist. Each one named here is compiled for every element
// type, so a longer list makes the build slower.

template <class Pooling, int kSide>
constexpr HalvingLoops kPoolHalved{PoolHalved<Pooling, kSide, false>,
                                   PoolHalved<Pooling, kSide, Pooling::kMayBeNaN>};

template <class Pooling>
constexpr FlatLoops kForwardLoops = [] {
  FlatLoops loops{Pooling::N};
  if constexpr (kSpecialised) loops.quick = PoolFlat<Pooling, false>;
  if constexpr (kSpecialised && Pooling::kMayBeNaN) loops.careful = PoolFlat<Pooling, true>;
  if constexpr (kSpecialised && std::is_same_v<typename Pooling::Lane, float>) {
    loops.halving[2] = kPoolHalved<Pooling, 2>;
    loops.halving[3] = kPoolHalved<Pooling, 3>;
  }
  return loops;
}();

template <class T, bool kRouted>
constexpr FlatLoops kGradientLoops = [] {
  FlatLoops loops{kLanes<LaneOf<T>>};
  if constexpr (kSpecialised && kRouted) loops.quick = RouteFlat<T>;
  if constexpr (kSpecialised && sizeof(T) < 8) {
    loops.halving[2].quick = GatherHalved<T, 2, kRouted>;
    loops.halving[3].quick = GatherHalved<T, 3, kRouted>;
  }
  return loops;
}();

}  // namespace

const FlatLoops& FlatLoopsFor([[maybe_unused]] const Operands& operands) {
#ifdef JAXPOOL_SCALAR
  static constexpr FlatLoops kNone{/*lanes=*/1};
  return kNone;
#else
  if (operands.backward()) {
    return ForFloat(operands.type, [&](auto element) -> const FlatLoops& {
      using T = decltype(element);
      return operands.step == Step::kRoute ? kGradientLoops<T, true> : kGradientLoops<T, false>;
    });
  }
  return ForPooling(operands, [](auto tag) -> const FlatLoops& {
    return kForwardLoops<typename decltype(tag)::type>;
  });
#endif
}

}  // namespace jaxpool::JAXPOOL_WIDTH
