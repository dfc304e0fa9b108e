// Reads (Get) and writes (Put) the states of a fold: in the source, the target or scratch.
#pragma once

#include <limits>

#include "folds.h"

namespace jaxpool::JAXPOOL_WIDTH {

// The defaults for a class through which a fold reads or writes memory. `WillGet` and `WillPut`
// prefetch. kHasCodes says whether `Get` returns partial results with the codes of their winners so
// far. `HasWideWinners` says whether winners take more than a byte: the unrolled loops declare that
// impossible, so that the compiler drops the code for it.
struct Access {
  static constexpr bool kHasCodes = false;
  INLINE bool HasWideWinners() const { return false; }
  template <int>
  INLINE void WillGet(int64_t) const {}
  template <int>
  INLINE void WillPut(int64_t) const {}
};

// Reads and writes a fold's states in scratch: the values in one plane, and any codes in a second.
template <class Fold>
struct InScratch : Access {
  using A = typename Fold::Lane;
  using I = IntLike<A>;
  static constexpr int N = kLanes<A>;
  static constexpr bool kHasCodes = Fold::kPlanes > 1;

  INLINE InScratch(const Operands&, Scratch scratch)
      : values(scratch.Plane<A>(0)), codes(scratch.Plane<I>(Fold::kPlanes - 1)) {}

  INLINE State<A> Get(int64_t at) const {
    if constexpr (Fold::kPlanes > 1) return {Load<A, N>(values + at), Load<I, N>(codes + at)};
    return {Load<A, N>(values + at)};
  }
  INLINE void Put(int64_t at, const State<A>& state) const {
    Store<N>(values + at, state.value);
    if constexpr (Fold::kPlanes > 1) Store<N>(codes + at, state.code);
  }
  // Writes the four vectors in `states` to consecutive memory.
  INLINE void PutAll(int64_t at, const Slots<A>& states) const {
    EACH_SLOT(Put(at + slot * N, states[slot]));
  }

  A* values;
  I* codes;
};

// Reads the input's elements, of type T, and converts them to the type A that is computed in.
template <class T, class A>
struct Source : Access {
  using Element = T;
  static constexpr int N = kLanes<A>;

  INLINE Source(const Operands& o, Scratch) : source(static_cast<const T*>(o.source)) {}

  INLINE State<A> Get(int64_t at) const { return {Load<A, N>(source + at)}; }
  template <int kCount>
  INLINE void WillGet(int64_t at) const {
    Prefetch<kCount * sizeof(T), false>(source, at * sizeof(T));
  }

  const T* source;
};

// Reads a cotangent together with the winners of the forward pass, for the gradient of a max.
template <class T, class A>
struct SourceWithWinners : Source<T, A> {
  using I = IntLike<A>;
  static constexpr int N = kLanes<A>;

  INLINE SourceWithWinners(const Operands& o, Scratch)
      : Source<T, A>(o, {}), winner(o.winner), winner_bytes(o.winner_bytes) {}

  INLINE bool HasWideWinners() const { return winner_bytes != 1; }
  INLINE State<A> Get(int64_t at) const {
    return {Load<A, N>(this->source + at),
            !UNLIKELY(HasWideWinners()) ? Load<I, N>(static_cast<const uint8_t*>(winner) + at)
            : winner_bytes == 2         ? Load<I, N>(static_cast<const uint16_t*>(winner) + at)
                                        : Load<I, N>(static_cast<const int32_t*>(winner) + at)};
  }

  const void* winner;
  int winner_bytes;
};

// Writes sums to the result. Floats are rounded to T, and bytes are clamped to T's range.
template <class T, class A, bool kMayStream = kStreams<T, kLanes<A>>>
struct SumTarget : Access {
  using Element = T;
  static constexpr int N = kLanes<A>;

  INLINE SumTarget(const Operands& o, Scratch)
      : target(static_cast<T*>(o.target)), streams(kMayStream && o.streams) {}

