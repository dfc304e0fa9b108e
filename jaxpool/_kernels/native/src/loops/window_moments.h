// The weighted mean and the variance of windows of float32, as a fold with its sources and targets.
#pragma once

#include "moments.h"
#include "tables.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <bool kVariance, bool kPowers = false>
struct MomentSource;

// A mean needs no centre, and so only the first two parts of the state.
template <bool kVariance, bool kUneven = false>
struct MomentFold {
  using Lane = double;
  static constexpr bool kDivides = false, kSlides = true;
  static constexpr int kPlanes = kVariance ? 4 : 2, kFewestUnrolledTaps = 1;

  INLINE static Moments OfNoTaps() { return {}; }

  INLINE static Moments Join(Moments total, const Moments& part, int64_t = 0) {
    if constexpr (!kVariance) return {total.mass + part.mass, total.offsets + part.offsets};
    kUneven ? total.AddUneven(part) : total.Add(part);
    return total;
  }

  template <class From>
  INLINE static void Reduce(Moments (&states)[kSlots], const Reader<From>& read, TapRange taps,
                            TapRange) {
    if constexpr (std::is_same_v<From, MomentSource<true>> && !kUneven) {
      if (!read.from.weights) return AddUnweighted(states, read, taps);
    }
    // The registers hold only two states of a variance.
    constexpr int kTogether = kVariance ? 2 : kSlots;
    UNROLL for (int first = 0; first < kSlots; first += kTogether) {
      Moments own[kTogether];
      UNROLL for (int n = 0; n < kTogether; ++n) own[n] = read(taps[0], first + n);
      ForRest(taps, [&](const Tap& tap) INLINE_LAMBDA {
        if constexpr (std::is_same_v<From, MomentSource<kVariance, !kVariance>>) Ahead(read, tap);
        UNROLL for (int n = 0; n < kTogether; ++n) own[n] = Join(own[n], read(tap, first + n));
      });
      UNROLL for (int n = 0; n < kTogether; ++n) states[first + n] = own[n];
    }
  }

  // The taps of whole axes lie too far apart for the processor to guess.
  template <class Read>
  INLINE static void Ahead(const Read& read, const Tap& tap) {
    const int64_t bytes = (tap.offset + read.at + 32) * sizeof(float);
    Prefetch<1, false>(read.from.source, bytes);
    if (read.from.weights) Prefetch<1, false>(read.from.weights, bytes);
  }

