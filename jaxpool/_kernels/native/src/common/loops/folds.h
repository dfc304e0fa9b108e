// The arithmetic of a max, a sum and their gradients, on a few vectors at a time.
//
// A fold reduces the partial results (states) at a list of taps to one. States can be kept in
// scratch memory, which lets a window be reduced one axis at a time. Rare cases, such as NaN, are
// handled by functions that are not inlined, so that the many compiled loops can share them.
//
// Each fold describes itself with four constants. kDivides says whether it has a `Divide`, and
// kSlides whether it runs in van Herk's loop (slide.h). kPlanes is how many planes of scratch its
// state takes, and kFewestUnrolledTaps is the least number of taps that gets an unrolled loop.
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
  // For each lane, the winner so far: the number of the tap that its value came from.
  Code code;
};

// A fold works on this many vectors at once, each in its own slot. Their instructions do not wait
// for one another, and they share the cost of looking up each tap.
constexpr int kSlots = 4;
template <class A>
using Slots = State<A>[kSlots];

// EACH_SLOT runs a statement once for each slot. It is a macro because GCC does not unroll some
// loops inside lambdas, and then keeps their vectors in memory instead of registers.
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

// A local copy of a fixed number of taps, which the compiler can keep in registers.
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

// Reads one slot's vector at a tap. The vector of slot s starts `lags[s]` elements after `at`.
template <class From>
struct Reader {
  INLINE auto operator()(const Tap& tap, int slot) const {
    return from.Get(tap.offset + at + lags[slot]);
  }
  // Prefetches the memory `ahead` elements past the tap, unless an earlier result has read that
  // tap's memory.
  INLINE void Ahead(const Tap& tap) const {
    if (From::N > 1 && tap.fresh) from.template WillGet<kSlots * From::N>(tap.offset + at + ahead);
  }
  // Pass this copy to a function that is not inlined. Passing the reader itself would take its
  // address, which forces the compiler to keep it in memory in the hot loop too.
  INLINE Reader Copy() const { return {from, at, ahead, {lags[0], lags[1], lags[2], lags[3]}}; }

  From from;
  int64_t at, ahead;
  int64_t lags[kSlots];
};

// The fold of a max. With kWinner it also finds the winner: of the taps that hold the largest
// value, the one with the least code, which is the first in row-major order.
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

  // Finds the max with the processor's own instruction, which drops NaN. To notice a NaN it also
  // adds the values up in `probe`, and only if that sum is NaN does it start again with
  // `ReduceWithNaN`. `taps` and `list` hold the same taps: `taps` may be a `FewTaps`, for an
  // unrolled loop, and `list` is what `ReduceWithNaN` is given.
  template <class Read, class Taps, class List>
  INLINE static void Reduce(Slots<A>& best, const Read& read, const Taps& taps, const List& list) {
    read.Ahead(taps[0]);
    // Elements of the input are read in the order of their codes, so the winner changes only at a
    // strictly larger value. Partial results from scratch have codes in no such order, so they are
    // read a second time to find the least code among those that equal the max.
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

  // The careful form of `Reduce`, in which a NaN beats every number and ties with another NaN.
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
        // `loses` is -1 in the lanes that do not hold the max, and `LeastCode` never prefers -1.
        const Code loses = (Code)(next.value != value) & (Code)(next.value == next.value);
        code = LeastCode(code, loses | next.code | CodeOf(taps[index]));
      }
      best[slot] = {value, code};
    }
  }

  INLINE static IntLike<A> CodeOf(const Tap& tap) { return static_cast<IntLike<A>>(tap.code); }

  // Joins the maxima of two neighbouring parts of a window. Each part's code counts from the start
  // of that part, so if `later` wins, `by` is added to make its code count from the start of
  // `earlier`. A negative code marks an empty part.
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

// The fold of a weighted sum, which serves sums, means and their gradients.
//
// With kRouted it is the gradient of a max or a min: it adds only the cotangents whose winner names
// the tap. If that is done one axis at a time, later passes need the winner's taps along the other
// axes. The windows that are added here cover the same positions along those axes, and won in the
// same slice across them, so they chose the same element. One code therefore serves them all.
template <class A, bool kRouted>
struct Sum {
  using Lane = A;
  using Value = typename State<A>::Value;
  using Code = typename State<A>::Code;
  using Divisor = std::conditional_t<sizeof(A) == 8, double, float>;
  using Divisors = Vec<Divisor, kLanes<A>>;
  // Sums do not use van Herk's loop (kSlides). Its long running totals would need a wider type to
  // stay accurate, which costs more than adding in a tree.
  static constexpr bool kDivides = !kRouted, kSlides = false;
  static constexpr int kPlanes = 1 + kRouted, kFewestUnrolledTaps = 1;
  static constexpr int64_t kBlockTaps = 64;

  INLINE static State<A> OfNoTaps() { return {Value{}}; }

  // What one tap adds to the sum: its value times its weight, or with kRouted its value in the
  // lanes whose winner names the tap and 0 in the others. Integers are not weighted.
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

  // Adds a long list of taps in blocks, and the blocks' sums in float64. One running total in
  // float32 would round many small terms away.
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
      // This rounds the mean to the nearest integer, halves to even. Adding 1.5 * 2^23 leaves that
      // integer in the float's low bits, and subtracting the constant's own bits (0x4B400000)
      // extracts it.
      const Divisors mean = __builtin_convertvector(sum.value, Divisors) / divisors;
      sum.value = (Value)(mean + 12582912.0f) - 0x4B400000;
    }
  }
};

}  // namespace jaxpool::JAXPOOL_WIDTH
