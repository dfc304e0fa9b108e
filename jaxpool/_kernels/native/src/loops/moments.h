// The variance of float32, from the sums of the elements and of their squares in float64.
//
// There a square is exact and cannot overflow, and the sums stay within a few units in their last
// place. So a standard deviation is off by less than the spacing of its elements' floats.
#pragma once

#include "access.h"

namespace jaxpool::JAXPOOL_WIDTH {

// A state's code holds the bits of the sum of squares.
struct Moments {
  using Lane = double;
  using Value = State<double>::Value;
  using Code = State<double>::Code;
  using Divisor = double;
  using Divisors = Value;
  static constexpr bool kCoded = true, kDivides = true, kSlides = true;
  static constexpr int kFewestUnrolledTaps = 3;
  static constexpr int64_t kMostPlainTaps = 8;

  INLINE static State<double> OfNoTaps() { return {Value{}}; }

  INLINE static State<double> Join(State<double> a, State<double> b, int64_t = 0) {
    return {a.value + b.value, (Code)((Value)a.code + (Value)b.code)};
  }

  // Kahan's summation. An infinity makes it NaN, as it does the variance.
  struct Running {
    INLINE explicit Running(State<double> first) : totals{first.value, (Value)first.code} {}
    INLINE void Append(State<double> state, int64_t = 0) {
      Add(0, state.value), Add(1, (Value)state.code);
    }
    INLINE void Prepend(State<double> state, int64_t) { Append(state); }
    INLINE State<double> state() const { return {totals[0], (Code)totals[1]}; }
    INLINE void Add(int at, Value term) {
      term -= excess[at];
      const Value total = totals[at] + term;
      excess[at] = (total - totals[at]) - term;
      totals[at] = total;
    }

    Value totals[2], excess[2] = {};
  };

  template <class Read, class Taps, class List>
  INLINE static void Reduce(Slots<double>& sum, const Read& read, const Taps& taps, const List&) {
    if constexpr (std::is_same_v<Taps, TapRange>) {
      if (taps.size() > kMostPlainTaps) {
        Slots<double> found;
        AddMany(found, read.Copy(), taps);
        EACH_SLOT(sum[slot] = {found[slot].value, found[slot].code});
        return;
      }
    }
    Add(sum, read, taps);
  }

  template <class Read, class Taps>
  INLINE static void Add(Slots<double>& sum, const Read& read, const Taps& taps) {
    read.Ahead(taps[0]);
    EACH_SLOT(sum[slot] = read(taps[0], slot));
    ForRest(taps, [&](const Tap& tap) INLINE_LAMBDA {
      read.Ahead(tap);
      EACH_SLOT(sum[slot] = Join(sum[slot], read(tap, slot)));
    });
  }

  template <class Read>
  NOINLINE static void AddMany(Slots<double>& sum, const Read read, const TapRange taps) {
    const Running none(OfNoTaps());
    Running totals[kSlots] = {none, none, none, none};
    for (const Tap* first = taps.first; first != taps.last;) {
      const TapRange block{first, first + std::min<int64_t>(kMostPlainTaps, taps.last - first)};
      Add(sum, read, block);
      EACH_SLOT(totals[slot].Append(sum[slot]));
      first = block.last;
    }
    EACH_SLOT(sum[slot] = totals[slot].state());
  }

  INLINE static Divisors Prepared(Divisors divisors) { return 1 / divisors; }
  INLINE static void Divide(State<double>& sum, Divisors reciprocals) {
    sum = {sum.value * reciprocals, (Code)((Value)sum.code * reciprocals)};
  }
};

struct MomentSource : Source<float, double> {
  using Source::Source;

  INLINE State<double> Get(int64_t at) const {
    const Moments::Value value = Source::Get(at).value;
    return {value, (Moments::Code)(value * value)};
  }
};

struct MomentTarget : Access {
  using Element = float;
  using Value = Moments::Value;
  using Code = Moments::Code;
  static constexpr int N = kLanes<double>;

  INLINE MomentTarget(const Operands& o, Scratch)
      : target(static_cast<float*>(o.target)), root(o.moment == Moment::kDeviation) {}

  INLINE void Put(int64_t at, const State<double>& means) const {
    const auto squares = (Value)means.code;
    Value variance = squares - means.value * means.value;
    // What is left of equal elements is rounding error.
    variance = variance < squares * 0x1p-49 ? Value{} : variance;
    Store<N>(target + at, root ? Root(variance) : variance);
  }
  INLINE void PutAll(int64_t at, const Slots<double>& states) const {
    EACH_SLOT(Put(at + slot * N, states[slot]));
  }
  template <int kCount>
  INLINE void WillPut(int64_t at) const {
    Prefetch<kCount * sizeof(float), true>(target, at * sizeof(float));
  }

  // A float's root is several times faster. Powers of four keep the number in a float's range.
  INLINE static Value Root(Value variance) {
    using Bits = Vec<uint64_t, N>;
    const Bits half = (Bits)variance >> 53 << 52;  // half the biased exponent
    const auto down = (Value)((uint64_t{2045} << 52) - 2 * half);
    const auto up = (Value)(half + (uint64_t{512} << 52));
    const auto root = SquareRoot(__builtin_convertvector(variance * down, Vec<float, N>));
    return Load<double, N>(reinterpret_cast<const float*>(&root)) * up;
  }

  float* target;
  bool root;
};

}  // namespace jaxpool::JAXPOOL_WIDTH
