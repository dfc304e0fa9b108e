// The loop that runs a `Sweep`: it applies a fold to stretches of memory, four vectors at a time.
#pragma once

#include "access.h"

namespace jaxpool::JAXPOOL_WIDTH {

// The vector that the sweep's results are divided by, or an unused 1 if the fold does not divide.
template <class Fold>
INLINE auto DivisorsOf(const Sweep& sweep) {
  constexpr int N = kLanes<typename Fold::Lane>;
  if constexpr (Fold::kDivides) {
    auto divisors = Splat<typename Fold::Divisor, N>(sweep.divisor);
    if (sweep.lane_divisors) {
      const auto more = Read<Vec<double, N>>(sweep.lane_divisors);
      divisors *= __builtin_convertvector(more, typename Fold::Divisors);
    }
    return divisors;
  } else {
    return 1;
  }
}

// kTaps is the number of taps, or 0 for any number. There is no scalar loop for a remainder: the
// last vector is moved back to overlap the one before it. That writes some results twice, which is
// harmless because they depend on the source alone.
template <class Fold, class From, class To, int kTaps>
void RunSweep(const Operands& operands, const Sweep& sweep) {
  using A = typename Fold::Lane;
  constexpr int N = kLanes<A>, kBlock = kSlots * N;
  // The loop works on local copies, which the compiler knows that no store can change.
  const From from(operands, sweep.from_scratch);
  const To to(operands, sweep.to_scratch);
  const int64_t length = sweep.length, count = sweep.count;
  const int64_t from_start = sweep.from, from_step = sweep.from_step, from_ahead = sweep.from_ahead;
  const int64_t to_start = sweep.to, to_step = sweep.to_step, to_ahead = sweep.to_ahead;
  const TapRange list = sweep.taps;
  const std::conditional_t<kTaps == 0, TapRange, FewTaps<kTaps ? kTaps : 1>> taps(list);
  [[maybe_unused]] const bool divide = sweep.divisor != 1 || sweep.lane_divisors;
  [[maybe_unused]] const auto divisors = DivisorsOf<Fold>(sweep);
  if (kTaps > 0 && (from.HasWideWinners() || to.HasWideWinners())) __builtin_unreachable();

  decltype(Fold::OfNoTaps()) states[kSlots];
  const auto reduce = [&](const Reader<From>& read, int64_t target) INLINE_LAMBDA {
    if (N > 1) to.template WillPut<kBlock>(target + to_ahead);
    if (kTaps == 0 && UNLIKELY(list.size() == 0)) {
      EACH_SLOT(states[slot] = Fold::OfNoTaps());
    } else {
      Fold::Reduce(states, read, taps, list);
    }
    if constexpr (Fold::kDivides) {
      if (divide) EACH_SLOT(Fold::Divide(states[slot], divisors));
    }
  };

  if constexpr (kSpecialised) {
    // A long stretch fills the slots with vectors that follow one another.
    if (length >= kBlock) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t source = from_start + i * from_step, target = to_start + i * to_step;
        for (int64_t next = 0; next < length; next += kBlock) {
          const int64_t at = std::min(next, length - kBlock);
          reduce({from, source + at, from_ahead, {0, N, 2 * N, 3 * N}}, target + at);
          to.PutAll(target + at, states);
        }
      }
      return;
    }
  }

  // A short stretch may need only one or two of the four slots, so several stretches are folded at
  // once. Each takes 2^shift slots. A slot that is left over repeats the work of another.
  const int shift = length <= N ? 0 : length <= 2 * N ? 1 : 2;
  const int64_t together = std::min<int64_t>(kSlots >> shift, count);
  int64_t from_lags[kSlots], to_lags[kSlots];
  EACH_SLOT({
    const int64_t stretch = std::min<int64_t>(slot >> shift, together - 1);
    const int64_t at = std::min<int64_t>((slot & ((1 << shift) - 1)) * N, length - N);
    from_lags[slot] = stretch * from_step + at;
    to_lags[slot] = stretch * to_step + at;
  });
  // Without kSpecialised, long stretches come here too, and are walked in blocks of four vectors.
  const int64_t last_block = kSpecialised ? 0 : std::max<int64_t>(length - kBlock, 0);
  for (int64_t next = 0; next < count; next += together) {
    const int64_t i = std::min(next, count - together);
    for (int64_t at = 0;; at = std::min(at + kBlock, last_block)) {
      const int64_t source = from_start + i * from_step + at, target = to_start + i * to_step + at;
      reduce({from, source, from_ahead, {from_lags[0], from_lags[1], from_lags[2], from_lags[3]}},
             target);
      EACH_SLOT(to.Put(target + to_lags[slot], states[slot]));
      if (kSpecialised || at == last_block) break;
    }
  }
}

}  // namespace jaxpool::JAXPOOL_WIDTH
