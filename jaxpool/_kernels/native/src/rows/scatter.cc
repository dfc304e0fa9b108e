// Pools rows whose ids come in any order, by adding each row straight to its group's result.
//
// Sorting the rows by group (segments.cc) costs more than the pooling itself when they are narrow,
// and makes the reads jump about. Here they are read in the order in which they lie, and only the
// results are visited at random. Each thread adds into its own copy of the result, so no addition
// needs a lock.
#include <atomic>
#include <cmath>
#include <cstring>

#include "spills.h"
#include "../common/jobs.h"
#include "link_lists.h"

namespace jaxpool {
namespace {

constexpr int64_t kMostParts = 8;
// The size of a cache line, and the largest result that is expected to stay in a core's cache.
constexpr int64_t kLineBytes = 64, kCachedBytes = 768 << 10;

int64_t RowBytes(const Links& links) { return links.features() * LaneBytes(links.type); }
// How many links make a task: as many as have 6,144 cache lines of rows, a narrow row counting as
// one line.
int64_t TaskLinks(const Links& links) {
  return CeilDiv(6 << 10, CeilDiv(RowBytes(links), kLineBytes));
}

int64_t PooledBytes(const Links& links) { return links.to.rows * RowBytes(links); }

// Calls `visit` with `data` cast to the type of the results: double* or float*.
template <class Visit>
void AsLanes(const Links& links, void* data, Visit visit) {
  links.type == Type::kF64 ? visit(static_cast<double*>(data)) : visit(static_cast<float*>(data));
}

// A group's total should be spilled (spills.h) after about kSpillAfter additions, but counting them
// all would cost as much as making them. So only one link in every kSampled is counted. A hash
// picks which one, so that ids with a regular pattern cannot keep a group from being counted. kTick
// is such that a one-byte counter wraps after kSpillAfter / kSampled counted links.
constexpr uint32_t kSampled = 16, kTick = 256 * kSampled / kSpillAfter, kGolden = 2654435761;
// Picks one of the kSampled links from `first` on, by the top four bits of a multiplicative hash.
uint32_t Sample(uint32_t first) {
  return first + ((first * kGolden ^ first * kGolden >> 15) * kGolden >> 28);
}

// Adds the rows of the links in `own` to their groups, or compares them for a max or a min.
void Add(const Links& links, Mode mode, Scatter own) {
  const auto scatter = Widest(&Width::link_loops, links.type, links.width).scatter;
  // Each sampled link adds kTick to its group's counter. When that wraps to 0, the group is
  // spilled.
  std::vector<uint8_t> ticks(Selects(mode) ? 0 : links.to.rows);
  Spills spills(links, own.target, {0, links.to.rows});
  // `scatter` goes over all the links that it is given once for each few vectors of features. So it
  // is given wide rows one at a time, and then still reads each row from start to end.
  const int64_t together = RowBytes(links) > 4 * kLineBytes ? 1 : kSpillAfter;
  for (int64_t first = own.links.begin, last = own.links.end; first < last; first += kSpillAfter) {
    const int64_t end = std::min(first + kSpillAfter, last);
    for (int64_t at = first; at < end; at += together) {
      own.links = {at, std::min(at + together, end)}, scatter(links, mode, own);
    }
    for (int64_t at = first; !Selects(mode) && at + kSampled <= end; at += kSampled) {
      const int32_t id = links.to.marks[Sample(at)];
      if (IsRow(id, links.to.rows) && !(ticks[id] += kTick)) spills.Take(id);
    }
  }
  spills.Settle();
}

// Cuts an example's links into parts, each pooled into its own copy of the result. The thread that
// finishes last merges the copies. The number of parts depends only on the problem's sizes, so the
// digits are the same with any number of threads.
class Parts {
 public:
  void Resize(int64_t count) { parts_.resize(count), left_ = count; }

  // Pools part number `at`. Part 0 uses `target` itself as its copy. With `counts` it also counts
  // each group's rows.
  void Run(const Links& links, Mode mode, bool counts, int64_t at, void* target, int32_t* winners) {
    Part& part = parts_[at];
    if (at > 0) part.values.reset(new char[PooledBytes(links)]);
    void* const own = at > 0 ? part.values.get() : target;
    const int64_t results = links.to.rows * links.features(), count = parts_.size();
    AsLanes(links, own, [&](auto* values) {
      if (Selects(mode)) std::fill_n(values, results, mode == Mode::kMax ? -INFINITY : INFINITY);
      if (!Selects(mode)) std::memset(values, 0, PooledBytes(links));
    });
    if (winners) std::fill_n(winners, results, -1);
    if (counts) part.counts.resize(links.to.rows);
    const Range share{links.count * at / count, links.count * (at + 1) / count};
    Add(links, mode, {share, own, counts ? part.counts.data() : nullptr, winners});
    if (--left_ > 0) return;
    AsLanes(links, target, [&](auto* values) { Merge(links, mode, values); });
    parts_.clear();
  }

