// Pools rows whose ids come in any order, by adding each row straight to its group's result.
//
// Sorting the rows by group (segments.cc) costs more than the pooling itself when they are narrow,
// and makes the reads jump about. Here they are read in the order in which they lie, and only the
// results are visited at random. The rows are cut into parts, and each part adds into its own copy
// of the result, so no addition needs a lock.
#include <atomic>
#include <cmath>
#include <cstring>

#include "../common/jobs.h"
#include "../common/line_buffer.h"
#include "link_lists.h"
#include "spills.h"

namespace jaxpool {
namespace {

constexpr int64_t kMostParts = 8;
// The largest result that is expected to stay in a core's own cache.
constexpr int64_t kCachedBytes = 768 << 10;
// The largest result of which two copies are expected to stay in the cache that the cores share.
constexpr int64_t kSharedCacheBytes = 8 << 20;

int64_t RowBytes(const Links& links) { return links.features() * LaneBytes(links.type); }
// How many links make a task: as many as have a task's bytes of rows. A narrow row counts as half a
// cache line, for the work of finding its group.
int64_t TaskLinks(const Links& links) {
  return CeilDiv(kTaskBytes, std::max(RowBytes(links), kLineBytes / 2));
}

int64_t PooledBytes(const Links& links) { return links.to.rows * RowBytes(links); }

// How many parts an example's links are cut into. Each part must clear and merge a copy of the
// result, which pays only if the part has several links for each group. The second part gains the
// most, and so needs the fewest. The number is a power of two, which most machines share evenly.
int64_t CountParts(const Links& links) {
  int64_t parts = 1;
  const auto pays = [&](int64_t more) {
    const int64_t links_for_a_group = more == 2 ? 2 : 16;
    return links.count / more >= std::max(links_for_a_group * links.to.rows, 2 * TaskLinks(links));
  };
  while (parts < kMostParts && pays(2 * parts)) parts *= 2;
  return parts;
}

// Calls `visit` with `data` cast to the type of the results: double* or float*.
template <class Visit>
void AsLanes(const Links& links, void* data, Visit visit) {
  links.type == Type::kF64 ? visit(static_cast<double*>(data)) : visit(static_cast<float*>(data));
}

// A group's total should be spilled (spills.h) after about kSpillAfter additions, but counting them
// all would cost as much as making them. So only one link in every kSampled is counted. A hash
// picks which one, so that ids with a regular pattern cannot keep a group from being counted. kTick
// is such that a one-byte counter wraps after kSpillAfter / kSampled counted links.
constexpr uint32_t kSampleBits = 5, kSampled = 1 << kSampleBits;
constexpr uint32_t kTick = 256 * kSampled / kSpillAfter, kGolden = 2654435761;
// Picks one of the kSampled links from `first` on, by the top bits of a multiplicative hash.
uint32_t Sample(uint32_t first) {
  return first + ((first * kGolden ^ first * kGolden >> 15) * kGolden >> (32 - kSampleBits));
}

// Adds the rows of the links in `own` to their groups.
void Add(const Links& links, Mode mode, Scatter own) {
  const auto scatter = Widest(&Width::link_loops, links.type, links.width).scatter;
  // Each sampled link adds kTick to its group's counter. When that wraps to 0, the group is
  // spilled.
  std::vector<uint8_t> ticks(links.to.rows);
  Spills spills(links, own.target, {0, links.to.rows});
  for (int64_t first = own.links.begin, last = own.links.end; first < last; first += kSpillAfter) {
    own.links = {first, std::min(first + kSpillAfter, last)};
    scatter(links, mode, own);
    for (int64_t at = first; at + kSampled <= own.links.end; at += kSampled) {
      const int32_t id = links.to.marks[Sample(at)];
      if (IsRow(id, links.to.rows) && !(ticks[id] += kTick)) spills.Take(id);
    }
  }
  spills.Settle();
}

// Takes the max or the min of the links in `own`, and returns whether any value was the identity.
bool Compare(const Links& links, Mode mode, Scatter own) {
  const auto scatter = Widest(&Width::link_loops, links.type, links.width).scatter;
  // A call that ends with the example's last link cannot prefetch, so the last few get their own.
  Scatter last = own;
  own.links.end = last.links.begin = std::max(own.links.begin, own.links.end - kScatterAhead);
  const bool met_identity = scatter(links, mode, own);
  return scatter(links, mode, last) || met_identity;
}

// Fills `count` numbers by copying the filled part after itself, which runs at the speed of memcpy
// whether or not the compiler vectorises loops.
template <class A>
void Fill(A* numbers, int64_t count, A value) {
  constexpr int64_t kCached = 4096;
  numbers[0] = value;
  for (int64_t done = 1, more; done < count; done += more) {
    more = std::min({done, count - done, kCached});
    std::memcpy(numbers + done, numbers, more * sizeof(A));
  }
}

// Sets the results of the groups that no link leads to to 0, by a pass over the ids.
void ZeroEmptyGroups(const Links& links, void* target) {
  std::vector<bool> has_rows(links.to.rows);
  for (int64_t link = 0; link < links.count; ++link) {
    if (IsRow(links.to.marks[link], links.to.rows)) has_rows[links.to.marks[link]] = true;
  }
  for (int64_t group = 0; group < links.to.rows; ++group) {
    if (!has_rows[group])
      std::memset(Advanced(target, group * RowBytes(links)), 0, RowBytes(links));
  }
}

// Cuts an example's links into parts, each pooled into its own copy of the result. The thread that
// finishes last merges the copies. The number of parts depends only on the problem's sizes, so the
// digits are the same with any number of threads.
class Parts {
 public:
  void Resize(int64_t count) { parts_.resize(count), left_ = count; }