  INLINE void Put(int64_t at, const State<A>& state) const {
    Vec<A, N> value = state.value;
    if constexpr (sizeof(T) == 1) {
      const auto low = Splat<A, N>(std::numeric_limits<T>::min());
      const auto high = Splat<A, N>(std::numeric_limits<T>::max());
      value = value < low ? low : value;
      value = value > high ? high : value;
    }
    if constexpr (kMayStream) {
      if (streams) return Stream(target + at, value);
    }
    Store<N>(target + at, value);
  }
  INLINE void PutAll(int64_t at, const Slots<A>& states) const {
    if constexpr (kMayStream) {
      if (streams) {
        EACH_SLOT(Stream(target + at + slot * N, states[slot].value));
        return;
      }
    }
    EACH_SLOT(Put(at + slot * N, states[slot]));
  }
  INLINE void PutEmpty(int64_t at) const { Put(at, {Vec<A, N>{}}); }
  template <int kCount>
  INLINE void WillPut(int64_t at) const {
    if (!kMayStream || !streams) Prefetch<kCount * sizeof(T), true>(target, at * sizeof(T));
  }

  T* target;
  bool streams;
};

// Lets one loop, a max of signed numbers, also compute a min and take unsigned bytes. Flipping a
// float's sign, or all of an integer's bits, reverses the order, and flipping a byte's top bit maps
// unsigned order to signed. Values are flipped when read, and flipped back when written. Without
// kFlips nothing is flipped, which saves a plain max the instruction.
template <class A, bool kFlips>
struct Flip {
  using I = IntLike<A>;
  using V = Vec<A, kLanes<A>>;

  INLINE explicit Flip(const Operands& o) {
    const I reverse = std::is_floating_point_v<A> ? std::numeric_limits<I>::min() : I{-1};
    bits = (o.mode == Mode::kMin ? reverse : 0) ^ (o.type == Type::kU8 ? -128 : 0);
  }
  INLINE V operator()(V value) const {
    return kFlips ? (V)((Vec<I, kLanes<A>>)value ^ bits) : value;
  }

  I bits;
};

template <class T, class A, bool kFlips>
struct ExtremeSource : Source<T, A> {
  INLINE ExtremeSource(const Operands& o, Scratch) : Source<T, A>(o, {}), flip(o) {}

  INLINE State<A> Get(int64_t at) const { return {flip(Load<A, kLanes<A>>(this->source + at))}; }

  Flip<A, kFlips> flip;
};

// Writes the result of a max or a min, and with kWinner its winners.
template <class T, class A, bool kFlips, bool kWinner>
struct ExtremeTarget {
  using Element = T;
  static constexpr int N = kLanes<A>;

  INLINE ExtremeTarget(const Operands& o, Scratch)
      : target(static_cast<T*>(o.target)),
        winner(o.winner),
        winner_bytes(o.winner_bytes),
        flip(o) {}

  INLINE bool HasWideWinners() const { return kWinner && winner_bytes != 1; }
  INLINE void Put(int64_t at, const State<A>& state) const {
    PutValue(at, state);
    if constexpr (kWinner) {
      if (!UNLIKELY(HasWideWinners()))
        return Store<N>(static_cast<uint8_t*>(winner) + at, state.code);
      if (winner_bytes == 2) return Store<N>(static_cast<uint16_t*>(winner) + at, state.code);
      Store<N>(static_cast<int32_t*>(winner) + at, state.code);
    }
  }
  INLINE void PutAll(int64_t at, const Slots<A>& states) const {
    EACH_SLOT(PutValue(at + slot * N, states[slot]));
    if constexpr (kWinner) {
      if (!UNLIKELY(HasWideWinners())) {
        NarrowFour<N>(static_cast<uint8_t*>(winner) + at, states[0].code, states[1].code,
                      states[2].code, states[3].code);
      } else if (winner_bytes == 2) {
        EACH_SLOT(Store<N>(static_cast<uint16_t*>(winner) + at + slot * N, states[slot].code));
      } else {
        EACH_SLOT(Store<N>(static_cast<int32_t*>(winner) + at + slot * N, states[slot].code));
      }
    }
  }
  // Writes the result of an empty group: zero, with -1 as its winner.
  INLINE void PutEmpty(int64_t at) const { Put(at, {flip(Vec<A, N>{}), Splat<IntLike<A>, N>(-1)}); }
  INLINE void PutValue(int64_t at, const State<A>& state) const {
    Store<N, /*kExact=*/true>(target + at, flip(state.value));
  }
  template <int kCount>
  INLINE void WillPut(int64_t at) const {
    Prefetch<kCount * sizeof(T), true>(target, at * sizeof(T));
  }

  T* target;
  void* winner;
  int winner_bytes;
  Flip<A, kFlips> flip;
};

}  // namespace jaxpool::JAXPOOL_WIDTH
