// The arithmetic of each step, on a few vectors at a time.
//
// A fold reduces the states at a list of taps to one state. States can rest in scratch memory,
// which lets a window be reduced one axis at a time. Rare cases are functions of their own, shared
// by all the loops that read the same way.
#pragma once

#include <limits>

#include "../loops.h"
#include "simd.h"

namespace jaxpool::JAXPOOL_WIDTH {

// The type that elements of T are computed in.
template <class T>
using LaneOf =
    std::conditional_t<sizeof(T) == 1, int32_t, std::conditional_t<sizeof(T) == 8, double, float>>;

template <class A>
struct State {
  using Value = Vec<A, kLanes<A>>;
  using Code = Vec<IntLike<A>, kLanes<A>>;

  State() = default;
  INLINE State(Value value, Code code = Code{}) : value(value), code(code) {}

  Value value;
  Code code;  // winner bits
};

// This many vectors are in flight at once, to hide latency and to share each tap's cost.
constexpr int kSlots = 4;
template <class A>
using Slots = State<A>[kSlots];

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

// A few taps, copied where the compiler can keep them in registers.
template <int kCount>
struct FewTaps {
  INLINE explicit FewTaps(TapRange range) {
    UNROLL for (int index = 0; index < kCount; ++index) taps[index] = range[index];
  }
  INLINE const Tap& operator[](int index) const { return taps[index]; }

  Tap taps[kCount];
};

// Visits every tap but the first.
template <int kCount, class Visit>
INLINE void ForRest(const FewTaps<kCount>& taps, Visit visit) {
  if constexpr (kCount > 1) visit(taps[1]);
  if constexpr (kCount > 2) visit(taps[2]);
  if constexpr (kCount > 3) visit(taps[3]);
  static_assert(kCount <= 4);
}
template <class Visit>
INLINE void ForRest(const TapRange& taps, Visit visit) {
  for (const Tap* tap = taps.first + 1; tap != taps.last; ++tap) visit(*tap);
}
template <class Visit>
INLINE void ForRest(const RowTaps& taps, Visit visit) {
  for (int64_t at = taps.places.begin + 1; at < taps.places.end; ++at) visit(taps.At(at));
}

// Reads the slots at a tap. `lags` are their distances from `at`.
template <class From>
struct Reader {
  INLINE auto operator()(const Tap& tap, int slot) const {
    return from.Get(tap.offset + at + lags[slot]);
  }
  INLINE void Ahead(const Tap& tap) const {
    if (From::N > 1 && tap.fresh) from.template WillGet<kSlots * From::N>(tap.offset + at + ahead);
  }
  // For a function that is not inlined, which would otherwise keep this one out of registers.
  INLINE Reader Copy() const { return {from, at, ahead, {lags[0], lags[1], lags[2], lags[3]}}; }

  From from;
  int64_t at, ahead;
  int64_t lags[kSlots];
};

// The largest value and, with kWinner, the least code among the operands that equal it.
template <class A, bool kWinner>
struct Max {
  using Lane = A;
  using Value = typename State<A>::Value;
  using Code = typename State<A>::Code;
  static constexpr bool kDivides = false, kSlides = true, kFloat = std::is_floating_point_v<A>;
  static constexpr int kPlanes = 1 + kWinner, kFewestUnrolledTaps = 2;

  INLINE static State<A> OfNoTaps() {
    const A lowest = kFloat ? -std::numeric_limits<A>::infinity() : A{-128};
    return {Splat<A, kLanes<A>>(lowest), Code{} - 1};
  }

