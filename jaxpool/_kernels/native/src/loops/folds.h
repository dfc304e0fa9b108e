// The arithmetic of each step, on a few vectors at a time.
//
// A fold reads states from its operands (Get), reduces the states at a list of taps (Reduce) and
// writes the result (Put). States can also rest in scratch memory, which lets a window be reduced
// one axis at a time.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "../jobs.h"
#include "simd.h"

namespace jaxpool {

struct Tap {
  int64_t offset;
  int32_t code, field;  // the winner bits that name this tap, and which bits those are
  double weight;
  float narrow_weight;
  bool fresh;  // no earlier result reads it, so it is worth prefetching

  void SetWeight(double value) { weight = value, narrow_weight = static_cast<float>(value); }
};
using Taps = std::vector<Tap>;

// One or more taps.
struct TapRange {
  INLINE int64_t size() const { return last - first; }
  INLINE const Tap& front() const { return *first; }
  template <class Visit>
  INLINE void Rest(Visit visit) const {
    for (const Tap* tap = first + 1; tap != last; ++tap) visit(*tap);
  }
  const Tap *first, *last;
};

// A few taps, copied where the compiler can keep them in registers.
template <size_t... kRest>
struct FewTaps {
  INLINE explicit FewTaps(TapRange range) : taps{range.first[0], range.first[kRest]...} {}
  INLINE const Tap& front() const { return taps[0]; }
  template <class Visit>
  INLINE void Rest([[maybe_unused]] Visit visit) const {
    (visit(taps[kRest]), ...);
  }
  Tap taps[1 + sizeof...(kRest)];
};

template <class A, int N>
struct State {
  State() = default;
  INLINE State(Vec<A, N> value, Vec<IntLike<A>, N> code = Vec<IntLike<A>, N>{})
      : value(value), code(code) {}

  Vec<A, N> value;
  Vec<IntLike<A>, N> code;
};

// This many vectors are in flight at once, to hide latency and to share each tap's cost.
constexpr int kSlots = 4;
// Written out, since GCC leaves some loops in lambdas rolled, and their vectors in memory.
#define AT_SLOT(n, ...)     \
  {                         \
    constexpr int slot = n; \
    __VA_ARGS__;            \
  }
#define EACH_SLOT(...)                                                      \
  do {                                                                      \
    AT_SLOT(0, __VA_ARGS__)                                                 \
    AT_SLOT(1, __VA_ARGS__) AT_SLOT(2, __VA_ARGS__) AT_SLOT(3, __VA_ARGS__) \
  } while (0)

template <class T>
using LaneOf =
    std::conditional_t<sizeof(T) == 1, int32_t, std::conditional_t<sizeof(T) == 8, double, float>>;

template <class In, class Out, class A>
struct FoldBase {
  using Lane = A;
  using Code = IntLike<A>;
  using Divisor = std::conditional_t<sizeof(A) == 8, double, float>;
  static constexpr bool kDivides = false, kFloat = std::is_floating_point_v<A>;
  static constexpr int64_t kInBytes = sizeof(In), kOutBytes = sizeof(Out);

  explicit FoldBase(const Operands& operands)
      : source(static_cast<const In*>(operands.source)),
        target(static_cast<Out*>(operands.target)),
        winner(operands.winner),
        winner_bytes(std::max(operands.winner_bytes, 1)),
        streams(operands.streams && kStreams<Out, kLanes<A>>) {}

  template <int kCount>
  INLINE void WillGet(int64_t at) const {
    Prefetch<kCount * sizeof(In), false>(source, at * kInBytes);
  }
  template <int kCount>
  INLINE void WillPut(int64_t at) const {
    if (!streams) Prefetch<kCount * sizeof(Out), true>(target, at * kOutBytes);
  }

  INLINE bool HasByteWinners() const { return winner_bytes == 1; }

  const In* source;
  Out* target;
  void* winner;
  int winner_bytes;
  bool streams;
};

// Max. With kFlips, min too: it flips the order of its operands first, as do unsigned bytes.
template <class T, bool kWinner, bool kFlips = true>
struct Extreme : FoldBase<T, T, std::conditional_t<sizeof(T) == 1 && !kWinner, int8_t, LaneOf<T>>> {
  using A = typename Extreme::Lane;
  using I = typename Extreme::Code;
  using Extreme::FoldBase::kFloat;
  static constexpr bool kCoded = kWinner, kUnrolls = !kFlips;

  explicit Extreme(const Operands& operands) : Extreme::FoldBase(operands) {
    if (operands.mode == Mode::kMin) flip = kFloat ? std::numeric_limits<I>::min() : I{-1};
    if (operands.type == Type::kU8) flip ^= I{-128};
  }

