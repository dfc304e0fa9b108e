// The ways to pool the windows that no driver takes. methods.cc chooses among them.
#pragma once

#include "../common/dispatch.h"
#include "../common/jobs.h"

namespace jaxpool {

Job SideBySideJob(const Dispatch&, const Windows&);

bool SuitsPasses(const Dispatch&, const Windows&);
Job AxisByAxisJob(const Dispatch&, const Windows&);

bool SuitsFlatRows(const Dispatch&, const Windows&);
Job FlatRowsJob(const Dispatch&, const Windows&);

// The general tap loop, which can pool any windows.
Job PatchesJob(const Dispatch&, const Windows&);

}  // namespace jaxpool
