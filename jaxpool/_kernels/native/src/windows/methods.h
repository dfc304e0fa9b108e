// The ways to pool the windows that no driver takes. methods.cc chooses among them.
#pragma once

#include "../common/dispatch.h"
#include "../common/jobs.h"

namespace jaxpool {

// Pools many small examples as one example of many channels (side_by_side.cc).
Job SideBySideJob(const Dispatch&, const Windows&);

// Pools long windows with one pass for each axis (passes/axis_by_axis.cc). A `Suits` function says
// whether its method both can take the windows and is expected to be fast on them.
bool SuitsPasses(const Dispatch&, const Windows&);
Job AxisByAxisJob(const Dispatch&, const Windows&);

// Pools few channels with vectors that lie along the rows (flat_rows.cc).
bool SuitsFlatRows(const Dispatch&, const Windows&);
Job FlatRowsJob(const Dispatch&, const Windows&);

// The general tap loop, which can pool any windows.
Job PatchesJob(const Dispatch&, const Windows&);

}  // namespace jaxpool
