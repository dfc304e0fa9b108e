// The loops of the ring driver: van Herk's block along one axis, and its reverse for a gradient.
//
// The axis is cut into blocks of K positions, where K is the window's side. A window is then a
// suffix of one block followed by a prefix of the next. Each suffix or prefix is one join more than
// the last, so K results take 2K - 1 taps and fewer than 3K joins, however large K is (van Herk,
// 1992; Gil and Werman, 1993). No state passes from one block to the next, and nothing is ever
// subtracted, so a NaN or a huge value reaches only the windows that hold it.
//
// The usual short sides have unrolled loops, which keep their suffixes in registers. One more loop
// takes any side, and keeps its suffixes on the stack. Those of a long side would not fit in the
// registers even if it were unrolled.
#include "../ring.h"

#include "join.h"

namespace jaxpool::JAXPOOL_WIDTH {
namespace {

// How many vectors the loop for any side works on at once. They share the cost of loading each
// tap's address.
constexpr int kVectorsAtOnce = 2;

// The partial results of the kCount vectors that a loop works on at once.
template <class A, int kCount>
struct Group {
  INLINE State<A>& operator[](int at) { return states[at]; }
  INLINE const State<A>& operator[](int at) const { return states[at]; }

  State<A> states[kCount];
};

// Runs a statement for each vector `v` of a group. Like `EACH_SLOT`, it is a macro so that it is
// certain to be unrolled.
#define EACH_IN_GROUP(...)       \
  do {                           \
    {                            \
      constexpr int v = 0;       \
      __VA_ARGS__;               \
    }                            \
    if constexpr (kGroup == 2) { \
      constexpr int v = 1;       \
      __VA_ARGS__;               \
    }                            \
  } while (0)

// Stores one group of vectors for each tap of a block. Codes are stored only with kHasCodes.
template <class A, int kTaps, int kGroup, bool kHasCodes>
struct Kept {
  INLINE Group<A, kGroup> Get(int tap) const {
    Group<A, kGroup> states;
    EACH_IN_GROUP(states[v] = {values[tap][v]});
    if constexpr (kHasCodes) EACH_IN_GROUP(states[v].code = codes[tap][v]);
    return states;
  }
  INLINE void Put(int tap, const Group<A, kGroup>& states) {
    EACH_IN_GROUP(values[tap][v] = states[v].value);
    if constexpr (kHasCodes) EACH_IN_GROUP(codes[tap][v] = states[v].code);
  }

  typename State<A>::Value values[kTaps][kGroup];
  typename State<A>::Code codes[kHasCodes ? kTaps : 1][kGroup];
};

// Calls `visit(pixel, from, to, lag)` for each group of kGroup vectors, of N lanes each, in a
// block's stretches. `pixel` numbers the stretch, and `from` and `to` are the offsets at which the
// group reads and writes. `lag` is the distance between the group's two vectors, which overlap if
// the stretch is shorter than both together.
template <int N, int kGroup, class Visit>
INLINE void ForGroups(const Block& block, Visit visit) {
  static_assert(kGroup <= 2);
  const int64_t pixels = block.pixels, length = block.length;
  const int64_t from_pixel = block.from_pixel, to_pixel = block.to_pixel;
  const int64_t lag = kGroup == 1 ? 0 : std::min<int64_t>(N, length - N);
  for (int64_t pixel = 0, from = 0, to = block.to; pixel < pixels;
       ++pixel, from += from_pixel, to += to_pixel) {
    for (int64_t next = 0; next < length; next += kGroup * N) {
      const int64_t at = std::min(next, length - N - lag);
      visit(pixel, from + at, to + at, lag);
    }
  }
}

// Whether to prefetch at the vector that starts `at` elements of T into a stretch. It is true once
// in every 64 bytes, a cache line. Unlike `StartsLine` in join.h, it also works if `at` is not a
// multiple of the vector's length.
template <class T, int N>
INLINE bool IsFirstOfLine(int64_t at) {
  return (at & (64 / sizeof(T) - 1)) < N;
}

// Reads and writes the scratch that holds one axis's results until the next axis pools them.
template <class A, bool kHasCodes>
struct Partials {
  using I = IntLike<A>;
  static constexpr int N = kLanes<A>;

