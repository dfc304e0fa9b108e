// Runs a job on XLA's thread pool without blocking any of its threads.
#pragma once

#include <atomic>
#include <memory>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include "jobs.h"
#include "xla/ffi/api/ffi.h"

namespace jaxpool {

namespace ffi = xla::ffi;

// A future that is ready at once, with `error` or with success as its outcome.
inline ffi::Future Finished(ffi::Error error) {
  ffi::Promise promise;
  ffi::Future future(promise);
  error.success() ? promise.SetAvailable() : promise.SetError(std::move(error));
  return future;
}

inline ffi::Error OutOfMemory() {
  return {ffi::ErrorCode::kResourceExhausted, "jaxpool: no memory for a kernel's scratch space"};
}

// Asks Linux to back a large result with huge pages. The allocator gets fresh memory for such a
// result on each call, and a page fault for every 4 KiB of it would cost more than the pooling.
inline void PreferHugePages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr uintptr_t kPage = 2 << 20;
  const uintptr_t start = reinterpret_cast<uintptr_t>(data);
  // The advice covers only the huge pages that lie wholly within the result.
  const uintptr_t begin = (start + kPage - 1) & -kPage, end = (start + bytes) & -kPage;
  if (bytes >= 2 * kPage) madvise(reinterpret_cast<void*>(begin), end - begin, MADV_HUGEPAGE);
#endif
}

// Shares a job's tasks between the calling thread and helpers from the pool. The future is ready
// once all tasks are done, even if some helper has not woken yet.
inline ffi::Future Schedule(ffi::ThreadPool& pool, Job job) {
  struct Shared {
    Job job;
    ffi::CountDownPromise done;
    std::atomic<int64_t> next{0};
  };
  const int64_t tasks = job.tasks;
  std::shared_ptr<Shared> shared(new Shared{std::move(job), ffi::CountDownPromise(tasks)});
  ffi::Future future(shared->done);
  // There are at most half as many threads as tasks, so that each has enough work to be worth
  // waking.
  const int64_t workers = tasks > 2 ? std::clamp<int64_t>(pool.num_threads(), 1, tasks / 2) : 1;
  auto work = [shared, tasks, workers] {
    // Each thread claims a fraction of the tasks that remain (guided self-scheduling). The early,
    // long claims keep its reads sequential, and the late, short ones let all threads end together.
    for (int64_t first = shared->next.load(); first < tasks;) {
      const int64_t count = CeilDiv(tasks - first, 4 * workers);
      if (!shared->next.compare_exchange_weak(first, first + count)) continue;
      ffi::Error error;
      try {
        shared->job.run({first, first + count});
      } catch (const std::exception&) {
        error = OutOfMemory();
      }
      shared->done.CountDown(count, error);
      first = shared->next.load();
    }
  };
  for (int64_t helper = 1; helper < workers; ++helper) pool.Schedule(decltype(work)(work));
  work();
  return future;
}

}  // namespace jaxpool
