// Chooses how windows are pooled.
#include "methods.h"

#include "axis_pass.h"

namespace jaxpool {
namespace {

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
  // The other axes fold first, with full vectors. Here they leave little for the width.
  const bool shrinks = w.depth.size * w.height.size >= 16 * w.depth.out * w.height.out;
  if (shrinks && !o.backward() && a.size * w.channels >= 32) return true;
  // Flat rows compute their padding too, and for a variance that costs more than a copy.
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
  const Dispatch dispatch(operands);
  if (SuitsSideBySide(dispatch, w)) return SideBySideJob(dispatch, w);
  if (SuitsPasses(dispatch, w)) return AxisByAxisJob(dispatch, w);
  return (SuitsFlatRows(dispatch, w) ? FlatRowsJob : TilesJob)(dispatch, w);
}

}  // namespace jaxpool