  INLINE explicit Partials(const Block& block)
      : scratch(static_cast<A*>(block.scratch)), codes_at(block.codes_at) {}

  INLINE State<A> Get(const void* tap, int64_t at) const {
    const A* const values = static_cast<const A*>(tap) + at;
    if constexpr (kHasCodes) return {Load<A, N>(values), Load<I, N>(values + codes_at)};
    return {Load<A, N>(values)};
  }
  INLINE void Put(int64_t at, const State<A>& state) const {
    Store<N>(scratch + at, state.value);
    if constexpr (kHasCodes) Store<N>(reinterpret_cast<I*>(scratch + codes_at) + at, state.code);
  }

  A* scratch;
  int64_t codes_at;
};

// Pools one of van Herk's blocks along one axis. kSide is the window's side, or 0 for any side. A
// loop for a fixed side takes only blocks that have all kSide results. With kMasked, the loop can
// read a mask that has an entry for each element of the source.
template <class Pooling, int kSide, bool kFromSource, bool kToTarget, bool kCareful, bool kMasked,
          int kGroup = kSide || kCareful ? 1 : kVectorsAtOnce>
bool PoolBlock(const Operands& operands, const Block& block) {
  using T = typename Pooling::Element;
  using A = typename Pooling::Lane;
  using Value = typename Pooling::Value;
  using Code = typename Pooling::Code;
  constexpr int N = Pooling::N;
  constexpr int kRoom = kSide ? kSide : kLongestRingSide;
  constexpr bool kProbes = kFromSource && Pooling::kMayBeNaN && !kCareful;
  constexpr bool kWeighs = !Pooling::kSelects && std::is_floating_point_v<A>;
  using States = Group<A, kGroup>;

  // The loop works on local copies of its arguments. Through a reference, the compiler would have
  // to assume that each store changes them, and load them again.
  const Pooling pooling(operands);
  const typename Pooling::Target target(operands, {});
  // The plan gives the unrolled loops only one-byte winners, so the compiler may drop the
  // instructions for wider ones.
  if constexpr (kSide > 0 && Pooling::kHasCodes) {
    if (target.HasWideWinners()) __builtin_unreachable();
  }
  const Partials<A, Pooling::kHasCodes> partials(block);
  const int side = kSide ? kSide : block.side, results = kSide ? kSide : block.results;
  const int64_t to_result = block.to_result, ahead = block.ahead, to_ahead = block.to_ahead;
  const Code code_step = SplatCode<A>(block.code_step);
  const bool has_masks = kMasked && (!kCareful || HasMaskOfElements(operands));
  const bool divides = operands.mode == Mode::kMean;
  const double* const pixel_divisors = block.pixel_divisors;
  DivisorOf<A> weights[2 * kRoom - 1], divisors[kRoom];
  if constexpr (kWeighs) std::copy_n(block.weights, side + results - 1, weights);
  if constexpr (!Pooling::kSelects && kToTarget) std::copy_n(block.divisors, results, divisors);

  Kept<A, kRoom, kGroup, Pooling::kHasCodes> suffixes;
  NaNProbe<A> probe;
  // The bitwise OR of all winners written, which is negative if any of them is.
  Code all_codes{};
  ForGroups<N, kGroup>(
      block, [&](int64_t pixel, int64_t from, int64_t to, int64_t lag) INLINE_LAMBDA {
        const auto prefetch = [&](int result) INLINE_LAMBDA {
          if constexpr (kFromSource) {
            Prefetch<1, false>(block.taps[result + (results == side ? side / 2 : 0)],
                               (from + ahead) * sizeof(T));
          }
          if constexpr (kToTarget) target.template WillPut<1>(to + result * to_result + to_ahead);
        };
        if (kSide > 0 && IsFirstOfLine<T, N>(from)) Repeat<kSide>(0, prefetch);

        // The sums of this group's taps, which are NaN if any tap is. They go into `probe` once, at
        // the end. Adding each tap to `probe` itself would make every addition wait for the one
        // before.
        Value seen[kGroup] = {};
        const auto read = [&](int tap) INLINE_LAMBDA {
          States states;
          EACH_IN_GROUP({
            State<A>& state = states[v];
            const int64_t at = from + v * lag;
            if constexpr (kFromSource) {
              state = {pooling.Read(static_cast<const T*>(block.taps[tap]) + at)};
            } else {
              state = partials.Get(block.taps[tap], at);
            }
            if constexpr (Pooling::kHasCodes) state.code += SplatCode<A>(block.codes[tap]);
            if constexpr (kWeighs) state.value *= weights[tap];
            if constexpr (kMasked) {
              if (has_masks) {
                const Code absent = Absent<A>(static_cast<const uint8_t*>(block.beside[tap]) + at);
                state.value = absent ? Pooling::Identity() : state.value;
                if constexpr (Pooling::kHasCodes) state.code |= absent & kAbsentCode;
              }
            }
            if constexpr (kProbes) seen[v] += state.value;
          });
          return states;
        };
        const auto join = [](const States& earlier, const States& later) INLINE_LAMBDA {
          States states;
          EACH_IN_GROUP(states[v] = Pooling::template Join<kCareful>(earlier[v], later[v]));
          return states;
        };
        // Codes count from the block's first tap, but a winner must count from its own window's
        // first tap. `window_start` is the code of that tap, for the result being written.
        Code window_start{};
        const auto write = [&](int result, States states) INLINE_LAMBDA {
          const int64_t at = to + result * to_result;
          if constexpr (kSide == 0) prefetch(result);
          EACH_IN_GROUP({
            State<A>& state = states[v];
            if constexpr (Pooling::kHasCodes) state.code -= window_start;
            if constexpr (kToTarget) {
              // Any negative code becomes -1, the winner of a window with no element.
              if constexpr (Pooling::kHasCodes && kCareful) state.code |= (Code)(state.code < 0);
              if constexpr (Pooling::kHasCodes && !kCareful) all_codes |= state.code;
              if constexpr (!Pooling::kSelects) {
                if (divides) {
                  const DivisorOf<A> of_pixel = pixel_divisors ? pixel_divisors[pixel] : 1;
                  Pooling::Divide(state, divisors[result] * of_pixel);
                }
              }
              target.Put(at + v * lag, state);
            } else {
              partials.Put(at + v * lag, state);
            }
          });
        };
        // The step comes before a result, since one after the last could overflow the code's type.
        const auto write_next = [&](int result, States states) INLINE_LAMBDA {
          if constexpr (Pooling::kHasCodes) window_start += code_step;
          write(result, states);
        };

        // The suffixes grow backward from the tap `side - 1`, and the longest is the first window.
        // Each later window is a suffix joined with a prefix, which grows forward from the tap
        // `side`.
        States suffix = read(side - 1);
        Repeat<std::max(kSide - 1, 0)>(side - 1, [&](int done) INLINE_LAMBDA {
          const int tap = side - 1 - done;
          suffixes.Put(tap, suffix);
          suffix = join(read(tap - 1), suffix);
        });
        write(0, suffix);
        if (results > 1) {
          States prefix = read(side);
          write_next(1, join(suffixes.Get(1), prefix));
          Repeat<std::max(kSide - 2, 0)>(results - 2, [&](int done) INLINE_LAMBDA {
            const int result = done + 2;
            prefix = join(prefix, read(side + result - 1));
            write_next(result, join(suffixes.Get(result), prefix));
          });
        }
        if constexpr (kProbes) EACH_IN_GROUP(probe.Add(seen[v]));
      });

  // The quick join can let an absent tap win, if all of a window equals the identity (-inf for a
  // max). That shows as a negative code, and the careful loop must then run.
  for (int lane = 0; Pooling::kHasCodes && kToTarget && lane < N; ++lane) {
    if (all_codes[lane] < 0) return false;
  }
  return probe.IsClear();
}

// The gradient of a max or a min along one axis, for a window side of K. The taps are now the
// 2K - 1 windows that reach a block of K elements, and each holds a cotangent and a code. The
// code's high bits are the winner's place in the window along this axis. Its low bits are the
// places along the axes that are still to come. A window that does not exist gets an absent code.
//
// As a window slides on, its winner never moves back along the axis. So the windows that one
// element has won are consecutive, and a walk over the windows needs only one running sum of
// cotangents, which it hands to that element on reaching it. One walk takes the windows that start
// before the block, from last to first. A second takes the others, from first to last. For a side
// of 3 it is cheaper to test each element against each window that holds it.
template <class T, int kSide, bool kFromSource, bool kToTarget,
          int kGroup = kSide ? 1 : kVectorsAtOnce>
bool RouteBlock(const Operands& operands, const Block& block) {
  using A = LaneOf<T>;
  using I = IntLike<A>;
  using Value = typename State<A>::Value;
  using Code = typename State<A>::Code;
  constexpr int N = kLanes<A>;
  constexpr int kRoom = kSide ? kSide : kLongestRingSide;
  using Unsigned = Vec<std::make_unsigned_t<I>, N>;
  using States = Group<A, kGroup>;

  const CachedSumTarget<T, A> target(operands, {});
  const Partials<A, true> partials(block);
  const int side = kSide ? kSide : block.side, results = kSide ? kSide : block.results;
  const int64_t to_result = block.to_result, ahead = block.ahead, to_ahead = block.to_ahead;
  const bool has_wide_winners = kSide == 0 && operands.winner_bytes > 1;
  // `step` is what one tap along this axis adds to a code. The last axis, which writes the target,
  // has the code's lowest bits, so there it is 1.
  const Code step = SplatCode<A>(kToTarget ? 1 : block.code_step), none = SplatCode<A>(kAbsentCode);
  // Whether 0 <= code < bound, in one unsigned comparison.
  const auto is_below = [](Code code, Code bound)
                            INLINE_LAMBDA { return (Unsigned)code <= (Unsigned)(bound - 1); };
  // Whether a code's place along this axis is 0, whatever its bits for the later axes.
  const auto is_here = [&](Code code) INLINE_LAMBDA {
    if constexpr (kToTarget) return code == 0;
    if constexpr (!kToTarget) return is_below(code, step);
  };

  // Each element's gradient from the first walk, over the windows that start before the block.
  Kept<A, kRoom, kGroup, !kToTarget> early;
  ForGroups<N, kGroup>(block, [&](int64_t, int64_t from, int64_t to, int64_t lag) INLINE_LAMBDA {
    const auto prefetch = [&](int element) INLINE_LAMBDA {
      if constexpr (kFromSource) {
        Prefetch<1, false>(block.taps[side - 1 + element], (from + ahead) * sizeof(T));
        Prefetch<1, false>(block.beside[side - 1 + element], from + ahead);
      }
      if constexpr (kToTarget) target.template WillPut<1>(to + element * to_result + to_ahead);
    };
    if (kSide > 0 && IsFirstOfLine<T, N>(from)) Repeat<kSide>(0, prefetch);

    const auto read = [&](int window) INLINE_LAMBDA {
      States states;
      EACH_IN_GROUP({
        const int64_t at = from + v * lag;
        if constexpr (kFromSource) {
          const void* const winners = block.beside[window];
          states[v] = {Load<A, N>(static_cast<const T*>(block.taps[window]) + at),
                       UNLIKELY(has_wide_winners)
                           ? Load<I, N>(static_cast<const uint16_t*>(winners) + at)
                           : Load<I, N>(static_cast<const uint8_t*>(winners) + at)};
        } else {
          states[v] = partials.Get(block.taps[window], at);
        }
        states[v].code += SplatCode<A>(block.codes[window]);
      });
      return states;
    };
    const auto write = [&](int element, const States& states) INLINE_LAMBDA {
      const int64_t at = to + element * to_result;
      if constexpr (kSide == 0) prefetch(element);
      if constexpr (kToTarget) EACH_IN_GROUP(target.Put(at + v * lag, states[v]));
      if constexpr (!kToTarget) EACH_IN_GROUP(partials.Put(at + v * lag, states[v]));
    };

    if constexpr (kSide == 3) {
      States sums[kSide];
      // Window w holds the block's elements w - 2 to w. So it is the first to add to element w, and
      // the last to add to element w - 2, which can then be written.
      UNROLL for (int window = 0; window < 2 * kSide - 1; ++window) {
        const State<A> share = read(window)[0];
        const Code lower_digits = share.code & (step - 1);
        const Code place = kToTarget ? share.code : share.code - lower_digits;
        UNROLL for (int tap = 0; tap < kSide; ++tap) {
          const int element = window - (kSide - 1) + tap;
          if (element < 0 || element >= kSide) continue;
          State<A>& sum = sums[element][0];
          const auto has_won = place == step * tap;
          const Value won = has_won ? share.value : Value{};
          const bool is_first = tap == kSide - 1;
          sum = {is_first ? won : sum.value + won, has_won    ? lower_digits
                                                   : is_first ? none
                                                              : sum.code};
        }
        if (window >= kSide - 1) write(window - (kSide - 1), sums[window - (kSide - 1)]);
      }
    } else {
      // The state of a walk. Its value is the sum of the cotangents whose winner the walk has not
      // reached yet. Its code is that winner's, counted from the element that the walk is at.
      States pending;
      // One round of a walk, for vector `v`. In the lanes where `counts` says that a window's
      // winner lies in the block, it adds the window's cotangent, `share`, to the pending sum. It
      // returns the current element's gradient: that sum if the element is its winner, and
      // otherwise 0.
      const auto take = [&](int v, auto counts, Value share, Code code) INLINE_LAMBDA {
        const Value sum = pending[v].value + (counts ? share : Value{});
        const Code winner = counts ? code : pending[v].code;
        const auto has_arrived = is_here(winner);
        pending[v] = {has_arrived ? Value{} : sum, winner};
        return State<A>{has_arrived ? sum : Value{}, winner};
      };
      const Code last_tap = step * static_cast<I>(side - 1);

      EACH_IN_GROUP(pending[v] = {Value{}, none});
      early.Put(side - 1, pending);
      // How many of the current window's taps lie before the block, times `step`.
      Code outside = step;
      Repeat<std::max(kSide - 1, 0)>(side - 1, [&](int done) INLINE_LAMBDA {
        // This round reads the window that ends at `element`.
        const int element = side - 2 - done;
        States shares = read(element);
        EACH_IN_GROUP({
          const auto counts = is_below(shares[v].code - outside, last_tap + step - outside);
          pending[v].code += step;
          shares[v] = take(v, counts, shares[v].value, shares[v].code - last_tap);
        });
        early.Put(element, shares);
        outside += step;
      });

      EACH_IN_GROUP(pending[v] = {Value{}, none});
      // How many of the current window's taps lie in the block, times `step`.
      Code inside = last_tap + step;
      // Each round reads the window that starts at `element`.
      Repeat<kSide>(results, [&](int element) INLINE_LAMBDA {
        States shares = read(side - 1 + element);
        const States before = early.Get(element);
        EACH_IN_GROUP({
          pending[v].code -= step;
          const State<A> put =
              take(v, is_below(shares[v].code, inside), shares[v].value, shares[v].code);
          shares[v].value = before[v].value + put.value;
          if constexpr (!kToTarget) {
            // The next axis needs the code's low bits, from whichever walk found this element to be
            // a winner. That walk's code lies from 0 to `step - 1`. Any other is negative or
            // larger, so the right one is the smaller as an unsigned number.
            const Unsigned one = (Unsigned)before[v].code, other = (Unsigned)put.code;
            shares[v].code = (Code)(one < other ? one : other);
          }
        });
        write(element, shares);
        inside -= step;
      });
    }
  });
  return true;
}

template <class Pooling>
void FillAbsent(void* values, int64_t codes_at, int64_t count) {
  using A = typename Pooling::Lane;
  std::fill_n(static_cast<A*>(values), count, Pooling::Identity()[0]);
  if constexpr (Pooling::kHasCodes) {
    std::fill_n(static_cast<IntLike<A>*>(values) + codes_at, count, kAbsentCode);
  }
}

// The rest of this file lists which loops exist. Each one named here is compiled for every element
// type, so a longer list makes the build slower.

// A pass from scratch to scratch sees only lanes: elements are already converted, and a min's are
// already flipped into a max's. `OfLanes` maps all poolings with the same lanes and the same join
// to one, so that they share the compiled loops of that pass.
template <class Pooling>
using OfLanes = std::conditional_t<
    Pooling::kSelects,
    Extremes<typename Pooling::Lane, typename Pooling::Lane, Pooling::kHasCodes, false>,
    std::conditional_t<std::is_floating_point_v<typename Pooling::Lane>,
                       Totals<typename Pooling::Lane>, Totals<int8_t>>>;

template <class Pooling, int kSide, bool kCareful, bool kMasked>
constexpr BlockLoops kPoolBlocks{
    {{PoolBlock<OfLanes<Pooling>, kSide, false, false, kCareful, false>,
      PoolBlock<Pooling, kSide, false, true, kCareful, false>},
     {PoolBlock<Pooling, kSide, true, false, kCareful, kMasked>,
      PoolBlock<Pooling, kSide, true, true, kCareful, kMasked>}}};

template <class T, int kSide>
constexpr BlockLoops kRouteBlocks{
    {{RouteBlock<LaneOf<T>, kSide, false, false>, RouteBlock<T, kSide, false, true>},
     {RouteBlock<T, kSide, true, false>, RouteBlock<T, kSide, true, true>}}};

template <class Pooling, bool kMasked>
constexpr RingLoops kForwardLoops = [] {
  RingLoops loops{Pooling::N, sizeof(typename Pooling::Lane), Pooling::kHasCodes, kSpecialised};
  loops.fill_absent = FillAbsent<OfLanes<Pooling>>;
  if constexpr (Pooling::kSelects) {
    loops.any_side = loops.careful = kPoolBlocks<Pooling, 0, true, true>;
  }
  // A max or a min of 8-bit integers with winners gets no quick loop. Whole windows of such
  // integers often equal the identity, as zeros of uint8 do in a max. Padding can then win the
  // quick join, and the careful loop would have to run as well.
  constexpr bool kHasQuick = Pooling::kMayBeNaN || !Pooling::kHasCodes;
  if constexpr (kSpecialised && kHasQuick && (!kMasked || kIsUsual<Pooling>)) {
    loops.any_side = kPoolBlocks<Pooling, 0, false, kMasked>;
  }
  if constexpr (kIsUsual<Pooling> && !kMasked) {
    loops.by_side[3] = kPoolBlocks<Pooling, 3, false, false>;
    loops.by_side[5] = kPoolBlocks<Pooling, 5, false, false>;
    loops.by_side[7] = kPoolBlocks<Pooling, 7, false, false>;
  }
  if constexpr (kSpecialised && std::is_same_v<typename Pooling::Element, BF16> && !kMasked) {
    loops.by_side[5] = kPoolBlocks<Pooling, 5, false, false>;
  }
  return loops;
}();

template <class T>
constexpr RingLoops kRouteLoops = [] {
  RingLoops loops{kLanes<LaneOf<T>>, sizeof(LaneOf<T>), /*has_codes=*/true, kSpecialised};
  if constexpr (kSpecialised) loops.any_side = kRouteBlocks<T, 0>;
  if constexpr (kSpecialised && sizeof(T) < 8) loops.by_side[3] = kRouteBlocks<T, 3>;
  if constexpr (kIsUsual<Totals<T>> || (kSpecialised && std::is_same_v<T, BF16>)) {
    loops.by_side[5] = kRouteBlocks<T, 5>;
  }
  if constexpr (kIsUsual<Totals<T>>) loops.by_side[7] = kRouteBlocks<T, 7>;
  return loops;
}();

}  // namespace

const RingLoops& RingLoopsFor([[maybe_unused]] const Operands& operands) {
#ifdef JAXPOOL_SCALAR
  static constexpr RingLoops kNone{/*lanes=*/1};
  return kNone;
#else
  if (operands.step == Step::kRoute) {
    return ForFloat(operands.type, [](auto element) -> const RingLoops& {
      return kRouteLoops<decltype(element)>;
    });
  }
  // The forward loops also serve the gradient of a sum or a mean, since each element's gradient is
  // a sliding sum over the cotangents of the windows that hold it.
  return ForPooling(operands, [&](auto tag) -> const RingLoops& {
    using Pooling = typename decltype(tag)::type;
    return HasMaskOfElements(operands) ? kForwardLoops<Pooling, Pooling::kSelects>
                                       : kForwardLoops<Pooling, false>;
  });
#endif
}

}  // namespace jaxpool::JAXPOOL_WIDTH
