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

// The direct and the ring drivers do some bookkeeping for each pixel. With fewer channels than
// this, a pixel holds too little work to repay it.
constexpr int64_t kFewestChannels = 8;
// With up to this many channels, the flat driver is preferred to the direct and the ring drivers.
constexpr int64_t kMostFlatChannels = 15;
// The direct driver is the first choice only for windows with at most this many taps, and with no
// side longer than this. Larger windows that overlap are pooled one axis at a time: by the ring
// driver if their stride is 1, and otherwise by the methods of methods.h.
constexpr int64_t kMostOverlappingDirectTaps = 9;
constexpr int64_t kLongestSlidingDirectSide = 4;

// With a stride of 1, the windows that hold an element are consecutive. If they also share one
// divisor, the gradient of a sum or a mean is therefore itself a sliding sum of the cotangent, over
// that divisor. This returns the windows of that sum, or nothing for any other problem.
std::optional<Windows> TurnedAround(const Operands& operands, Windows w) {
  if (operands.step != Step::kSpread || !ArePlain(operands, w)) return std::nullopt;
  const std::optional<double> divisor = OneDivisor(operands, w);
  if (!divisor) return std::nullopt;
  w.divisor = *divisor;
  for (Axis* a : {&w.depth, &w.height, &w.width}) {
    if (a->stride != 1) return std::nullopt;
    std::swap(a->size, a->out);
    a->stop = a->size;
    // Element i lies in the windows from `i + low - (window - 1)` to `i + low`.
    a->low = a->window - 1 - a->low;
  }
  return w;
}

// Whether the general tap loop was timed as faster on these windows than the driver that could take
// them (on an AMD Zen 3, with AVX2).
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
  // Where strided windows overlap much, the direct driver reads each element many times. The tap
  // loop reads less, since it can fold the height first and the width afterwards.
  if (!slides) return overlaps && Area(w) > kMostOverlappingDirectTaps;
  // With short sides, van Herk's method saves too few joins to repay the ring driver's trips
  // through scratch memory.
  if (pooled_axes == 3) return longest_side <= (operands.winner ? 7 : 5);
  if (pooled_axes != 2 || longest_side != 3) return false;
  if (operands.step == Step::kRoute) return true;
  // On 3x3 windows the direct driver converts five bfloat16 taps to float32 for each result (see
  // kBandSide in direct.h), which costs more than adding them.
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

// Whether another method fills its vectors from the array as it is laid out, although the channels
// are few. Copying the examples side by side (side_by_side.cc) would then gain nothing.
bool RowsFillVectors(const Dispatch& dispatch, const Windows& w) {
  const Axis& a = w.width;
  const Operands& o = dispatch.operands();
  const int64_t row = a.out * w.channels, lanes = dispatch.widest().lanes;
  // With a stride of 1, a tap of neighbouring windows is one stretch, whatever the channels.
  if (a.stride == 1 && !a.adaptive && row >= 128) return true;
  if (w.depth.is_identity() && w.height.is_identity()) {
    if (o.backward() && a.stride >= 128) return true;
    if (FoldsAcross(dispatch.widest(), a, w.channels)) return a.window * w.channels >= 16 * lanes;
  }
  if (SuitsPasses(dispatch, w) && a.stride > 1) return false;
  // The depth and the height are folded first, and fill their vectors from whole rows. If that
  // leaves a sixteenth of the array or less, it hardly matters how fast the width is then folded.
  const bool shrinks = w.depth.size * w.height.size >= 16 * w.depth.out * w.height.out;
  if (shrinks && !o.backward() && a.size * w.channels >= 32) return true;
  // flat_rows.cc folds the padding as if it were elements. For a variance or a weighted mean, that
  // wasted work costs more than copying the examples side by side.
  return o.moment.name == Moment::kNone && row >= lanes && SuitsFlatRows(dispatch, w);
}

// Whether the channels are too few to fill a vector, while the examples are many enough to fill two
// and small enough for several to be copied into the cache.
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
  // Only the ring and the direct drivers can read the mask of a max or a min. So they take masked
  // windows even where they have only a slow loop, which `is_tuned` would rule out.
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
