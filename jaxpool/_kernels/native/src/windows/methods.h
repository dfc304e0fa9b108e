// The ways to pool windows. methods.cc chooses among them.
#pragma once

#include "../common/dispatch.h"
#include "../common/jobs.h"

namespace jaxpool {

Job SideBySideJob(const Dispatch&, const Windows&);

bool SuitsPasses(const Dispatch&, const Windows&);
Job AxisByAxisJob(const Dispatch&, const Windows&);

bool SuitsFlatRows(const Dispatch&, const Windows&);
Job FlatRowsJob(const Dispatch&, const Windows&);

Job PatchesJob(const Dispatch&, const Windows&);  // which takes any windows

}  // namespace jaxpool
