// Pools rows that come in no order by adding each to its group, with no sort.
#include <atomic>
#include <cmath>
#include <cstring>

#include "carries.h"
#include "jobs.h"
#include "link_lists.h"

namespace jaxpool {
namespace {

constexpr int64_t kMostParts = 8;
constexpr int64_t kLineBytes = 64, kCachedBytes = 768 << 10;

int64_t RowBytes(const Links& links) { return links.features() * LaneBytes(links.type); }
int64_t TaskLinks(const Links& links) {
  return CeilDiv(16 << 10, CeilDiv(RowBytes(links), kLineBytes));
}

template <class A>
void DivideRows(void* data, const std::vector<int32_t>& counts, int64_t features, Mode mode) {
  A* value = static_cast<A*>(data);
  for (const int32_t count : counts) {
    const A size = std::max(count, 1), divisor = mode == Mode::kSqrt ? std::sqrt(size) : size;
    for (const A* end = value + features; value < end; ++value) *value /= divisor;
  }
}

template <class A>
void AddTo(void* totals, const void* more, int64_t count) {
  for (int64_t at = 0; at < count; ++at)
    static_cast<A*>(totals)[at] += static_cast<const A*>(more)[at];
}

bool Divides(Mode mode) { return mode == Mode::kMean || mode == Mode::kSqrt; }

void Fill(const Links& links, void* data, Range rows, double value) {
  const int64_t first = rows.begin * links.features(), count = rows.size() * links.features();
  if (links.type == Type::kF64) {
    std::fill_n(static_cast<double*>(data) + first, count, value);
  } else {
    std::fill_n(static_cast<float*>(data) + first, count, value);
  }
}

void Divide(const Links& links, Mode mode, const std::vector<int32_t>& counts, void* data) {
  const auto divide = links.type == Type::kF64 ? DivideRows<double> : DivideRows<float>;
  if (Divides(mode)) divide(data, counts, links.features(), mode);
}

int64_t PooledBytes(const Links& links) {
  return links.to.rows * links.features() * LaneBytes(links.type);
}

// An example's links are pooled in parts, whose number follows from the sizes alone. Whichever
// finishes last pools the others' results into the first's.
class Parts {
 public:
  void Resize(int64_t count) { parts_.resize(count), left_ = count; }

  void Run(const Links& links, Mode mode, int64_t at, void* target, int32_t* winners) {
    Part& part = parts_[at];
    if (at > 0) part.values.reset(new char[PooledBytes(links)]);
    void* const own = at > 0 ? part.values.get() : target;
    if (Selects(mode)) {
      Fill(links, own, {0, links.to.rows}, mode == Mode::kMax ? -INFINITY : INFINITY);
    } else {
      std::memset(own, 0, PooledBytes(links));
    }
    if (winners) std::fill_n(winners, links.to.rows * links.features(), -1);
    // Counts would double the memory that a plain sum touches.
    const bool is_plain =
        mode == Mode::kSum && !links.weights && !links.from.marks && links.from.rows >= links.count;
    is_plain ? part.ticks.resize(links.to.rows) : part.counts.resize(links.to.rows);
    const int64_t count = parts_.size();
    const Range share{links.count * at / count, links.count * (at + 1) / count};
    Add(links, mode, share, own, winners, part);
    if (--left_ == 0) Merge(links, mode, target);
  }

 private:
  struct Part {
    std::unique_ptr<char[]> values;
    std::vector<int32_t> counts;
    std::vector<uint8_t> ticks;
  };

  static void Add(const Links& links, Mode mode, Range own, void* target, int32_t* winners,
                  Part& part) {
    Carries carries(links, target);
    WidestLinkLoops(links.type, links.width)
        .scatter(links, mode,
                 {own, target, part.counts.data(), winners, part.ticks.data(), &carries});
    carries.Settle();
  }

