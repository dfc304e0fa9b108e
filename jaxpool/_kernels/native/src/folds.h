// The arithmetic of each step, on one vector at a time, and the loop that applies it.
//
// A fold reads states from its operands (Get), marks each with the tap it came through (Weigh),
// merges them (Merge) and writes the result (Put). States can also rest in scratch memory, which
// lets a window be reduced one axis at a time.
#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "jobs.h"
#include "simd.h"

namespace jaxpool {

struct Tap {
  int64_t offset;
  int32_t code, field;  // the winner bits that name this tap, and which bits those are
  double weight;
};
using Taps = std::vector<Tap>;

template <class A, int N>
struct State {
  Vec<A, N> value = Vec<A, N>{};
  Vec<IntLike<A>, N> code = Vec<IntLike<A>, N>{};
};

template <class T>
using LaneOf =
    std::conditional_t<sizeof(T) == 1, int32_t, std::conditional_t<sizeof(T) == 8, double, float>>;

template <class In, class Out, class A>
struct FoldBase {
  using Lane = A;
  using Code = IntLike<A>;
  using Divisor = std::conditional_t<sizeof(A) == 8, double, float>;
  static constexpr bool kDivides = false;
  static constexpr int64_t kInBytes = sizeof(In), kOutBytes = sizeof(Out);

  explicit FoldBase(const Operands& operands)
      : source(static_cast<const In*>(operands.source)),
        target(static_cast<Out*>(operands.target)),
        winner(operands.winner),
        winner_bytes(operands.winner_bytes) {}

  const In* source;
  Out* target;
  void* winner;
  int winner_bytes;
};

// Max. A min flips the order of its operands first; so do unsigned bytes, to compare as signed.
template <class T, bool kWinner>
struct Extreme : FoldBase<T, T, std::conditional_t<sizeof(T) == 1 && !kWinner, int8_t, LaneOf<T>>> {
  using A = typename Extreme::Lane;
  using I = typename Extreme::Code;
  static constexpr bool kCoded = kWinner, kFloat = std::is_floating_point_v<A>;

  explicit Extreme(const Operands& operands) : Extreme::FoldBase(operands) {
    if (operands.mode == Mode::kMin) flip = kFloat ? std::numeric_limits<I>::min() : I{-1};
    if (operands.type == Type::kU8) flip ^= I{-128};
  }

  template <int N>
  INLINE Vec<A, N> Flipped(Vec<A, N> value) const {
    return (Vec<A, N>)((Vec<I, N>)value ^ flip);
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
  template <int N>
  INLINE void Weigh(State<A, N>& state, const Tap& tap) const {
    state.code |= static_cast<I>(tap.code);
  }
  // kInOrder: codes rise from one call to the next, so a tie never changes the winner.
  template <bool kInOrder, int N>
  INLINE void Merge(State<A, N>& best, const State<A, N>& next) const {
    const Vec<A, N> larger = next.value > best.value ? next.value : best.value;
    if constexpr (kWinner) {
      auto wins = ~(next.value <= best.value) & (best.value == best.value);
      if constexpr (!kInOrder) {
        wins |= (next.code < best.code) & ((next.value == best.value) | (next.value != next.value));
      }
      best.code = wins ? next.code : best.code;
    }
    // `larger` keeps a NaN that it holds; setting every bit makes one.
    best.value = (Vec<A, N>)((Vec<I, N>)larger | (Vec<I, N>)(next.value != next.value));
  }
  template <int N>
  INLINE void Put(int64_t at, const State<A, N>& state) const {
    Store<N>(this->target + at, Flipped<N>(state.value));
    if constexpr (kWinner) {
      if (this->winner_bytes == 1)
        return Store<N>(static_cast<uint8_t*>(this->winner) + at, state.code);
      if (this->winner_bytes == 2)
        return Store<N>(static_cast<uint16_t*>(this->winner) + at, state.code);
      Store<N>(static_cast<int32_t*>(this->winner) + at, state.code);
    }
  }

  I flip = 0;
};

// Weighted sums: sums and means, and their gradients.
template <class In, class Out>
struct Linear : FoldBase<In, Out, LaneOf<In>> {
  using A = typename Linear::Lane;
  using Linear::FoldBase::FoldBase;
  static constexpr bool kCoded = false, kDivides = true, kFloat = std::is_floating_point_v<A>;

