// The boundary between handlers.cc, which checks and schedules, and the kernels, which compute.
#pragma once

#include <functional>

#include "problems.h"

namespace jaxpool {

// Tasks whose results do not depend on which of them run together. They start in order, so one may
// wait for an earlier one.
struct Job {
  int64_t tasks;
  std::function<void(Range)> run;
};

// The bytes of traffic that are worth handing to another thread.
constexpr int64_t kTaskBytes = 256 << 10;

Job WindowJob(const Operands&, const Windows&);
Job QuantileJob(const Windows&, const Quantiles&);
Job SegmentJob(const Operands&, const Segments&);
Job PlacementJob(const Operands&, const Placement&);

}  // namespace jaxpool
