// The loop that applies a fold to stretches of memory, and the scratch memory between passes.
#pragma once

#include <memory>

#include "folds.h"

namespace jaxpool {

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
    Store<N>(values + at, state.value);
    if constexpr (Fold::kCoded) Store<N>(codes + at, state.code);
  }
  template <int N>
  INLINE void PutAll(int64_t at, const State<A, N> (&states)[kSlots]) const {
    EACH_SLOT(Put(at + slot * N, states[slot]));
  }
  bool HasByteWinners() const { return true; }
  template <int>
  void WillGet(int64_t) const {}
  template <int>
  void WillPut(int64_t) const {}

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
  int64_t from_ahead = 0, to_ahead = 0;  // how far on lies the memory that is needed next
};

// Reads the slots at a tap. `lags` are their distances from the first.
template <int N, class From, class Loop = TapRange>
struct Reader {
  INLINE auto operator()(const Tap& tap, int slot) const {
    return from.template Get<N>(tap.offset + at + lags[slot]);
  }
  INLINE void Ahead(const Tap& tap) const {
    if (N > 1 && tap.fresh) from.template WillGet<kSlots * N>(tap.offset + at + ahead);
  }
  // Visits the taps in a loop, which keeps rare cases small.
  template <class Visit>
  INLINE void Slowly(Visit visit) const {
    visit(taps.front()), taps.Rest(visit);
  }
  const From& from;
  int64_t at, ahead;
  const int64_t (&lags)[kSlots];
  Loop taps;
};

// Results depend on the source alone, so the last vector of a stretch, or of a span, may overlap or
// repeat another.
template <int N, bool kUnrolled, class List, class Fold, class From, class To, class Divisors>
__attribute__((noinline)) void CombineList(const Fold& given_fold, const From& given_from,
                                           const To& given_to, const Span& given_span,
                                           const TapRange range, const bool divide,
                                           const Divisors divisors) {
  // Copies, which the stores below cannot change.
  const Fold fold = given_fold;
  const From from = given_from;
  const To to = given_to;
  const Span span = given_span;
  const List taps(range);
  if (kUnrolled && !(from.HasByteWinners() && to.HasByteWinners())) __builtin_unreachable();
  State<typename Fold::Lane, N> states[kSlots];
  const auto reduce = [&](int64_t source, int64_t target,
                          const int64_t (&lags)[kSlots]) INLINE_LAMBDA {
    if (N > 1) to.template WillPut<kSlots * N>(target + span.to_ahead);
    if (!kUnrolled && __builtin_expect(range.size() == 0, 0)) {
      EACH_SLOT(states[slot] = fold.template None<N>(false));
    } else {
      fold.Reduce(states, Reader<N, From>{from, source, span.from_ahead, lags, range}, taps);
    }
    if constexpr (Fold::kDivides) {
      if (divide) EACH_SLOT(fold.Divide(states[slot], divisors));
    }
  };

  if (span.length >= kSlots * N) {
    for (int64_t i = 0; i < span.count; ++i) {
      const int64_t source = span.from + i * span.from_step, target = span.to + i * span.to_step;
      for (int64_t next = 0; next < span.length; next += kSlots * N) {
        const int64_t at = std::min(next, span.length - kSlots * N);
        reduce(source + at, target + at, {0, N, 2 * N, 3 * N});
        to.PutAll(target + at, states);
      }
    }
    return;
  }
  // Short stretches share the slots.
  const int shift = span.length <= N ? 0 : span.length <= 2 * N ? 1 : 2;
  const int64_t together = std::min<int64_t>(kSlots >> shift, span.count);
  int64_t source_lags[kSlots], target_lags[kSlots];
  EACH_SLOT({
    const int64_t stretch = std::min<int64_t>(slot >> shift, together - 1);
    const int64_t at = std::min<int64_t>((slot & ((1 << shift) - 1)) * N, span.length - N);
    source_lags[slot] = stretch * span.from_step + at;
    target_lags[slot] = stretch * span.to_step + at;
  });
  for (int64_t next = 0; next < span.count; next += together) {
    const int64_t i = std::min(next, span.count - together), target = span.to + i * span.to_step;
    reduce(span.from + i * span.from_step, target, source_lags);
    EACH_SLOT(to.Put(target + target_lags[slot], states[slot]));
  }
}

// The commonest folds get a loop of their own for each small number of taps.
template <int N, class Fold, class From, class To, class Divisors>
INLINE void CombineLanes(const Fold& fold, const From& from, const To& to, Span span, TapRange taps,
                         bool divide, Divisors divisors) {
  if (span.from_step == span.length && span.to_step == span.length) {
    span.length *= std::exchange(span.count, 1);
  }
  if constexpr (N > 1 && Fold::kUnrolls) {
    switch (fold.HasByteWinners() ? taps.size() : 0) {
      case 1:
        return CombineList<N, true, FewTaps<>>(fold, from, to, span, taps, divide, divisors);
      case 2:
        return CombineList<N, true, FewTaps<1>>(fold, from, to, span, taps, divide, divisors);
      case 3:
        return CombineList<N, true, FewTaps<1, 2>>(fold, from, to, span, taps, divide, divisors);
      case 4:
        return CombineList<N, true, FewTaps<1, 2, 3>>(fold, from, to, span, taps, divide, divisors);
    }
  }
  CombineList<N, false, TapRange>(fold, from, to, span, taps, divide, divisors);
}

// Folds `taps` over a span, and divides by `divisor`.
template <class Fold, class From, class To>
INLINE void Combine(const Fold& fold, const From& from, const To& to, Span span, const Tap* first,
                    const Tap* last, double divisor = 1) {
  constexpr int N = kLanes<typename Fold::Lane>;
  const bool joins = span.from_step == span.length && span.to_step == span.length;
  const int64_t length = span.length * (joins ? span.count : 1);
  const auto with = [&](auto lanes) {
    constexpr int kWidth = decltype(lanes)::value, kDivisors = Fold::kDivides ? kWidth : 1;
    const auto divisors = Splat<typename Fold::Divisor, kDivisors>(divisor);
    CombineLanes<kWidth>(fold, from, to, span, {first, last}, divisor != 1, divisors);
  };
  if (length >= N) return with(std::integral_constant<int, N>());
  if (length > 0) with(std::integral_constant<int, 1>());
}

}  // namespace jaxpool