 private:
  struct Part {
    std::unique_ptr<char[]> values;
    std::vector<int32_t> counts;
  };

  // Merges the other parts into `target`. If rows were counted, it then divides the sums, or sets
  // an empty group's max or min to 0.
  template <class A>
  void Merge(const Links& links, Mode mode, A* target) {
    const int64_t features = links.features(), results = links.to.rows * features;
    std::vector<int32_t>& counts = parts_[0].counts;
    for (size_t part = 1; part < parts_.size(); ++part) {
      const A* const more = reinterpret_cast<A*>(parts_[part].values.get());
      for (int64_t at = 0; !Selects(mode) && at < results; ++at) target[at] += more[at];
      for (int64_t at = 0; Selects(mode) && at < results; ++at) {
        const A better =
            mode == Mode::kMax ? std::max(target[at], more[at]) : std::min(target[at], more[at]);
        target[at] = std::isnan(more[at]) ? more[at] : better;
      }
      for (size_t row = 0; row < counts.size(); ++row) counts[row] += parts_[part].counts[row];
    }
    for (const int32_t count : counts) {
      const A size = std::max(count, 1), divisor = mode == Mode::kSqrt ? std::sqrt(size) : size;
      if (Selects(mode) && count == 0) std::fill_n(target, features, 0);
      for (int64_t at = 0; !Selects(mode) && at < features; ++at) target[at] /= divisor;
      target += features;
    }
  }

  std::vector<Part> parts_;
  std::atomic<int64_t> left_;
};

}  // namespace

Job ScatterJob(const Links& links, const Operands& o, bool zeroes_empty) {
  const bool counts = Selects(o.mode) ? zeroes_empty : o.mode != Mode::kSum;
  const int64_t task_links = TaskLinks(links);
  // Each part must clear and merge a copy of the result, which pays only if the part has several
  // links for each group. `Merge` does not handle winners, so with those there is one part.
  const int64_t worthwhile = links.count / std::max(4 * links.to.rows, 2 * task_links);
  const int64_t parts = o.winner ? 1 : std::clamp<int64_t>(worthwhile, 1, kMostParts);
  const std::shared_ptr<Parts[]> examples(new Parts[links.batch]);
  for (int64_t at = 0; at < links.batch; ++at) examples[at].Resize(parts);
  // The scheduler chooses its number of threads from the number of tasks. So the job declares one
  // task for every `task_links` units of work (links and groups), though a part of `size` units may
  // span many tasks. A part is run by the task in which it starts, and the other tasks do nothing
  // for it.
  const int64_t size = CeilDiv(links.count + links.to.rows, parts), all = links.batch * parts;
  const auto run = [=](Range tasks) {
    const int64_t end = std::min(CeilDiv(tasks.end * task_links, size), all);
    for (int64_t part = CeilDiv(tasks.begin * task_links, size); part < end; ++part) {
      const int64_t at = part / parts, results = at * links.to.rows * links.features();
      examples[at].Run(Example(links, at), o.mode, counts, part % parts,
                       Advanced(o.target, at * PooledBytes(links)),
                       Advanced(static_cast<int32_t*>(o.winner), 4 * results));
    }
  };
  return {CeilDiv(all * size, task_links), run};
}

bool ShouldScatter(const Links& links) {
  if (links.heads > 1 || SourceBytes(links.type) < 4 || links.width == 0) return false;
  if (links.to.rows == 0 || links.from.rows == 0 || !links.to.marks || links.to.by_offsets)
    return false;
  // For wide rows, sorting and reading at random beats writing at random, unless all results fit in
  // the cache.
  const bool is_wide = RowBytes(links) > 2 * kLineBytes;
  if (is_wide && PooledBytes(links) > kCachedBytes) return false;
  // For very short rows or small groups, scattering wins even if the ids are sorted, because it
  // saves starting a loop for each group.
  const bool are_small = RowBytes(links) <= kLineBytes && links.count < 32 * links.to.rows;
  if (RowBytes(links) <= 16 || are_small) return true;
  for (int64_t at = 0; at < links.batch; ++at) {
    if (!InOrder(Example(links, at).to, links.count)) return true;
  }
  return false;
}

}  // namespace jaxpool
