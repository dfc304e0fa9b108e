// The loops of the direct driver: each vector of results is made in registers, from all its taps.
//
// The number of taps is a template parameter, so the pointers stay in registers and the loop reads,
// joins and writes in one pass. Folding one axis into scratch first would take fewer joins. But
// small windows are limited by the speed of main memory, and none of the input would be fetched
// while the second pass worked on the scratch.
#include "../direct.h"

#include "join.h"

namespace jaxpool::JAXPOOL_WIDTH {
namespace {

// Whether tap number `tap` of `taps` is prefetched. Windows of 9 or 27 taps usually have sides of 3
// and strides of 2, so an earlier window has already read the first tap along each side, and only
// the other two are prefetched. A band has strides of 1, so only the right-hand taps of its last
// three rows are new.
constexpr bool IsPrefetched(int taps, int tap) {
  if (taps == kBandTaps) return tap % 3 == 2 && tap / 3 >= 2;
  if (taps == 9 || taps == 27) return tap % 3 > 0 && tap / 3 % 3 > 0 && (taps == 9 || tap >= 9);
  return true;
}

// Whether a mask has an entry for each element or for each pixel, or there is none. A loop that is
// compiled for kAny checks which as it runs.
enum class Masked { kNothing, kElements, kPixels, kAny };

inline Masked MaskedIn(const Operands& operands) {
  if (!operands.mask.data) return Masked::kNothing;
  return HasMaskOfElements(operands) ? Masked::kElements : Masked::kPixels;
}

// Pools `count` spans of windows with kTaps taps each, or with any number if kTaps is 0. Unless it
// is kCareful, it returns false where it may have dropped a NaN (see join.h).
template <class Pooling, int kTaps, bool kCareful, Masked kMasked>
bool PoolSpans(const Operands& operands, const SpanSteps& steps, const Span* spans, int count) {
  using T = typename Pooling::Element;
  using A = typename Pooling::Lane;
  using Code = typename Pooling::Code;
  constexpr int N = Pooling::N, kRoom = kTaps ? kTaps : kMostDirectTaps;
  constexpr bool kIsBand = kTaps == kBandTaps;
  constexpr bool kMaySkipPixels = kMasked == Masked::kPixels || kMasked == Masked::kAny;
  constexpr int kResults = kIsBand ? kBandSide : 1;
  // In a band, each left or right tap is also the middle tap of the neighbouring window, except at
  // the two ends of a span. So only the middle taps and those two ends need be checked for NaN.
  constexpr bool kProbesMiddles =
      kIsBand && Pooling::kMayBeNaN && !kCareful && kMasked == Masked::kNothing;

  // The loop works on local copies of its arguments. Through a reference, the compiler would have
  // to assume that each store changes them, and load them again.
  const Pooling pooling(operands);
  const typename Pooling::Target target(operands, {});
  // `DirectTakes` allows only one-byte winners, so the compiler may drop the branch for wider ones.
  if (target.HasWideWinners()) __builtin_unreachable();
  const int64_t from_pixel = steps.from_pixel, to_pixel = steps.to_pixel, to_row = steps.to_row;
  const int tap_count = steps.taps;
  const Masked masked = kMasked == Masked::kAny ? MaskedIn(operands) : kMasked;
  const bool has_masks = masked == Masked::kElements;
  const int64_t stride = steps.stride;
  const uintptr_t identities = reinterpret_cast<uintptr_t>(steps.identities);
  const bool divides = operands.mode == Mode::kMean;
  Code codes[kRoom];
  Repeat<kTaps>(tap_count,
                [&](int tap) INLINE_LAMBDA { codes[tap] = SplatCode<A>(steps.codes[tap]); });
  const auto join = [](const State<A>& earlier, const State<A>& later)
                        INLINE_LAMBDA { return Pooling::template Join<kCareful>(earlier, later); };

  NaNProbe<A> probe;
  for (const Span* span = spans; span != spans + count; ++span) {
    const Stretches stretches = *span;
    const T* taps[kRoom];
    const uint8_t* masks[kRoom];
    Repeat<kTaps>(tap_count, [&](int tap) INLINE_LAMBDA {
      taps[tap] = static_cast<const T*>(span->taps[tap]);
      masks[tap] = masked != Masked::kNothing ? span->masks[tap] : nullptr;
    });
    Code first_codes[kResults];
    DivisorOf<A> divisors[kResults];
    UNROLL for (int row = 0; row < kResults; ++row) {
      if constexpr (Pooling::kHasCodes) first_codes[row] = SplatCode<A>(span->first_codes[row]);
      if constexpr (!Pooling::kSelects) divisors[row] = span->divisors[row];
    }

    // With a mask of pixels, `find_pixels` points each masked tap at the identities, once for all
    // of a pixel's channels. It picks the address by arithmetic, since a branch on a random mask
    // would often be mispredicted.
    const T* pixels[kRoom];
    const auto find_pixels = [&](int64_t pixel, int64_t from) INLINE_LAMBDA {
      uint32_t present = 0;
      Repeat<kTaps>(tap_count, [&](int tap) INLINE_LAMBDA {
        const bool is_present = masked != Masked::kPixels || masks[tap][pixel * stride];
        const uintptr_t distance = reinterpret_cast<uintptr_t>(taps[tap] + from) - identities;
        pixels[tap] = reinterpret_cast<const T*>(identities + (distance & -uintptr_t{is_present}));
        present |= uint32_t{is_present} << tap;
      });
      if (!Pooling::kHasCodes || masked != Masked::kPixels) return;
      UNROLL for (int row = 0; row < kResults; ++row) {
        first_codes[row] = SplatCode<A>(FirstCode(steps, present, row, kIsBand));
      }
    };

    const auto pool_vector = [&](int64_t from, int64_t to, int64_t at) INLINE_LAMBDA {
      if (kTaps > 0 && !kCareful && StartsLine<T, N>(at)) {
        const int64_t ahead = from < stretches.turn ? stretches.ahead : stretches.ahead_after_turn;
        UNROLL for (int tap = 0; tap < kTaps; ++tap) {
          if (IsPrefetched(kTaps, tap)) PrefetchLine(taps[tap], from + ahead);
        }
        UNROLL for (int row = 0; row < kResults; ++row) {
          target.template WillPut<1>(to + row * to_row + kAheadBytes / sizeof(T));
        }
      }

      // With a mask of elements, each lane's code of the first tap that is present, or -1 if none
      // is.
      Code first_present = Code{} - 1;
      // The sum of this vector's taps, which is NaN if any tap is. It goes into `probe` once, at
      // the end. Adding each tap to `probe` itself would make every addition wait for the one
      // before.
      typename Pooling::Value seen;
      const auto read = [&](int tap, bool is_first = false) INLINE_LAMBDA {
        const T* const elements = kMaySkipPixels ? pixels[tap] + at : taps[tap] + from;
        State<A> state{pooling.Read(elements), codes[tap]};
        if (has_masks) {
          const Code absent = Absent<A>(masks[tap] + from);
          state.value = absent ? Pooling::Identity() : state.value;
          first_present = LeastCode(first_present, absent | state.code);
        }
        if (Pooling::kMayBeNaN && (!kProbesMiddles || tap % 3 == 1)) {
          seen = is_first ? state.value : seen + state.value;
        }
        return state;
      };
      const auto write = [&](int row, State<A> state) INLINE_LAMBDA {
        if constexpr (Pooling::kHasCodes) {
          // A band's codes count from its top row, so they are first made to count from this
          // window's. An absent tap reads as the identity (-inf for a max), so it can have won only
          // if all taps equal that. The winner is then the first tap that is present.
          if (row > 0) state.code -= codes[row * kBandSide];
          const Code first = has_masks ? first_present : first_codes[row];
          state.code = state.value == Pooling::Identity() ? first : state.code;
        }
        if constexpr (!Pooling::kSelects) {
          if (divides) Pooling::Divide(state, divisors[row]);
        }
        target.Put(to + row * to_row, state);
      };

      if constexpr (kIsBand) {
        // Joins the three taps of one of the band's five rows. Row 1's middle tap is read first of
        // all, and so starts `seen`.
        const auto across = [&](int row) INLINE_LAMBDA {
          const State<A> middle = read(3 * row + 1, row == 1), left = read(3 * row);
          return join(join(left, middle), read(3 * row + 2));
        };
        const State<A> second = across(1), third = across(2), shared = join(second, third);
        write(0, join(across(0), shared));
        const State<A> fourth = across(3);
        write(1, join(shared, fourth));
        write(2, join(join(third, fourth), across(4)));
      } else {
        State<A> state = read(0, true);
        Repeat<std::max(kTaps - 1, 0)>(tap_count - 1, [&](int before) INLINE_LAMBDA {
          state = join(state, read(before + 1));
        });
        write(0, state);
      }
      if constexpr (Pooling::kMayBeNaN && !kCareful) probe.Add(seen);
    };

    for (int64_t pixel = 0, from = 0, to = span->to; pixel < stretches.pixels;
         ++pixel, from += from_pixel, to += to_pixel) {
      if constexpr (kMaySkipPixels) find_pixels(pixel, from);
      ForVectors<N>(stretches.length,
                    [&](int64_t at) INLINE_LAMBDA { pool_vector(from + at, to + at, at); });
    }
    // The left taps of the span's first window and the right taps of its last were no window's
    // middle taps, so they are checked for NaN here.
    if constexpr (kProbesMiddles) {
      const int64_t channels = std::min(stretches.length, from_pixel);
      const int64_t last_pixel = (stretches.pixels - 1) * from_pixel + stretches.length - channels;
      ForVectors<N>(channels, [&](int64_t at) INLINE_LAMBDA {
        typename Pooling::Value ends{};
        UNROLL for (int left = 0; left < kTaps; left += 3) {
          ends += pooling.Read(taps[left] + at) + pooling.Read(taps[left + 2] + last_pixel + at);
        }
        probe.Add(ends);
      });
    }
  }
  return probe.IsClear();
}

// Writes the gradient of cells (see direct.h) that have kElements elements and are reached by
// kWindows windows. With kRouted it is the gradient of a max or a min, and otherwise of a sum.
//
// Several windows reach a cell where sides are 3 and strides 2. Along each such axis, a cell has
// two elements and two windows, so both are numbered with one bit for each axis. Element 0 lies in
// both windows, and element 1 only in window 1. A window therefore reaches an element if it has
// every bit that the element has.
template <class T, int kWindows, int kElements, bool kRouted>
void GatherCells(const Operands& operands, const CellSteps& steps, const CellSpan* spans,
                 int count) {
  using A = LaneOf<T>;
  using Value = typename State<A>::Value;
  using Code = typename State<A>::Code;
  constexpr int N = kLanes<A>;
  const auto reaches = [](int window, int element)
                           INLINE_LAMBDA { return kWindows == 1 || (element & ~window) == 0; };

  const int64_t from_pixel = steps.from_pixel, to_pixel = steps.to_pixel;
  Code codes[kWindows][kElements];
  UNROLL for (int window = 0; window < kWindows; ++window) {
    UNROLL for (int element = 0; element < kElements; ++element) {
      if (reaches(window, element))
        codes[window][element] = SplatCode<A>(steps.codes[window][element]);
    }
  }

  for (const CellSpan* span = spans; span != spans + count; ++span) {
    const Stretches stretches = *span;
    const T* cotangents[kWindows];
    const uint8_t* winners[kWindows];
    A weights[kWindows];
    T* elements[kElements];
    UNROLL for (int window = 0; window < kWindows; ++window) {
      cotangents[window] = static_cast<const T*>(span->cotangents[window]);
      if constexpr (kRouted) winners[window] = span->winners[window];
      if constexpr (!kRouted) weights[window] = span->weights[window];
    }
    UNROLL for (int element = 0; element < kElements; ++element) {
      elements[element] = static_cast<T*>(span->elements[element]);
    }

    const auto gather_vector = [&](int64_t from, int64_t to, bool prefetches) INLINE_LAMBDA {
      if (prefetches) {
        PrefetchLine(cotangents[kWindows - 1], from + kAheadBytes / sizeof(T));
        if constexpr (kRouted) PrefetchLine(winners[kWindows - 1], from + kAheadBytes / sizeof(T));
        const int64_t ahead = to < stretches.turn ? stretches.ahead : stretches.ahead_after_turn;
        UNROLL for (int element = 0; element < kElements; ++element) {
          PrefetchLine(elements[element], to + ahead);
        }
      }
      State<A> shares[kWindows];
      UNROLL for (int window = 0; window < kWindows; ++window) {
        shares[window].value = Load<A, N>(cotangents[window] + from);
        if constexpr (kRouted) shares[window].code = Load<IntLike<A>, N>(winners[window] + from);
        if constexpr (!kRouted) shares[window].value *= weights[window];
      }
      const auto gradient = [&](int element) INLINE_LAMBDA {
        const auto share = [&](int window) INLINE_LAMBDA {
          if constexpr (!kRouted) return shares[window].value;
          return shares[window].code == codes[window][element] ? shares[window].value : Value{};
        };
        Value sum = share(kWindows - 1);
        UNROLL for (int window = 0; window < kWindows - 1; ++window) {
          if (reaches(window, element)) sum += share(window);
        }
        return sum;
      };
      UNROLL for (int at = 0; at < kElements; ++at) Store<N>(elements[at] + to, gradient(at));
    };

    for (int64_t pixel = 0, from = 0, to = 0; pixel < stretches.pixels;
         ++pixel, from += from_pixel, to += to_pixel) {
      ForVectors<N>(stretches.length, [&](int64_t at) INLINE_LAMBDA {
        gather_vector(from + at, to + at, StartsLine<T, N>(at));
      });
    }
  }
}

// The rest of this file lists which loops exist. Each one named here is compiled for every element
// type, so a longer list makes the build slower.

template <class Pooling, Masked kMasked, int... kTaps>
constexpr void SetTaps(DirectLoops& loops) {
  ((loops.by_taps[kTaps] = PoolSpans<Pooling, kTaps, false, kMasked>), ...);
}

template <class Pooling, Masked kMasked>
constexpr DirectLoops kForwardLoops = [] {
  using T = typename Pooling::Element;
  DirectLoops loops{Pooling::N};
  constexpr bool kIsBare = kMasked == Masked::kNothing, kOfPixels = kMasked == Masked::kPixels;
  if constexpr (Pooling::kSelects) {
    loops.any_taps = loops.careful = PoolSpans<Pooling, 0, true, Masked::kAny>;
    if constexpr (kSpecialised && !kIsBare) loops.any_taps = PoolSpans<Pooling, 0, false, kMasked>;
  }
  if constexpr (kIsUsual<Pooling> || (kSpecialised && kIsBare)) {
    SetTaps<Pooling, kMasked, 2, 3, 4, 8, 9>(loops);
  }
  if constexpr (kSpecialised && kOfPixels && sizeof(T) == 2) SetTaps<Pooling, kMasked, 4, 9>(loops);
  if constexpr (kIsUsual<Pooling> && kIsBare) SetTaps<Pooling, kMasked, 16, 27>(loops);
  if constexpr ((kSpecialised && kIsBare && sizeof(T) < 8) || (kIsUsual<Pooling> && kOfPixels)) {
    loops.band = PoolSpans<Pooling, kBandTaps, false, kMasked>;
    loops.careful_band = PoolSpans<Pooling, kBandTaps, Pooling::kMayBeNaN, kMasked>;
  }
  return loops;
}();

template <class T, bool kRouted, int... kElements>
constexpr void SetDisjoint(DirectLoops& loops) {
  ((loops.disjoint[kElements] = GatherCells<T, 1, kElements, kRouted>), ...);
}

template <class T, bool kRouted>
constexpr DirectLoops kGradientLoops = [] {
  DirectLoops loops{kLanes<LaneOf<T>>};
  if constexpr (kSpecialised) {
    SetDisjoint<T, kRouted, 2, 3, 4, 8, 9>(loops);
    loops.overlapping[1] = GatherCells<T, 2, 2, kRouted>;
    loops.overlapping[2] = GatherCells<T, 4, 4, kRouted>;
  }
  if constexpr (kIsUsual<Totals<T>>) SetDisjoint<T, kRouted, 16, 27>(loops);
  return loops;
}();

}  // namespace

const DirectLoops& DirectLoopsFor([[maybe_unused]] const Operands& operands) {
#ifdef JAXPOOL_SCALAR
  static constexpr DirectLoops kNone{/*lanes=*/1};
  return kNone;
#else
  if (operands.backward()) {
    return ForFloat(operands.type, [&](auto element) -> const DirectLoops& {
      using T = decltype(element);
      return operands.step == Step::kRoute ? kGradientLoops<T, true> : kGradientLoops<T, false>;
    });
  }
  return ForPooling(operands, [&](auto tag) -> const DirectLoops& {
    using Pooling = typename decltype(tag)::type;
    if constexpr (Pooling::kSelects) {
      if (MaskedIn(operands) == Masked::kPixels) return kForwardLoops<Pooling, Masked::kPixels>;
      if (MaskedIn(operands) == Masked::kElements) return kForwardLoops<Pooling, Masked::kElements>;
    }
    return kForwardLoops<Pooling, Masked::kNothing>;
  });
#endif
}

}  // namespace jaxpool::JAXPOOL_WIDTH