  // As if there were no NaN: adding the operands up finds one at little cost.
  // `taps` and `list` are the same taps; the second is for functions that are not unrolled.
  template <class Read, class Taps, class List>
  INLINE static void Reduce(Slots<A>& best, const Read& read, const Taps& taps, const List& list) {
    read.Ahead(taps[0]);
    // Elements come in the order of their codes, so only a larger one takes the lead. Partial
    // results do not, and are read again to find the least code.
    constexpr bool kInOrder = kWinner && !decltype(read.from)::kHasCodes;
    EACH_SLOT(best[slot] = {read(taps[0], slot).value,
                            Code{} + (kInOrder ? CodeOf(taps[0]) : IntLike<A>{-1})});
    Value probe[2] = {};
    if constexpr (kFloat) {
      probe[0] = best[0].value + best[1].value, probe[1] = best[2].value + best[3].value;
    }
    ForRest(taps, [&](const Tap& tap) INLINE_LAMBDA {
      read.Ahead(tap);
      Value next[kSlots];
      EACH_SLOT(next[slot] = read(tap, slot).value);
      if constexpr (kInOrder) {
        EACH_SLOT(best[slot].code =
                      next[slot] > best[slot].value ? Code{} + CodeOf(tap) : best[slot].code);
      }
      EACH_SLOT(best[slot].value = Larger(next[slot], best[slot].value));
      if constexpr (kFloat) probe[0] += next[0] + next[1], probe[1] += next[2] + next[3];
    });
    if constexpr (kFloat) {
      if (UNLIKELY(HasNaN(probe[0] + probe[1]))) {
        Slots<A> found;
        ReduceWithNaN(found, read.Copy(), list);
        EACH_SLOT(best[slot] = {found[slot].value, found[slot].code});
        return;
      }
    }
    if constexpr (kWinner && !kInOrder) {
      const auto find_winner = [&](const Tap& tap) INLINE_LAMBDA {
        EACH_SLOT({
          const State<A> next = read(tap, slot);
          best[slot].code = LeastCodeIfEqual(best[slot].code, next.code | CodeOf(tap), next.value,
                                             best[slot].value);
        });
      };
      find_winner(taps[0]), ForRest(taps, find_winner);
    }
  }

  // A NaN beats every number, and ties with another NaN.
  template <class Read, class List>
  NOINLINE static void ReduceWithNaN(Slots<A>& best, const Read read, const List taps) {
    for (int slot = 0; slot < kSlots; ++slot) {
      Value value = read(taps[0], slot).value;
      for (int64_t index = 1; index < taps.size(); ++index) {
        const Value next = read(taps[index], slot).value;
        value = next != next ? next : Larger(next, value);
      }
      Code code = Code{} - 1;
      for (int64_t index = 0; kWinner && index < taps.size(); ++index) {
        const State<A> next = read(taps[index], slot);
        const Code loses = (Code)(next.value != value) & (Code)(next.value == next.value);
        code = LeastCode(code, loses | next.code | CodeOf(taps[index]));
      }
      best[slot] = {value, code};
    }
  }

  INLINE static IntLike<A> CodeOf(const Tap& tap) { return static_cast<IntLike<A>>(tap.code); }

  // `later` lies `by` further into the window than its code says. Nothing has a negative code.
  INLINE static State<A> Join(State<A> earlier, State<A> later, IntLike<A> by) {
    if constexpr (kWinner) {
      const auto loses = (later.value <= earlier.value) | (earlier.value != earlier.value);
      const auto holds = loses & (earlier.code >= 0);
      const Code code = later.code < 0 ? later.code : later.code + by;
      return {holds ? earlier.value : later.value, holds ? earlier.code : code};
    }
    return {later.value != later.value ? later.value : Larger(later.value, earlier.value)};
  }
};

// Weighted sums: sums and means, and their gradients.
//
// With kRouted, the gradient of max and min: the sum of the cotangents whose winner is the tap.
// Those all agree on the winner's other bits, which stay in the state for the next axis.
template <class A, bool kRouted>
struct Sum {
  using Lane = A;
  using Value = typename State<A>::Value;
  using Code = typename State<A>::Code;
  using Divisor = std::conditional_t<sizeof(A) == 8, double, float>;
  using Divisors = Vec<Divisor, kLanes<A>>;
  // A running total would have to be wider than a lane, which costs more than a tree of sums.
  static constexpr bool kDivides = !kRouted, kSlides = false;
  static constexpr int kPlanes = 1 + kRouted, kFewestUnrolledTaps = 1;
  static constexpr int64_t kBlockTaps = 64;