  void Merge(const Links& links, Mode mode, void* target) {
    const int64_t rows = links.to.rows;
    for (size_t at = 1; at < parts_.size(); ++at) {
      if (parts_[at].counts.empty()) {
        (links.type == Type::kF64 ? AddTo<double> : AddTo<float>)(target, parts_[at].values.get(),
                                                                  rows * links.features());
        continue;
      }
      std::vector<int32_t>& ids = parts_[at].counts;
      std::vector<int32_t> counts = parts_[0].counts;
      for (int64_t row = 0; row < rows; ++row) {
        counts[row] += ids[row], ids[row] = ids[row] ? row : -1;
      }
      const Links results{1,
                          rows,
                          1,
                          links.features(),
                          {rows, nullptr, false},
                          {rows, ids.data(), false},
                          links.type,
                          parts_[at].values.get(),
                          nullptr,
                          nullptr};
      Add(results, mode, {0, rows}, target, nullptr, parts_[0]);
      parts_[0].counts = std::move(counts);
    }
    Divide(links, mode, parts_[0].counts, target);
    for (int64_t row = 0; Selects(mode) && row < rows; ++row) {
      if (parts_[0].counts[row] == 0) Fill(links, target, {row, row + 1}, 0);
    }
    parts_.clear();
  }

  std::vector<Part> parts_;
  std::atomic<int64_t> left_;
};

Job Forward(const Links& links, const Operands& o) {
  const int64_t task_links = TaskLinks(links);
  // A part must be worth its own copy of the result.
  const int64_t worthwhile = links.count / std::max(4 * links.to.rows, 2 * task_links);
  const int64_t parts = o.winner ? 1 : std::clamp<int64_t>(worthwhile, 1, kMostParts);
  const std::shared_ptr<Parts[]> examples(new Parts[links.batch]);
  for (int64_t at = 0; at < links.batch; ++at) examples[at].Resize(parts);
  // The scheduler judges a job by its number of tasks. A part belongs to the task where it starts.
  const int64_t size = CeilDiv(links.count + links.to.rows, parts), all = links.batch * parts;
  const auto run = [=](Range tasks) {
    const int64_t end = std::min(CeilDiv(tasks.end * task_links, size), all);
    for (int64_t part = CeilDiv(tasks.begin * task_links, size); part < end; ++part) {
      const int64_t at = part / parts, results = at * links.to.rows * links.features();
      examples[at].Run(Example(links, at), o.mode, part % parts,
                       Advanced(o.target, at * PooledBytes(links)),
                       Advanced(static_cast<int32_t*>(o.winner), 4 * results));
    }
  };
  return {CeilDiv(all * size, task_links), run};
}

// The transpose of a sum. `source` has a row for each group.
Job Backward(const Links& links, const Operands& o) {
  const int64_t task_links = TaskLinks(links), per_example = CeilDiv(links.count, task_links);
  const auto run = [=](Range tasks) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t at = task / per_example, begin = task % per_example * task_links;
      Links example = links;
      example.to.marks += at * links.count;
      example.source = Advanced(o.source, at * PooledBytes(links));
      Scatter own{};
      own.links = {begin, std::min(begin + task_links, links.count)};
      own.target = Advanced(o.target, at * links.count * RowBytes(links));
      WidestLinkLoops(links.type, links.width).gather(example, own);
    }
  };
  return {links.batch * per_example, run};
}

}  // namespace

bool ShouldScatter(const Links& links, bool backward) {
  if (links.heads > 1 || SourceBytes(links.type) < 4 || links.width == 0) return false;
  if (links.to.rows == 0 || links.from.rows == 0 || !links.to.marks || links.to.by_offsets)
    return false;
  // Wide rows are better read out of order than written so, unless the results stay in cache.
  const bool is_wide = RowBytes(links) > 2 * kLineBytes;
  if (!backward && is_wide && PooledBytes(links) > kCachedBytes) return false;
  // Even in order, such short rows cost less than a loop for each group does.
  if (RowBytes(links) <= 16) return true;
  for (int64_t at = 0; at < links.batch; ++at) {
    if (!InOrder(Example(links, at).to, links.count)) return true;
  }
  return false;
}

Job ScatterJob(const Links& links, const Operands& operands) {
  return operands.backward() ? Backward(links, operands) : Forward(links, operands);
}

}  // namespace jaxpool