  template <class Read>
  INLINE static void AddUnweighted(Moments (&states)[kSlots], const Read& read, TapRange taps) {
    EACH_SLOT(states[slot] = read(taps[0], slot));
    ForRest(taps, [&](const Tap& tap) INLINE_LAMBDA {
      Ahead(read, tap);
      EACH_SLOT(states[slot].Add(read(tap, slot).centre));
    });
    EACH_SLOT(states[slot].mass = Doubles{} + static_cast<double>(taps.size()));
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

template <bool kVariance, bool kPowers>
struct MomentSource : Access {
  using Element = float;
  static constexpr int N = kLanes<double>;

  INLINE MomentSource(const Operands& o, Scratch)
      : source(static_cast<const float*>(o.source)),
        weights(o.moment.weights),
        power(o.moment.power),
        floor(o.moment.eps) {}

  // An element of weight 0 may hold anything.
  INLINE Moments Get(int64_t at) const {
    Doubles mass = Splat<double, N>(1), element = Load<double, N>(source + at);
    if (weights) mass = Load<double, N>(weights + at), element = mass == 0 ? Doubles{} : element;
    if constexpr (kPowers) {
      const Doubles base = Larger(Doubles{} + floor, element), square = base * base;
      element = power & 1 ? base : Doubles{} + 1;
      if (power & 2) element *= square;
      if (power & 4) element *= square * square;
    }
    return kVariance ? Moments{mass, Doubles{}, Doubles{}, element} : Moments{mass, mass * element};
  }

  const float *source, *weights;
  int64_t power;
  double floor;
};

// A window with no more mass than `ddof` gets a finite number, which the caller replaces.
template <bool kVariance>
struct MomentTarget : PutsMoments<MomentTarget<kVariance>> {
  using Element = float;
  static constexpr int N = kLanes<double>;

  INLINE MomentTarget(const Operands& o, Scratch) : target(o.target), wanted(o.moment) {}

  INLINE void Put(int64_t at, const Moments& state) const {
    const Doubles share = 1 / (state.mass == 0 ? Splat<double, N>(1) : state.mass);
    if constexpr (!kVariance) {
      Doubles mean = state.offsets * share;
      for (int lane = 0; wanted.power && lane < N; ++lane) {
        mean[lane] = __builtin_pow(mean[lane], 1.0 / wanted.power);
      }
      return Store<N>(static_cast<float*>(target) + at, mean);
    }
    Doubles freedom = share;
    if (wanted.ddof)
      freedom = state.mass > wanted.ddof ? 1 / (state.mass - wanted.ddof) : Doubles{};
    // A lone infinity or NaN shows in the centre alone.
    const Doubles variance = state.Variance(share, freedom) + state.centre * 0;
    const bool root = wanted.name == Moment::kDeviation;
    const Doubles result = root ? SquareRoot(variance + wanted.eps) : variance + wanted.eps;
    const Doubles offset = state.offsets * share;
    if (wanted.gradient != Moment::kSlopes) {
      float* const results = static_cast<float*>(target) + at;
      Store<N>(results, result);
      if (wanted.gradient != Moment::kParts) return;
      Store<N>(results + wanted.results, state.centre + offset);
      const Doubles rounded = Load<double, N>(results + wanted.results);
      Store<N>(results + 2 * wanted.results, (state.centre - rounded) + offset);
      return Store<N>(results + 3 * wanted.results, state.mass);
    }
    double* const slopes = static_cast<double*>(target) + at;
    Store<N>(slopes, root ? (result == 0 ? Doubles{} : freedom / (2 * result)) : freedom);
    Store<N>(slopes + wanted.results, state.centre + offset);
    Store<N>(slopes + 2 * wanted.results, variance);
  }

  void* target;
  Moment wanted;
};

// Backward, each window is an element at its mean, whose weight is its cotangent times its slope.
// Sums about an element's own value are then its gradients.
struct SlopeSource : Access {
  using Element = float;
  static constexpr int N = kLanes<double>;

  INLINE SlopeSource(const Operands& o, Scratch)
      : cotangent(static_cast<const float*>(o.source)),
        slopes(o.moment.slopes),
        results(o.moment.results) {}

  INLINE Moments Get(int64_t at) const {
    const auto plane = [&](int number) { return Load<double, N>(slopes + number * results + at); };
    const Doubles mass = Load<double, N>(cotangent + at) * plane(0);
    return {mass, Doubles{}, -mass * plane(2), plane(1)};
  }

  const float* cotangent;
  const double* slopes;
  int64_t results;
};

struct GradientTarget : PutsMoments<GradientTarget> {
  using Element = float;

  INLINE GradientTarget(const Operands& o, Scratch)
      : target(static_cast<float*>(o.target)), wanted(o.moment) {}

  INLINE void Put(int64_t at, const Moments& windows) const {
    const Doubles distance = Load<double, N>(wanted.elements + at) - windows.centre;
    const Doubles first = distance * windows.mass - windows.offsets;
    if (wanted.gradient == Moment::kByWeights) {
      return Store<N>(target + at, windows.squares + distance * (first - windows.offsets));
    }
    const Doubles weight = wanted.weights ? Load<double, N>(wanted.weights + at) : Doubles{} + 1;
    Store<N>(target + at, weight == 0 ? Doubles{} : 2 * weight * first);
  }

  float* target;
  Moment wanted;
};

inline const Loops& MomentLoops(const Operands& o) {
  using Mean = MomentFold<false>;
  using Variance = MomentFold<true>;
  using Uneven = MomentFold<true, true>;
  static constexpr Loops kMean = WindowLoops<Mean, MomentSource<false>, MomentTarget<false>>();
  static constexpr Loops kVariance =
      WindowLoops<Variance, MomentSource<true>, MomentTarget<true>>();
  static constexpr Loops kWeighted = WindowLoops<Uneven, MomentSource<true>, MomentTarget<true>>();
  static constexpr Loops kGradient = WindowLoops<Uneven, SlopeSource, GradientTarget>();
  static constexpr Loops kPowerMean =
      WindowLoops<Mean, MomentSource<false, true>, MomentTarget<false>>();
  if (o.moment.power) return kPowerMean;
  if (o.moment.name == Moment::kMean) return kMean;
  return o.backward() ? kGradient : o.moment.is_uneven ? kWeighted : kVariance;
}

}  // namespace jaxpool::JAXPOOL_WIDTH
