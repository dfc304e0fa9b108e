// Long windows: one pass over the whole array for each axis, at a cost that no window changes.
#pragma once

#include "dispatch.h"
#include "jobs.h"

namespace jaxpool {

bool GoesAxisByAxis(const Dispatch&, const Windows&);
Job AxisByAxisJob(const Dispatch&, const Windows&);

}  // namespace jaxpool