  template <int N>
  INLINE Vec<A, N> Flipped(Vec<A, N> value) const {
    return kFlips ? (Vec<A, N>)((Vec<I, N>)value ^ flip) : value;
  }
  template <int N>
  INLINE State<A, N> None(bool zero) const {
    const A lowest = kFloat ? -std::numeric_limits<A>::infinity() : A{-128};
    return {zero ? Flipped<N>(Vec<A, N>{}) : Splat<A, N>(lowest), Splat<I, N>(-1)};
  }
  template <int N>
  INLINE State<A, N> Get(int64_t at) const {
    return {Flipped<N>(Load<A, N>(this->source + at))};
  }

  // The value first, as if there were no NaN: adding the operands up finds one at little cost.
  // Then the winner, the least code among the operands that equal it, in whatever order they come.
  template <int N, class Reader, class List>
  INLINE void Reduce(State<A, N> (&best)[kSlots], const Reader& read, const List& taps) const {
    const auto each = [&](auto visit) INLINE_LAMBDA { visit(taps.front()), taps.Rest(visit); };
    read.Ahead(taps.front());
    EACH_SLOT(best[slot] = {read(taps.front(), slot).value, Splat<I, N>(-1)});
    Vec<A, N> probe[2] = {};
    if constexpr (kFloat)
      probe[0] = best[0].value + best[1].value, probe[1] = best[2].value + best[3].value;
    taps.Rest([&](const Tap& tap) INLINE_LAMBDA {
      read.Ahead(tap);
      Vec<A, N> next[kSlots];
      EACH_SLOT(next[slot] = read(tap, slot).value);
      EACH_SLOT(best[slot].value = Larger(next[slot], best[slot].value));
      if constexpr (kFloat) probe[0] += next[0] + next[1], probe[1] += next[2] + next[3];
    });
    const auto find_winner = [&](const Tap& tap, bool with_nan) INLINE_LAMBDA {
      EACH_SLOT({
        const State<A, N> next = read(tap, slot);
        auto loses = (Vec<I, N>)(next.value != best[slot].value);
        if (with_nan) loses &= (Vec<I, N>)(next.value == next.value);
        best[slot].code = LeastCode(best[slot].code, loses | next.code | static_cast<I>(tap.code));
      });
    };
    if constexpr (kFloat) {
      if (__builtin_expect(HasNaN(probe[0] + probe[1]), 0)) {
        read.Slowly([&](const Tap& tap) INLINE_LAMBDA {
          EACH_SLOT({
            const Vec<A, N> next = read(tap, slot).value;
            best[slot].value = next != next ? next : best[slot].value;
          });
        });
        if constexpr (kWinner)
          read.Slowly([&](const Tap& tap) INLINE_LAMBDA { find_winner(tap, true); });
        return;
      }
    }
    if constexpr (kWinner) each([&](const Tap& tap) INLINE_LAMBDA { find_winner(tap, false); });
  }

  template <int N>
  INLINE void Put(int64_t at, const State<A, N>& state) const {
    Store<N, /*kExact=*/true>(this->target + at, Flipped<N>(state.value));
    if constexpr (kWinner) {
      if (__builtin_expect(this->winner_bytes == 1, 1))
        return Store<N>(static_cast<uint8_t*>(this->winner) + at, state.code);
      if (this->winner_bytes == 2)
        return Store<N>(static_cast<uint16_t*>(this->winner) + at, state.code);
      Store<N>(static_cast<int32_t*>(this->winner) + at, state.code);
    }
  }

  // Four vectors that follow one another.
  template <int N>
  INLINE void PutAll(int64_t at, const State<A, N> (&states)[kSlots]) const {
    if constexpr (kWinner && sizeof(I) == 4) {
      if (this->HasByteWinners()) {
        EACH_SLOT(Store<N, true>(this->target + at + slot * N, Flipped<N>(states[slot].value)));
        return NarrowFour<N>(static_cast<uint8_t*>(this->winner) + at, states[0].code,
                             states[1].code, states[2].code, states[3].code);
      }
    }
    EACH_SLOT(Put(at + slot * N, states[slot]));
  }

  I flip = 0;
};

// Weighted sums: sums and means, and their gradients.
template <class In, class Out>
struct Linear : FoldBase<In, Out, LaneOf<In>> {
  using A = typename Linear::Lane;
  using Linear::FoldBase::FoldBase;
  using Linear::FoldBase::kFloat;
  static constexpr bool kCoded = false, kDivides = true, kUnrolls = std::is_same_v<In, float>;
  static constexpr int64_t kBlockTaps = 64;

