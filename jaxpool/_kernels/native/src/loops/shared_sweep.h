// The loop for neighbouring maxima of stride 1: k + 3 reads for four windows of k taps.
#pragma once

#include "access.h"

namespace jaxpool::JAXPOOL_WIDTH {

// The better of two states. Without kNaN, neither may be NaN. With kInOrder, `a` has the lower
// code.
template <class Fold, bool kNaN, bool kInOrder, class A = typename Fold::Lane>
INLINE State<A> Better(State<A> a, State<A> b) {
  auto best = Larger(b.value, a.value);
  if constexpr (kNaN) best = b.value != b.value ? b.value : best;
  if constexpr (!Fold::kCoded) return {best};
  if constexpr (!kNaN) {
    const auto code = b.value > a.value ? b.code : a.code;
    return {best, kInOrder ? code : LeastCodeIfEqual(code, b.code, a.value, b.value)};
  }
  const auto code = [&](State<A> state) INLINE_LAMBDA {
    return state.code | ((state.value != best) & (state.value == state.value));
  };
  return {best, LeastCode(code(a), code(b))};
}

// Returns the sum of all that it read, which is NaN if any of that was.
template <class Fold, bool kNaN, class From, class A = typename Fold::Lane>
INLINE auto FoldNeighbours(Slots<A>& results, const From& from, int64_t at, TapRange taps) {
  static_assert(kNeighbours == 4 && kSlots == 4);
  constexpr bool kInOrder = !std::is_same_v<From, InScratch<Fold>>;
  typename Fold::Value probe{};
  const auto read = [&](const Tap& tap) INLINE_LAMBDA {
    const State<A> state = from.Get(at + tap.offset);
    probe += state.value;
    return State<A>{state.value, state.code + tap.code};
  };
  const auto better = [](State<A> a, State<A> b)
                          INLINE_LAMBDA { return Better<Fold, kNaN, kInOrder>(a, b); };
  const Tap* const right = taps.last - 3;
  State<A> common = read(taps[3]);
  for (const Tap* tap = taps.first + 4; tap != right; ++tap) common = better(common, read(*tap));
  const State<A> from2 = better(read(taps[2]), common), from1 = better(read(taps[1]), from2);
  const State<A> to1 = read(right[0]), to2 = better(to1, read(right[1]));
  results[0] = better(read(taps[0]), from1);
  results[1] = better(from1, to1);
  results[2] = better(from2, to2);
  results[3] = better(common, better(to2, read(right[2])));
  return probe;
}

template <class Fold, class From>
NOINLINE void FoldNeighboursWithNaN(Slots<typename Fold::Lane>& results, const From from,
                                    int64_t at, TapRange taps) {
  FoldNeighbours<Fold, true>(results, from, at, taps);
}

template <class Fold, class From, class To>
void RunSharedSweep(const Operands& operands, const SharedSweep& given) {
  using A = typename Fold::Lane;
  constexpr int N = kLanes<A>;
  const SharedSweep sweep = given;
  const From from(operands, sweep.from_scratch);
  const To to(operands, sweep.to_scratch);
  for (int64_t i = 0; i < sweep.count; ++i) {
    for (int64_t next = 0; next < sweep.length; next += N) {
      const int64_t at = std::min(next, sweep.length - N);
      const int64_t source = sweep.from + i * sweep.from_step + at;
      const int64_t target = sweep.to + i * sweep.to_step + at;
      EACH_SLOT(
          from.template WillGet<N>(source + sweep.taps.last[slot - 4].offset + sweep.from_ahead));
      EACH_SLOT(to.template WillPut<N>(target + slot * sweep.to_next + sweep.to_ahead));
      Slots<A> results;
      if (UNLIKELY(HasNaN(FoldNeighbours<Fold, false>(results, from, source, sweep.taps)))) {
        Slots<A> found;
        FoldNeighboursWithNaN<Fold>(found, from, source, sweep.taps);
        EACH_SLOT(results[slot] = {found[slot].value, found[slot].code});
      }
      EACH_SLOT(to.Put(target + slot * sweep.to_next,
                       {results[slot].value, results[slot].code - slot * sweep.code_step}));
    }
  }
}

}  // namespace jaxpool::JAXPOOL_WIDTH
