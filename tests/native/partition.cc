// Runs the kernels' plans one task at a time, on loops that count what they read.
// Prints a line for each problem: its name, and then each task's count.
#include <cstdio>
#include <vector>

#include "jobs.h"
#include "links.h"
#include "loops/tables.h"

namespace jaxpool {

using namespace JAXPOOL_WIDTH;

int64_t reads = 0;

struct CountingSource : Source<float, float> {
  using Source::Source;
  State<float> Get(int64_t at) const { return ++reads, Source::Get(at); }
};

const Loops& CountingLoops(const Operands&) {
  using Fold = Sum<float, false>;
  using To = SumTarget<float, float>;
  static const Loops loops =
      WithForwardGroups<Fold, CountingSource, To>(WindowLoops<Fold, CountingSource, To>());
  return loops;
}

// The problems here have no stretch that is shorter than a vector.
const Loops& NoLoops(const Operands&) {
  static const Loops loops{/*lanes=*/1};
  return loops;
}

namespace JAXPOOL_WIDTH {
void Transpose(const Lines&);
}
const Width kWidths[] = {{CountingLoops, CountingLoops, Transpose}, {NoLoops, NoLoops}};
bool ShouldScatter(const Links&) { return false; }
Job ScatterJob(const Links&, const Operands&) { return {}; }

Axis Along(int64_t size, int64_t window = 1, int64_t stride = 1) {
  return {size, (size - window) / stride + 1, window, stride, 1, 0, size, 0, size};
}

void Print(const char* name, const Job& job) {
  std::printf("%s", name);
  for (int64_t task = 0; task < job.tasks; ++task) {
    reads = 0, job.run({task, task + 1});
    std::printf(" %lld", static_cast<long long>(reads));
  }
  std::printf("\n");
}

}  // namespace jaxpool

int main() {
  using namespace jaxpool;
  constexpr int64_t kElements = 1 << 24;
  std::vector<float> source(kElements), target(kElements);
  const Operands sums{Step::kTotal, Mode::kSum, Type::kF32, source.data(), target.data()};
  const Axis none = Along(1);
  Print("image", WindowJob(sums, {1, 64, none, Along(512, 3, 2), Along(512, 3, 2)}));
  Print("volume", WindowJob(sums, {1, 8, Along(128, 2, 2), Along(128, 2, 2), Along(128, 2, 2)}));
  Print("plane", WindowJob(sums, {1, 1, none, Along(4096, 3), Along(4096, 3)}));
  Print("series", WindowJob(sums, {1, 1, none, none, Along(kElements, 1000)}));
  Print("photograph", WindowJob(sums, {1, 3, none, Along(2048, 3, 2), Along(2048, 3, 2)}));
  Print("planes", WindowJob(sums, {1 << 15, 1, Along(8, 3), Along(8, 3), Along(8, 3)}));
  const int32_t giant[] = {0, 5, kElements / 64 - 3, kElements / 64};
  Print("giant", SegmentJob(sums, {1, kElements / 64, 3, 64, true, giant}));
}