  // Pools part number `at`. Part 0 uses `target` and `winners` themselves as its copy.
  void Run(const Links& links, Mode mode, bool zeroes_empty, int64_t at, void* target,
           int32_t* winners) {
    const int64_t results = links.to.rows * links.features(), count = parts_.size();
    Part& part = parts_[at];
    Scatter& own = part.scatter;
    own = {{links.count * at / count, links.count * (at + 1) / count}, target, nullptr, winners};
    if (at > 0) {
      part.copy = LineBuffer(PooledBytes(links) + (winners ? results * sizeof *winners : 0));
      own.target = part.copy.data();
      if (winners) own.winners = reinterpret_cast<int32_t*>(part.copy.data() + PooledBytes(links));
    }
    AsLanes(links, own.target, [&](auto* values) {
      using A = std::decay_t<decltype(*values)>;
      Fill<A>(values, results, !Selects(mode) ? 0 : mode == Mode::kMax ? -INFINITY : INFINITY);
    });
    if (winners) Fill(own.winners, results, -1);
    if (Divides(mode)) part.counts.resize(links.to.rows), own.counts = part.counts.data();
    if (Selects(mode)) {
      if (Compare(links, mode, own)) met_identity_ = true;
    } else {
      Add(links, mode, own);
    }
    if (--left_ > 0) return;
    Finish(links, mode, zeroes_empty);
    parts_.clear();
  }

 private:
  struct Part {
    Scatter scatter;
    LineBuffer copy;
    std::vector<int32_t> counts;
  };

  static bool Divides(Mode mode) { return mode == Mode::kMean || mode == Mode::kSqrt; }

  // Merges the other parts into the first. It then divides the sums, or sets an empty group's max
  // or min to 0.
  void Finish(const Links& links, Mode mode, bool zeroes_empty) {
    const int64_t results = links.to.rows * links.features();
    const LinkLoops& loops = Widest(&Width::link_loops, links.type, results);
    const Scatter& all = parts_[0].scatter;
    std::vector<int32_t>& counts = parts_[0].counts;
    for (size_t part = 1; part < parts_.size(); ++part) {
      loops.merge(mode, all, parts_[part].scatter, results);
      for (size_t row = 0; row < counts.size(); ++row) counts[row] += parts_[part].counts[row];
    }
    if (Divides(mode)) loops.divide(links, mode, all);
    if (!Selects(mode) || !zeroes_empty) return;
    // An empty group's results are still the identity that they started from. If no row held that
    // value, those are the only such results, and the rows of each group need not be counted.
    met_identity_ ? ZeroEmptyGroups(links, all.target) : loops.zero_identities(mode, all, results);
  }

  std::vector<Part> parts_;
  std::atomic<int64_t> left_;
  std::atomic<bool> met_identity_{false};
};

}  // namespace

Job ScatterJob(const Links& links, const Operands& o, bool zeroes_empty) {
  const int64_t task_links = TaskLinks(links);
  const int64_t parts = CountParts(links);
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
      examples[at].Run(Example(links, at), o.mode, zeroes_empty, part % parts,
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
  // For wide rows, sorting and reading at random beats writing at random, unless the results stay
  // in a cache. The shared cache will do only if two threads can work, and if the rows are read in
  // order: gathered rows are read at random either way.
  const bool is_wide = RowBytes(links) > 2 * kLineBytes;
  const bool streams = !links.from.marks && CountParts(links) > 1;
  if (is_wide && PooledBytes(links) > (streams ? kSharedCacheBytes : kCachedBytes)) return false;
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
