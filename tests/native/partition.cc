// Runs the kernels' plans one task at a time, on loops that count what they read.
// Prints a line for each problem: its name, and then each task's count.
#include <cstdio>
#include <thread>
#include <vector>

#include "common/jobs.h"
#include "common/loops/tables.h"
#include "rows/links.h"
#include "windows/direct.h"
#include "windows/flat.h"
#include "windows/ring.h"

// The ring driver cuts its work by the number of cores, so it sees as many as the test models.
unsigned std::thread::hardware_concurrency() noexcept { return 64; }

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

bool CountSpans(const Operands&, const SpanSteps& steps, const Span* spans, int count) {
  for (int at = 0; at < count; ++at) reads += spans[at].pixels * spans[at].length * steps.taps;
  return true;
}
const DirectLoops& CountingDirectLoops(const Operands&) {
  static DirectLoops loops{kLanes<float>};
  loops.by_taps[8] = loops.by_taps[9] = loops.band = CountSpans;
  return loops;
}

bool CountBlock(const Operands&, const Block& block) {
  reads += block.pixels * block.length * (block.side + block.results - 1);
  return true;
}
const RingLoops& CountingRingLoops(const Operands&) {
  static RingLoops loops{kLanes<float>, sizeof(float), /*has_codes=*/false, /*is_tuned=*/true};
  loops.any_side = {{{CountBlock, CountBlock}, {CountBlock, CountBlock}}};
  loops.fill_absent = [](void*, int64_t, int64_t) {};
  return loops;
}

const FlatLoops& CountingFlatLoops(const Operands&) {
  static FlatLoops loops{kLanes<float>};
  loops.quick = [](const Operands&, const FlatStretch& own) { return reads += own.length, true; };
  return loops;
}

namespace JAXPOOL_WIDTH {
void Transpose(const Lines&);
}
const Width kWidths[] = {{CountingLoops, CountingLoops, Transpose, nullptr, nullptr,
                          CountingDirectLoops, CountingRingLoops, CountingFlatLoops},
                         {NoLoops, NoLoops}};
bool ShouldScatter(const Links&) { return false; }
Job ScatterJob(const Links&, const Operands&, bool) { return {}; }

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
  Print("ring", WindowJob(sums, {1, 64, none, Along(512, 7), Along(512, 7)}));
  Print("ring_of_planes", WindowJob(sums, {1, 32, Along(80, 3), Along(80, 3), Along(80, 3)}));
  const Axis padded{28, 28, 3, 1, 1, /*low=*/1, 28, 0, 28};
  Print("flat", WindowJob(sums, {1 << 14, 1, none, padded, padded}));
  const int32_t giant[] = {0, 5, kElements / 64 - 3, kElements / 64};
  const Segments segments{1, kElements / 64, 3, 64, /*by_offsets=*/true, /*zeroes_empty=*/true,
                          giant};
  Print("giant", SegmentJob(sums, segments));
}
