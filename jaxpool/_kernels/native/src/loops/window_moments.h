// The weighted mean and the variance of windows of float32, as a fold with its source and target.
#pragma once

#include "moments.h"
#include "tables.h"

namespace jaxpool::JAXPOOL_WIDTH {

// A mean needs no centre, and so only the first two parts of the state.
template <bool kVariance>
struct MomentFold {
  using Lane = double;
  static constexpr bool kDivides = false, kSlides = true;
  static constexpr int kPlanes = kVariance ? 4 : 2, kFewestUnrolledTaps = 1;

  INLINE static Moments OfNoTaps() { return {}; }

  INLINE static Moments Join(Moments total, const Moments& part, int64_t = 0) {
    if constexpr (!kVariance) return {total.mass + part.mass, total.offsets + part.offsets};
    total.Add(part);
    return total;
  }

  struct Running {
    INLINE explicit Running(const Moments& first) : total(first) {}
    INLINE void Append(const Moments& part, int64_t) { total = Join(total, part); }
    INLINE void Prepend(const Moments& part, int64_t) { total = Join(total, part); }
    INLINE Moments state() const { return total; }

    Moments total;
  };

  // Two slots at a time, since the registers hold no more states.
  template <class Read>
  INLINE static void Reduce(Moments (&states)[kSlots], const Read& read, TapRange taps, TapRange) {
    UNROLL for (int slot = 0; slot < kSlots; slot += 2) {
      Moments a = read(taps[0], slot), b = read(taps[0], slot + 1);
      ForRest(taps, [&](const Tap& tap) INLINE_LAMBDA {
        a = Join(a, read(tap, slot)), b = Join(b, read(tap, slot + 1));
      });
      states[slot] = a, states[slot + 1] = b;
    }
  }
};

// What scratch and the target have in common. `Own` has `Put`.
template <class Own>
struct PutsMoments : Access {
  static constexpr int N = kLanes<double>;

  INLINE void PutAll(int64_t at, const Moments (&states)[kSlots]) const {
    EACH_SLOT(static_cast<const Own*>(this)->Put(at + slot * N, states[slot]));
  }
  template <int>
  INLINE void WillPut(int64_t) const {}
};

template <bool kVariance>
struct InScratch<MomentFold<kVariance>> : PutsMoments<InScratch<MomentFold<kVariance>>> {
  static constexpr int N = kLanes<double>;

  INLINE InScratch(const Operands&, Scratch scratch) : scratch(scratch) {}

  INLINE Moments Get(int64_t at) const {
    const auto part = [&](int plane) { return Load<double, N>(scratch.Plane<double>(plane) + at); };
    return kVariance ? Moments{part(0), part(1), part(2), part(3)} : Moments{part(0), part(1)};
  }
  INLINE void Put(int64_t at, const Moments& state) const {
    const auto put = [&](int plane, Doubles part) {
      Store<N>(scratch.Plane<double>(plane) + at, part);
    };
    put(0, state.mass), put(1, state.offsets);
    if constexpr (kVariance) put(2, state.squares), put(3, state.centre);
  }

  Scratch scratch;
};

template <bool kVariance>
struct MomentSource : Access {
  using Element = float;
  static constexpr int N = kLanes<double>;

  INLINE MomentSource(const Operands& o, Scratch)
      : source(static_cast<const float*>(o.source)), weights(o.moment.weights) {}

  // An element of weight 0 may hold anything.
  INLINE Moments Get(int64_t at) const {
    Doubles mass = Splat<double, N>(1), element = Load<double, N>(source + at);
    if (weights) mass = Load<double, N>(weights + at), element = mass == 0 ? Doubles{} : element;
    return kVariance ? Moments{mass, Doubles{}, Doubles{}, element} : Moments{mass, mass * element};
  }

  const float *source, *weights;
};

// A window with no more mass than `ddof` gets a finite number, which the caller replaces.
template <bool kVariance>
struct MomentTarget : PutsMoments<MomentTarget<kVariance>> {
  using Element = float;
  static constexpr int N = kLanes<double>;

  INLINE MomentTarget(const Operands& o, Scratch)
      : target(static_cast<float*>(o.target)), wanted(o.moment) {}

  INLINE void Put(int64_t at, const Moments& state) const {
    const Doubles share = 1 / (state.mass == 0 ? Splat<double, N>(1) : state.mass);
    if constexpr (!kVariance) return Store<N>(target + at, state.offsets * share);
    Doubles freedom = share;
    if (wanted.ddof) freedom = state.mass > wanted.ddof ? 1 / (state.mass - wanted.ddof) : Doubles{};
    // A lone infinity or NaN shows in the centre alone.
    const Doubles variance = state.Variance(share, freedom) + (state.centre * 0 + wanted.eps);
    Store<N>(target + at, wanted.name == Moment::kDeviation ? SquareRoot(variance) : variance);
  }

  float* target;
  Moment wanted;
};

template <bool kVariance>
const Loops& MomentLoops() {
  static constexpr Loops kLoops =
      WindowLoops<MomentFold<kVariance>, MomentSource<kVariance>, MomentTarget<kVariance>>();
  return kLoops;
}

}  // namespace jaxpool::JAXPOOL_WIDTH
