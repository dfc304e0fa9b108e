// Ways to pool windows that suit some shapes, in the order that they are tried. Each declines the
// others, and the tiles of windows.cc take any.
#pragma once

#include <optional>

#include "dispatch.h"
#include "jobs.h"

namespace jaxpool {

std::optional<Job> AxisByAxisJob(const Dispatch&, const Windows&);
std::optional<Job> FlatRowsJob(const Dispatch&, const Windows&);

}  // namespace jaxpool
