// The weighted mean and the variance of windows of float32, as a fold with its sources and targets.
//
// The variance is found in one pass, from the sums in moments.h. Two partial sums can be joined, so
// every method that pools a plain sum axis by axis pools a variance too. Subtracting each window's
// mean from its elements would instead cost the window's whole area for every result.
#pragma once

#include "moments.h"
#include "tables.h"

namespace jaxpool::JAXPOOL_WIDTH {

// The weights of the vector of elements that starts at `at`. If a pixel's channels share one
// weight, the handler has checked that they fill a vector, so the vector spans at most two pixels.
INLINE Doubles WeightsAt(const Weights& weights, int64_t at) {
  constexpr int N = kLanes<double>;
  const auto* const mask = static_cast<const uint8_t*>(weights.data);
  const auto* const floats = static_cast<const float*>(weights.data);
  if (weights.sharing == 1) {
    if (weights.is_mask) return Load<int64_t, N>(mask + at) == 0 ? Doubles{} : Doubles{} + 1;
    return Load<double, N>(floats + at);
  }
  const auto of = [&](int64_t pixel) {
    return Splat<double, N>(weights.is_mask ? mask[pixel] : floats[pixel]);
  };
  // `pixel` is `at / sharing`, and `left` is how many of its channels lie at or after `at`.
  const auto pixel = static_cast<int64_t>(static_cast<__uint128_t>(at) * weights.reciprocal >> 64);
  const int64_t left = (pixel + 1) * weights.sharing - at;
  if (left >= N) return of(pixel);
  constexpr int64_t kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7};
  return Read<Vec<int64_t, N>>(kNumbers) < left ? of(pixel) : of(pixel + 1);
}

// kPower is the power of a generalised mean: 0 for none, or kAnyPower to read it at run time.
constexpr int kAnyPower = -1;
template <bool kVariance, bool kWeighted, int kPower = 0>
struct MomentSource;

// The fold of a mean or a variance. A mean uses only the `mass` and the `offsets` of `Moments`,
// with a centre of 0. kUneven is for weights that may differ, unlike those that a mask gives.
template <bool kVariance, bool kUneven = false>
struct MomentFold {
  using Lane = double;
  static constexpr bool kDivides = false, kSlides = true;
  static constexpr int kPlanes = kVariance ? 4 : 2, kFewestUnrolledTaps = 1;

  INLINE static Moments OfNoTaps() { return {Doubles{}, Doubles{}}; }

  INLINE static Moments Join(Moments total, const Moments& part, int64_t = 0) {
    if constexpr (!kVariance) return {total.mass + part.mass, total.offsets + part.offsets};
    kUneven ? total.AddUneven(part) : total.Add(part);
    return total;
  }

  template <class From>
  INLINE static void Reduce(Moments (&states)[kSlots], const Reader<From>& read, TapRange taps,
                            TapRange) {
    read.Ahead(taps[0]);
    if constexpr (std::is_same_v<From, MomentSource<true, false>>)
      return AddUnweighted(states, read, taps);
    if constexpr (std::is_same_v<From, MomentSource<true, true>> && kUneven)
      return AddWeighted(states, read, taps);
    // Four states of a variance do not fit in the registers, so the slots are folded in two rounds.
    constexpr int kRounds = kVariance ? 2 : 1;
    UNROLL for (int round = 0; round < kRounds; ++round) {
      EACH_SLOT(if (slot * kRounds / kSlots == round) states[slot] = read(taps[0], slot));
      ForRest(taps, [&](const Tap& tap) INLINE_LAMBDA {
        if (round == 0) read.Ahead(tap);
        EACH_SLOT(if (slot * kRounds / kSlots == round) states[slot] =
                      Join(states[slot], read(tap, slot)));
      });
    }
  }

  // Folds weighted elements in two passes: one finds the centre, and one adds the offsets from it.
  // The centre is the mean, weighted by the weights' magnitudes. It is rounded to float32, so that
  // if all elements are equal it equals them, and their offsets are exactly 0. `read` gives an
  // element as a state whose `centre` is its value and whose `mass` is its weight.
  template <class Read>
  INLINE static void AddWeighted(Moments (&states)[kSlots], const Read& read, TapRange taps) {
    constexpr int N = kLanes<double>;
    Doubles magnitudes[kSlots] = {}, totals[kSlots] = {};
    for (const Tap* tap = taps.first; tap != taps.last; ++tap) {
      read.Ahead(*tap);
      EACH_SLOT(const Moments one = read(*tap, slot);
                const Doubles magnitude = Larger(one.mass, -one.mass);
                magnitudes[slot] += magnitude, totals[slot] += magnitude * one.centre);
    }
    EACH_SLOT(float mean[N];
              Store<N>(mean, totals[slot] / Larger(magnitudes[slot], Doubles{} + 0x1p-500));
              states[slot] = {Doubles{}, Doubles{}, Doubles{}, Load<double, N>(mean)});
    for (const Tap* tap = taps.first; tap != taps.last; ++tap) {
      EACH_SLOT(const Moments one = read(*tap, slot); states[slot].Add(one.centre, one.mass));
    }
  }