  INLINE static State<A> OfNoTaps() { return {Value{}}; }

  INLINE static State<A> Term(State<A> state, const Tap& tap) {
    if constexpr (kRouted) {
      const auto hit = (Code)((state.code & IntLike<A>{tap.field}) == IntLike<A>{tap.code});
      return {(Value)((Code)state.value & hit), state.code & hit};
    } else if constexpr (std::is_same_v<A, float>) {
      return {state.value * tap.narrow_weight};
    } else if constexpr (std::is_same_v<A, double>) {
      return {state.value * tap.weight};
    } else {
      return state;
    }
  }

  template <class Read, class Taps, class List>
  INLINE static void Reduce(Slots<A>& sum, const Read& read, const Taps& taps, const List&) {
    if constexpr (std::is_same_v<A, float> && std::is_same_v<Taps, TapRange>) {
      if (UNLIKELY(taps.size() > kBlockTaps)) {
        Slots<A> found;
        AddInBlocks(found, read.Copy(), taps);
        EACH_SLOT(sum[slot] = {found[slot].value, found[slot].code});
        return;
      }
    }
    Add(sum, read, taps);
  }

  template <class Read, class Taps>
  INLINE static void Add(Slots<A>& sum, const Read& read, const Taps& taps) {
    read.Ahead(taps[0]);
    EACH_SLOT(sum[slot] = Term(read(taps[0], slot), taps[0]));
    ForRest(taps, [&](const Tap& tap) INLINE_LAMBDA {
      read.Ahead(tap);
      EACH_SLOT(AddTerm(sum[slot], read(tap, slot), tap));
    });
  }

  INLINE static void AddTerm(State<A>& sum, State<A> state, const Tap& tap) {
#ifdef __AVX512F__
    if constexpr (kRouted && std::is_same_v<Value, Vec<float, 16>>) {
      const __mmask16 hit =
          _mm512_testn_epi32_mask((__m512i)(state.code ^ tap.code), _mm512_set1_epi32(tap.field));
      sum.value = _mm512_mask_add_ps(sum.value, hit, sum.value, state.value);
      const auto code = (__m512i)sum.code;
      sum.code = (Code)_mm512_mask_or_epi32(code, hit, code, (__m512i)state.code);
      return;
    }
#endif
    const State<A> term = Term(state, tap);
    sum = {sum.value + term.value, sum.code | term.code};
  }

  // One running total in float would round many small terms away.
  template <class Read>
  NOINLINE static void AddInBlocks(Slots<A>& sum, const Read read, const TapRange taps) {
    using Wide = Vec<double, kLanes<A>>;
    Wide total[kSlots] = {};
    Code code[kSlots] = {};
    for (const Tap* first = taps.first; first != taps.last;) {
      const TapRange block{first, first + std::min<int64_t>(kBlockTaps, taps.last - first)};
      Slots<A> part;
      Add(part, read, block);
      EACH_SLOT(total[slot] += __builtin_convertvector(part[slot].value, Wide));
      EACH_SLOT(code[slot] |= part[slot].code);
      first = block.last;
    }
    EACH_SLOT(sum[slot] = {__builtin_convertvector(total[slot], Value), code[slot]});
  }

  INLINE static void Divide(State<A>& sum, Divisors divisors) {
    if constexpr (std::is_floating_point_v<A>) {
      sum.value /= divisors;
    } else {
      // Adding 1.5 * 2^23 leaves the integer nearest to a float, halves to even, in its low bits.
      const Divisors mean = __builtin_convertvector(sum.value, Divisors) / divisors;
      sum.value = (Value)(mean + 12582912.0f) - 0x4B400000;
    }
  }
};

}  // namespace jaxpool::JAXPOOL_WIDTH
