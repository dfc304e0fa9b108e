// The plans for linked rows: they cut weighted sums, dot products and summaries into tasks.
//
// A weighted sum of gathered rows is the product of a sparse matrix and a dense one. Gathering the
// rows first would write and read a copy of one row for each link. Here the links are listed by
// target row (compressed sparse rows), and each result is added up straight from the source.
#include <mutex>
#include <optional>

#include "spills.h"
#include "../common/jobs.h"
#include "link_lists.h"

namespace jaxpool {
namespace {

// How many rows make a task. Reading even a narrow row costs about as much as a whole cache line.
int64_t RowsPerTask(const Links& links) {
  return CeilDiv(kTaskBytes, std::max<int64_t>(links.features() * SourceBytes(links.type), 64));
}

// Makes a job in which every example has `each` units of work, and a unit costs about as much as
// reading one row. A task calls `visit(example, units)` for each example that it has a share of,
// with the range of that example's units that are its own.
template <class Visit>
Job InStretches(const Links& links, int64_t each, Visit visit) {
  const int64_t task = RowsPerTask(links), all = links.batch * each;
  const auto run = [=](Range tasks) {
    const int64_t begin = tasks.begin * task, end = std::min(tasks.end * task, all);
    for (int64_t at = begin / each; at * each < end; ++at) {
      visit(at, Range{std::max<int64_t>(begin - at * each, 0), std::min(end - at * each, each)});
    }
  };
  return {CeilDiv(all, task), run};
}

// Makes a job that calls `visit(index, example, list, rows)` on ranges of each example's target
// rows. The first task to reach an example lists its links by target row, and the other tasks reuse
// that list.
template <class Visit>
Job ByTargetRow(const Links& links, Visit visit) {
  struct Lazy {
    std::mutex mutex;
    std::optional<ListedLinks> listed;
  };
  const std::shared_ptr<Lazy[]> examples(new Lazy[links.batch]);
  return InStretches(links, links.count + links.to.rows, [=](int64_t at, Range work) {
    const Links example = Example(links, at);
    auto& [mutex, listed] = examples[at];
    if (const std::lock_guard<std::mutex> lock(mutex); !listed) listed.emplace(example);
    visit(at, example, listed->list(), Range{listed->After(work.begin), listed->After(work.end)});
  });
}

}  // namespace

void Spill(Spills& spills, int64_t row) { spills.Take(row); }

Job FoldJob(const Links& given, void* target) {
  Links links = given;
  const auto ids = UseIds(links, links.from);
  if (!links.means && ShouldScatter(links)) {
    Operands operands{};
    operands.step = Step::kTotal, operands.mode = Mode::kSum, operands.target = target;
    const Job job = ScatterJob(links, operands);
    // `links` points into `ids`, so the job captures `ids` to keep that memory alive.
    return {job.tasks, [job, ids](Range tasks) { job.run(tasks); }};
  }
  const auto fold = Widest(&Width::link_loops, links.type, links.width).fold;
  const int64_t bytes = links.to.rows * links.features() * LaneBytes(links.type);
  return ByTargetRow(links, [ids, fold, target, bytes](int64_t at, const Links& example,
                                                       const LinkList& list, Range rows) {
    Spills spills(example, Advanced(target, at * bytes), rows);
    fold(example, list, rows, Advanced(target, at * bytes), spills);
    spills.Settle();
  });
}

Job DotJob(const Links& given, const void* pooled, void* dots) {
  Links links = given;
  const auto ids = UseIds(links, links.to);
  const auto dot = Widest(&Width::link_loops, links.type, links.width).dot;
  return InStretches(links, links.count, [ids, links, dot, pooled, dots](int64_t at, Range own) {
    const int64_t bytes = at * links.heads * LaneBytes(links.type);
    dot(Example(links, at), own, Advanced(pooled, bytes * links.to.rows * links.width),
        Advanced(dots, bytes * links.count));
  });
}

Job SummaryJob(const Links& links, const Summary& all) {
  // With weights the loop takes one head at a time, so a vector must fit within a head.
  const int64_t length = links.weights ? links.width : links.features();
  const auto summarise = Widest(&Width::link_loops, links.type, length).summarise;
  return ByTargetRow(links, [=](int64_t at, const Links& example, LinkList list, Range rows) {
    Summary own = all;
    // Every result is float32 or int32, so each has 4 bytes for an element.
    const int64_t bytes = 4 * at * example.to.rows * example.features();
    for (float** result :
         {&own.sum, &own.mean, &own.var, &own.std, &own.max, &own.min, &own.residual}) {
      *result = Advanced(*result, bytes);
    }
    own.argmax = Advanced(own.argmax, bytes), own.argmin = Advanced(own.argmin, bytes);
    const std::unique_ptr<char[]> state(new char[(example.features() + 16) * kSummaryBytes]);
    summarise(example, list, rows, own, state.get());
  });
}

}  // namespace jaxpool