  // Folds elements without weights. The first one is the centre.
  template <class Read>
  INLINE static void AddUnweighted(Moments (&states)[kSlots], const Read& read, TapRange taps) {
    EACH_SLOT(states[slot] = read(taps[0], slot));
    ForRest(taps, [&](const Tap& tap) INLINE_LAMBDA {
      read.Ahead(tap);
      EACH_SLOT(states[slot].Add(read(tap, slot).centre));
    });
    EACH_SLOT(states[slot].mass = Doubles{} + static_cast<double>(taps.size()));
  }
};

// Gives `PutAll` to a class `Own` that defines `Put`, as scratch and the targets below do.
template <class Own>
struct PutsMoments : Access {
  static constexpr int N = kLanes<double>;

  INLINE void PutAll(int64_t at, const Moments (&states)[kSlots]) const {
    EACH_SLOT(static_cast<const Own*>(this)->Put(at + slot * N, states[slot]));
  }
};

template <bool kVariance, bool kUneven>
struct InScratch<MomentFold<kVariance, kUneven>>
    : PutsMoments<InScratch<MomentFold<kVariance, kUneven>>> {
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

template <bool kVariance, bool kWeighted, int kPower>
struct MomentSource : Source<float, double> {
  INLINE MomentSource(const Operands& o, Scratch)
      : Source(o, {}), weights(o.moment.weights), any_power(o.moment.power), floor(o.moment.eps) {}

  // Reads each element as a partial result of its own. An element of weight 0 is replaced by 0,
  // since it may be NaN.
  INLINE Moments Get(int64_t at) const {
    Doubles mass = Splat<double, N>(1), element = Load<double, N>(source + at);
    if (kWeighted && weights.data)
      mass = WeightsAt(weights, at), element = mass == 0 ? Doubles{} : element;
    if constexpr (kPower != 0) {
      const int64_t power = kPower == kAnyPower ? any_power : kPower;
      const Doubles base = Larger(Doubles{} + floor, element), square = base * base;
      // The power is at most 7, so its three bits pick the factors base, base^2 and base^4.
      element = power & 1 ? base : Doubles{} + 1;
      if (power & 2) element *= square;
      if (power & 4) element *= square * square;
    }
    return kVariance ? Moments{mass, Doubles{}, Doubles{}, element} : Moments{mass, mass * element};
  }

  Weights weights;
  int64_t any_power;
  double floor;
};

// `value^(1/power)` by Newton's method, for a `power` of at least 2. A float's bits, less those of
// 1.0, are roughly proportional to its logarithm, so the first guess divides them by `power`. It
// does so by a shift and a product, since vectors have no integer division. A value that is not
// positive and finite is returned as it is.
INLINE Doubles Root(Doubles value, int64_t power) {
  using Bits = Vec<int64_t, kLanes<double>>;
  const auto one = (Bits)(Doubles{} + 1);
  Doubles root = (Doubles)((((Bits)value - one) >> 16) * (65536 / power) + one);
  for (int round = 0; round < 5; ++round) {
    Doubles lower = root;
    for (int64_t factors = 2; factors < power; ++factors) lower *= root;
    root += (value / lower - root) * (1.0 / power);
  }
  return (value > 0) & (value - value == 0) ? root : value;
}

// Turns each window's sums into its result. A window whose total weight is at most `ddof` has no
// variance. It gets some finite number, which the Python side replaces.
template <bool kVariance>
struct MomentTarget : PutsMoments<MomentTarget<kVariance>> {
  using Element = float;
  static constexpr int N = kLanes<double>;

  INLINE MomentTarget(const Operands& o, Scratch) : target(o.target), wanted(o.moment) {}

  INLINE void Put(int64_t at, const Moments& state) const {
    const Doubles share = 1 / (state.mass == 0 ? Splat<double, N>(1) : state.mass);
    if constexpr (!kVariance) {
      const Doubles mean = state.offsets * share;
      return Store<N>(static_cast<float*>(target) + at,
                      wanted.power > 1 ? Root(mean, wanted.power) : mean);
    }
    Doubles freedom = share;
    if (wanted.ddof)
      freedom = state.mass > wanted.ddof ? 1 / (state.mass - wanted.ddof) : Doubles{};
    // If a window's only element is infinite or NaN, that shows in the centre but not in the sums.
    // Adding `centre * 0` makes the variance NaN there.
    const Doubles variance = state.Variance(share, freedom) + state.centre * 0;
    const bool root = wanted.name == Moment::kDeviation;
    const Doubles result = root ? SquareRoot(variance + wanted.eps) : variance + wanted.eps;
    const Doubles offset = state.offsets * share;
    if (wanted.gradient != Moment::kSlopes) {
      return Store<N>(static_cast<float*>(target) + at, result);
    }
    // The first job of a gradient writes each window's `slopes` (see `Moment`) in place of its
    // result.
    double* const slopes = static_cast<double*>(target) + at;
    const Doubles slope = root ? (result == 0 ? Doubles{} : freedom / (2 * result)) : freedom;
    // A window of equal elements must give a gradient of exactly 0. Unless `is_centred`, the second
    // job (`SlopeSource`) adds up the windows' means themselves, which would leave a rounding
    // error. So the slope of such a window is set to 0 here.
    Store<N>(slopes, wanted.is_centred() ? slope : variance == 0 ? Doubles{} : slope);
    Store<N>(slopes + wanted.results, state.centre + offset);
    if (wanted.is_centred()) Store<N>(slopes + 2 * wanted.results, variance);
  }

  void* target;
  Moment wanted;
};

// The source of a variance's gradient. An element x gets the sum, over its windows, of cotangent *
// slope * 2 * (x - mean). That is a weighted sum of offsets, so the forward fold can compute it:
// each window is read as an element at its mean, with the weight cotangent * slope.
template <bool kCentred>
struct SlopeSource : Source<float, double> {
  INLINE SlopeSource(const Operands& o, Scratch)
      : Source(o, {}), slopes(o.moment.slopes), results(o.moment.results) {}

  INLINE Moments Get(int64_t at) const {
    const auto plane = [&](int number) { return Load<double, N>(slopes + number * results + at); };
    const Doubles mass = Load<double, N>(source + at) * plane(0);
    if constexpr (!kCentred) return {mass, mass * plane(1)};
    // `squares` starts at minus the weighted variance, which the gradient by weights subtracts.
    return {mass, Doubles{}, -mass * plane(2), plane(1)};
  }

  const double* slopes;
  int64_t results;
};

// Writes a variance's gradient, from the sums over each element's windows that `SlopeSource`
// starts. With m for a window's cotangent * slope, an element x gets 2 * weight * sum(m * (x -
// mean)), and its weight gets sum(m * ((x - mean)^2 - variance)).
struct GradientTarget : PutsMoments<GradientTarget> {
  using Element = float;

  INLINE GradientTarget(const Operands& o, Scratch)
      : target(static_cast<float*>(o.target)), wanted(o.moment) {}

  INLINE void Put(int64_t at, const Moments& windows) const {
    const Doubles distance = Load<double, N>(wanted.elements + at) - windows.centre;
    // This is sum(m * (x - mean)).
    const Doubles first = distance * windows.mass - windows.offsets;
    if (wanted.by_weights) {
      return Store<N>(target + at, windows.squares + distance * (first - windows.offsets));
    }
    const Doubles weight = wanted.weights.data ? WeightsAt(wanted.weights, at) : Doubles{} + 1;
    Store<N>(target + at, weight == 0 ? Doubles{} : 2 * weight * first);
  }

  float* target;
  Moment wanted;
};

template <class Fold, class From, class To>
constexpr Loops kLoopsOf = WindowLoops<Fold, From, To>();

inline const Loops& MomentLoops(const Operands& o) {
  using Mean = MomentFold<false>;
  using Variance = MomentFold<true>;
  using Uneven = MomentFold<true, true>;
  const Moment& m = o.moment;
  if (o.backward() && m.is_centred()) return kLoopsOf<Uneven, SlopeSource<true>, GradientTarget>;
  if (o.backward()) return kLoopsOf<Mean, SlopeSource<false>, GradientTarget>;
  if constexpr (kSpecialised) {
    // A power of 3 is the usual one in `gem_pool`, and so has loops of its own.
    const bool is_usual = m.power == 3 && !m.weights.data;
    if (is_usual) return kLoopsOf<Mean, MomentSource<false, false, 3>, MomentTarget<false>>;
  }
  if (m.power) return kLoopsOf<Mean, MomentSource<false, true, kAnyPower>, MomentTarget<false>>;
  if (m.name == Moment::kMean)
    return kLoopsOf<Mean, MomentSource<false, true>, MomentTarget<false>>;
  if (!m.weights.data) return kLoopsOf<Variance, MomentSource<true, false>, MomentTarget<true>>;
  if (m.weights.is_mask) return kLoopsOf<Variance, MomentSource<true, true>, MomentTarget<true>>;
  return kLoopsOf<Uneven, MomentSource<true, true>, MomentTarget<true>>;
}

}  // namespace jaxpool::JAXPOOL_WIDTH