  template <int N>
  INLINE State<A, N> None(bool) const {
    return {};
  }
  template <int N>
  INLINE State<A, N> Get(int64_t at) const {
    return {Load<A, N>(this->source + at)};
  }
  template <int N>
  INLINE void Weigh(State<A, N>& state, const Tap& tap) const {
    if constexpr (kFloat) state.value *= static_cast<A>(tap.weight);
  }
  template <bool, int N>
  INLINE void Merge(State<A, N>& sum, const State<A, N>& next) const {
    sum.value += next.value;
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
    Store<N>(this->target + at, value);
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
  INLINE void Weigh(State<A, N>& state, const Tap& tap) const {
    const auto hit = (Vec<I, N>)((state.code & I{tap.field}) == I{tap.code});
    state = {(Vec<A, N>)((Vec<I, N>)state.value & hit), state.code & hit};
  }
  template <bool, int N>
  INLINE void Merge(State<A, N>& sum, const State<A, N>& next) const {
    sum = {sum.value + next.value, sum.code | next.code};
  }
};

// States at rest, with the Get and Put of a fold.
template <class Fold>
struct Scratch {
  using A = typename Fold::Lane;
  using I = typename Fold::Code;

  template <int N>
  INLINE State<A, N> Get(int64_t at) const {
    return {Load<A, N>(values + at), Fold::kCoded ? Load<I, N>(codes + at) : Vec<I, N>{}};
  }
  template <int N>
  INLINE void Put(int64_t at, const State<A, N>& state) const {
    Write(values + at, state.value);
    if constexpr (Fold::kCoded) Write(codes + at, state.code);
  }

  A* values = nullptr;
  I* codes = nullptr;
};

// Owns the scratch memory of one task.
class Arena {
 public:
  template <class Fold>
  Scratch<Fold> Take(int64_t states) {
    using A = typename Fold::Lane;
    const int64_t bytes = CeilDiv(states * sizeof(A), 64) * 64;
    size_t room = bytes * (Fold::kCoded ? 2 : 1) + 64;
    void* start = blocks_.emplace_back(new char[room]).get();
    std::align(64, room - 64, start, room);
    return {static_cast<A*>(start),
            reinterpret_cast<IntLike<A>*>(static_cast<char*>(start) + bytes)};
  }

