// The boundary between handlers.cc, which checks and schedules, and the kernels, which compute.
#pragma once

#include <functional>

#include "problems.h"

namespace jaxpool {

// A kernel's work, cut into numbered tasks. `run` does any range of them, and the results do not
// depend on how they are shared among threads. Threads claim the tasks in rising order, so a task
// can wait for an earlier one without a deadlock.
struct Job {
  int64_t tasks;
  std::function<void(Range)> run;
};

// A task should read and write about this many bytes. Less is not worth handing to a thread.
constexpr int64_t kTaskBytes = 256 << 10;

Job WindowJob(const Operands&, const Windows&);
Job QuantileJob(const Windows&, const Quantiles&);
Job SegmentJob(const Operands&, const Segments&);
Job PlacementJob(const Operands&, const Placement&);

}  // namespace jaxpool
