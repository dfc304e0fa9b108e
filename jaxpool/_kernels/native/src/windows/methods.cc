// Chooses how windows are pooled; start at `WindowJob`. The three drivers (drivers.h) are tried
// first, since they are the fastest on common windows. The methods of methods.h take the rest.
#include "methods.h"

#include <optional>
#include <stdexcept>
#include <utility>

#include "passes/axis_pass.h"
#include "drivers.h"

namespace jaxpool {
namespace {

// With fewer channels than this, a pixel is too short for the direct and the ring drivers to repay
// their work for each one.
constexpr int64_t kFewestChannels = 8;
// With up to this many channels, the flat driver is preferred to the direct and the ring drivers.
constexpr int64_t kMostFlatChannels = 15;
// Overlapping windows with more taps than these are pooled one axis at a time, by the ring if their
// stride is 1.
constexpr int64_t kMostOverlappingDirectTaps = 9;
constexpr int64_t kLongestSlidingDirectSide = 4;

// With a stride of 1 and one divisor for all windows, the gradient of a sum or a mean is the same
// pooling of the cotangent, with the padding turned around. This gives those windows.
std::optional<Windows> TurnedAround(const Operands& operands, Windows w) {
  if (operands.step != Step::kSpread || !ArePlain(operands, w)) return std::nullopt;
  const std::optional<double> divisor = OneDivisor(operands, w);
  if (!divisor) return std::nullopt;
  w.divisor = *divisor;
  for (Axis* a : {&w.depth, &w.height, &w.width}) {
    if (a->stride != 1) return std::nullopt;
    std::swap(a->size, a->out);
    a->stop = a->size;
    a->low = a->window - 1 - a->low;
  }
  return w;
}

// The windows that a driver could take, but on which the general tap loop was timed as faster
// (on an AMD Zen 3, with AVX2).
bool TapLoopIsFaster(const Operands& operands, const Windows& w) {
  int pooled_axes = 0;
  int64_t longest_side = 1;
  bool slides = true, overlaps = false;
  for (const Axis* a : {&w.depth, &w.height, &w.width}) {
    pooled_axes += a->window > 1;
    longest_side = std::max<int64_t>(longest_side, a->window);
    slides &= a->stride == 1;
    overlaps |= a->window > a->stride;
  }
  // The direct driver would read each element many times. The tap loop can fold one axis first.
  if (!slides) return overlaps && Area(w) > kMostOverlappingDirectTaps;
  // With short sides, van Herk's method saves too few joins to repay the ring driver's trips
  // through scratch memory.
  if (pooled_axes == 3) return longest_side <= (operands.winner ? 7 : 5);
  if (pooled_axes != 2 || longest_side != 3) return false;
  if (operands.step == Step::kRoute) return true;
  // The direct driver would convert each bfloat16 to float32 five times, once for each tap that
  // reads it, which costs more than the sum.
  return operands.step == Step::kTotal && operands.type == Type::kBF16;
}

// The job of one of the three drivers, if one suits the problem.
std::optional<Job> DriverJob(const Operands& operands, const Windows& w) {
  if (const std::optional<Windows> turned = TurnedAround(operands, w)) {
    Operands forward = operands;
    forward.step = Step::kTotal;
    return DriverJob(forward, *turned);
  }
  if (w.channels <= kMostFlatChannels && FlatTakes(operands, w)) return FlatJob(operands, w);
  if (HalvingTakes(operands, w)) return HalvingJob(operands, w);
  if (w.channels < kFewestChannels || TapLoopIsFaster(operands, w)) return std::nullopt;
  if (DirectGradientTakes(operands, w)) return DirectGradientJob(operands, w);

  const bool is_direct = DirectTakes(operands, w, /*is_tuned=*/true);
  const int64_t longest_side = std::max({w.depth.window, w.height.window, w.width.window});
  if (is_direct && Area(w) <= kMostOverlappingDirectTaps &&
      longest_side <= kLongestSlidingDirectSide) {
    return DirectJob(operands, w);
  }
  if (RingTakes(operands, w, /*is_tuned=*/true)) return RingJob(operands, w);
  if (is_direct) return DirectJob(operands, w);
  return std::nullopt;
}

// Whether vectors can lie along the rows as they are, so that few channels need no copy.
bool RowsFillVectors(const Dispatch& dispatch, const Windows& w) {
  const Axis& a = w.width;
  const Operands& o = dispatch.operands();
  const int64_t row = a.out * w.channels, lanes = dispatch.widest().lanes;
  if (a.stride == 1 && !a.adaptive && row >= 128) return true;
  if (w.depth.is_identity() && w.height.is_identity()) {
    if (o.backward() && a.stride >= 128) return true;
    if (FoldsAcross(dispatch.widest(), a, w.channels)) return a.window * w.channels >= 16 * lanes;
  }
  if (SuitsPasses(dispatch, w) && a.stride > 1) return false;
  // The depth and the height are folded first, with full vectors. If they shrink the array this
  // much, it hardly matters how fast the width is.
  const bool shrinks = w.depth.size * w.height.size >= 16 * w.depth.out * w.height.out;
  if (shrinks && !o.backward() && a.size * w.channels >= 32) return true;
  // flat_rows.cc also computes on the padding. For a variance, that costs more than copying the
  // examples side by side.
  return o.moment.name == Moment::kNone && row >= lanes && SuitsFlatRows(dispatch, w);
}

bool SuitsSideBySide(const Dispatch& dispatch, const Windows& w) {
  const int64_t lanes = dispatch.widest().lanes;
  const int64_t example = w.channels * std::max(w.depth.size * w.height.size * w.width.size,
                                                w.depth.out * w.height.out * w.width.out);
  return w.channels < lanes && w.batch >= 2 * lanes && example <= 1 << 15 &&
         !RowsFillVectors(dispatch, w);
}

}  // namespace

Job WindowJob(const Operands& operands, const Windows& w) {
  if (std::optional<Job> job = DriverJob(operands, w)) return *std::move(job);
  // Only the ring and the direct drivers can read a mask, so they take masked windows even where
  // they have no tuned loop.
  if (operands.mask.data) {
    if (RingTakes(operands, w, /*is_tuned=*/false)) return RingJob(operands, w);
    if (DirectTakes(operands, w, /*is_tuned=*/false)) return DirectJob(operands, w);
    throw std::invalid_argument("jaxpool: these windows take no mask");
  }
  const Dispatch dispatch(operands);
  if (SuitsSideBySide(dispatch, w)) return SideBySideJob(dispatch, w);
  if (SuitsPasses(dispatch, w)) return AxisByAxisJob(dispatch, w);
  return (SuitsFlatRows(dispatch, w) ? FlatRowsJob : PatchesJob)(dispatch, w);
}

}  // namespace jaxpool