 private:
  std::vector<std::unique_ptr<char[]>> blocks_;
};

// `count` stretches of `length` elements, which all have the same taps.
struct Span {
  int64_t from, to, length;
  int64_t count = 1, from_step = 0, to_step = 0;
};

// A float sum of many taps, which one running total would round away: blocks add up in double.
constexpr int64_t kBlockTaps = 64;
template <int N, class Fold, class From>
__attribute__((noinline)) void SumBlocks(const Fold& fold, const From& from, const int64_t (&at)[4],
                                         const Tap* tap, const Tap* const last,
                                         State<float, N> (&sums)[4]) {
  Vec<double, N> totals[4] = {};
  while (tap != last) {
    State<float, N> blocks[4] = {};
    for (const Tap* end = tap + std::min<int64_t>(kBlockTaps, last - tap); tap != end; ++tap) {
      UNROLL for (int slot = 0; slot < 4; ++slot) {
        auto next = from.template Get<N>(tap->offset + at[slot]);
        fold.Weigh(next, *tap);
        blocks[slot].value += next.value;
      }
    }
    UNROLL for (int slot = 0; slot < 4; ++slot) {
      totals[slot] += __builtin_convertvector(blocks[slot].value, Vec<double, N>);
    }
  }
  for (int slot = 0; slot < 4; ++slot)
    sums[slot].value = __builtin_convertvector(totals[slot], Vec<float, N>);
}

// Four vectors are in flight at once, to hide latency and to share each tap's cost. Results depend
// on the source alone, so the last vector of a stretch, or of a span, may overlap or repeat
// another.
template <int N, class Fold, class From, class To, class Divisors>
__attribute__((noinline)) void CombineLanes(const Fold fold, const From from, const To to,
                                            const Span span, const Tap* const first,
                                            const Tap* const last, const bool divide,
                                            const Divisors divisors) {
  constexpr int kSlots = 4;
  constexpr bool kSumsFloats = Fold::kDivides && std::is_same_v<typename Fold::Lane, float>;
  const auto apply = [&](auto source, auto target) __attribute__((always_inline)) {
    State<typename Fold::Lane, N> states[kSlots];
    if (first == last) {
      UNROLL for (auto& state : states) state = fold.template None<N>(false);
    } else if (kSumsFloats && last - first > kBlockTaps) {
      if constexpr (kSumsFloats) {
        State<float, N> sums[kSlots];
        SumBlocks(fold, from, {source(0), source(1), source(2), source(3)}, first, last, sums);
        UNROLL for (int slot = 0; slot < kSlots; ++slot) states[slot] = sums[slot];
      }
    } else {
      const Tap head = *first;
      UNROLL for (int slot = 0; slot < kSlots; ++slot) {
        states[slot] = from.template Get<N>(head.offset + source(slot));
        fold.Weigh(states[slot], head);
      }
      for (const Tap* tap = first + 1; tap != last; ++tap) {
        UNROLL for (int slot = 0; slot < kSlots; ++slot) {
          auto next = from.template Get<N>(tap->offset + source(slot));
          fold.Weigh(next, *tap);
          fold.template Merge<std::is_same_v<From, Fold>>(states[slot], next);
        }
      }
    }
    if constexpr (Fold::kDivides) {
      if (divide) UNROLL for (auto& state : states) fold.Divide(state, divisors);
    }
    UNROLL for (int slot = 0; slot < kSlots; ++slot) to.Put(target(slot), states[slot]);
  };

  if (span.length >= kSlots * N) {
    for (int64_t i = 0; i < span.count; ++i) {
      const int64_t source = span.from + i * span.from_step, target = span.to + i * span.to_step;
      for (int64_t next = 0; next < span.length; next += kSlots * N) {
        const int64_t at = std::min(next, span.length - kSlots * N);
        apply([=](int slot) { return source + at + slot * N; },
              [=](int slot) { return target + at + slot * N; });
      }
    }
    return;
  }
  for (int64_t i = 0, next = 0; i < span.count;) {
    int64_t source[kSlots], target[kSlots];
    UNROLL for (int slot = 0; slot < kSlots; ++slot) {
      const int64_t stretch = std::min(i, span.count - 1), at = std::min(next, span.length - N);
      source[slot] = span.from + stretch * span.from_step + at;
      target[slot] = span.to + stretch * span.to_step + at;
      next += N;
      if (next >= span.length) next = 0, ++i;
    }
    apply([&](int slot) { return source[slot]; }, [&](int slot) { return target[slot]; });
  }
}

// Folds `taps` over a span, and divides by `divisor`.
template <class Fold, class From, class To>
INLINE void Combine(const Fold& fold, const From& from, const To& to, Span span, const Tap* first,
                    const Tap* last, double divisor = 1) {
  constexpr int N = kLanes<typename Fold::Lane>;
  if (span.from_step == span.length && span.to_step == span.length) {
    span = {span.from, span.to, span.length * span.count};
  }
  const auto with = [&](auto lanes) {
    constexpr int kWidth = decltype(lanes)::value, kDivisors = Fold::kDivides ? kWidth : 1;
    const auto divisors = Splat<typename Fold::Divisor, kDivisors>(divisor);
    CombineLanes<kWidth>(fold, from, to, span, first, last, divisor != 1, divisors);
  };
  if (span.length >= N) return with(std::integral_constant<int, N>());
  if (span.length > 0) with(std::integral_constant<int, 1>());
}

}  // namespace jaxpool