  template <int N>
  INLINE State<A, N> None(bool) const {
    return {};
  }
  template <int N>
  INLINE State<A, N> Get(int64_t at) const {
    return {Load<A, N>(this->source + at)};
  }
  template <int N>
  INLINE State<A, N> Weighed(State<A, N> state, const Tap& tap) const {
    if constexpr (std::is_same_v<A, float>) state.value *= tap.narrow_weight;
    if constexpr (std::is_same_v<A, double>) state.value *= tap.weight;
    return state;
  }

  template <int N, class Reader, class List>
  INLINE void Reduce(State<A, N> (&sum)[kSlots], const Reader& read, const List& taps) const {
    const auto add = [&](const auto& some) INLINE_LAMBDA {
      read.Ahead(some.front());
      EACH_SLOT(sum[slot] = Weighed(read(some.front(), slot), some.front()));
      some.Rest([&](const Tap& tap) INLINE_LAMBDA {
        read.Ahead(tap);
        EACH_SLOT(sum[slot].value = sum[slot].value + Weighed(read(tap, slot), tap).value);
      });
    };
    if constexpr (std::is_same_v<A, float> && std::is_same_v<List, TapRange>) {
      if (__builtin_expect(taps.size() > kBlockTaps, 0)) {
        // One running total in float would round many small terms away.
        Vec<double, N> total[kSlots] = {};
        for (const Tap* first = taps.first; first != taps.last;) {
          const TapRange block{first, first + std::min<int64_t>(kBlockTaps, taps.last - first)};
          add(block), first = block.last;
          EACH_SLOT(total[slot] += __builtin_convertvector(sum[slot].value, Vec<double, N>));
        }
        EACH_SLOT(sum[slot].value = __builtin_convertvector(total[slot], Vec<A, N>));
        return;
      }
    }
    add(taps);
  }

  template <int N, class Divisors>
  INLINE void Divide(State<A, N>& sum, Divisors divisors) const {
    if constexpr (kFloat) {
      sum.value /= divisors;
    } else {
      // Adding 1.5 * 2^23 leaves the integer nearest to a float, halves to even, in its low bits.
      const Divisors mean = __builtin_convertvector(sum.value, Divisors) / divisors;
      sum.value = (Vec<A, N>)(mean + 12582912.0f) - 0x4B400000;
    }
  }
  template <int N>
  INLINE void Put(int64_t at, const State<A, N>& state) const {
    Vec<A, N> value = state.value;
    if constexpr (sizeof(Out) == 1) {
      const auto low = Splat<A, N>(std::numeric_limits<Out>::min());
      const auto high = Splat<A, N>(std::numeric_limits<Out>::max());
      value = value < low ? low : value;
      value = value > high ? high : value;
    }
    if constexpr (kStreams<Out, N>) {
      if (this->streams) return Stream(this->target + at, value);
    }
    Store<N>(this->target + at, value);
  }
  template <int N>
  INLINE void PutAll(int64_t at, const State<A, N> (&states)[kSlots]) const {
    EACH_SLOT(Put(at + slot * N, states[slot]));
  }
};

// The gradient of max and min: the sum of the cotangents whose winner is the tap. Those all agree
// on the winner's other bits, which stay in the state for the next axis.
template <class T>
struct Route : Linear<T, T> {
  using A = typename Route::Lane;
  using I = typename Route::Code;
  using Linear<T, T>::Linear;
  static constexpr bool kCoded = true, kDivides = false;

  template <int N>
  INLINE State<A, N> Get(int64_t at) const {
    return {Load<A, N>(this->source + at),
            __builtin_expect(this->winner_bytes == 1, 1)
                ? Load<I, N>(static_cast<uint8_t*>(this->winner) + at)
            : this->winner_bytes == 2 ? Load<I, N>(static_cast<uint16_t*>(this->winner) + at)
                                      : Load<I, N>(static_cast<int32_t*>(this->winner) + at)};
  }
  template <int N>
  INLINE State<A, N> Weighed(State<A, N> state, const Tap& tap) const {
    const auto hit = (Vec<I, N>)((state.code & I{tap.field}) == I{tap.code});
    return {(Vec<A, N>)((Vec<I, N>)state.value & hit), state.code & hit};
  }
  template <int N, class Reader, class List>
  INLINE void Reduce(State<A, N> (&sum)[kSlots], const Reader& read, const List& taps) const {
    read.Ahead(taps.front());
    EACH_SLOT(sum[slot] = Weighed(read(taps.front(), slot), taps.front()));
    taps.Rest([&](const Tap& tap) INLINE_LAMBDA {
      read.Ahead(tap);
      EACH_SLOT({
        const State<A, N> next = Weighed(read(tap, slot), tap);
        sum[slot] = {sum[slot].value + next.value, sum[slot].code | next.code};
      });
    });
  }
};

}  // namespace jaxpool
