// Max pooling of stride 1 over two axes, in squares of results that share their taps.
#include "methods.h"
#include "scratch.h"
#include "taps.h"

namespace jaxpool {
namespace {

constexpr int64_t kScratchBytes = 256 << 10;  // for a tile's four rows, which stay in L2
constexpr int64_t kMostColumns = 64;
// Of both sides together. Shorter ones share too little, and longer ones slide faster.
constexpr int64_t kShortestSides = 12, kLongestSides = 80;

bool SharesTaps(const Axis& a) {
  const bool none_empty = a.low < a.window && a.out - 1 - a.low < a.stop && a.stop > 0;
  return a.stride == 1 && a.dilation == 1 && !a.adaptive && a.boundary == Boundary::kNone &&
         a.window >= kNeighbours && a.out >= kNeighbours && none_empty &&
         (a.window + kNeighbours) << a.shift < INT32_MAX / 2;
}

// The taps of the results from `first` on. Padding repeats the nearest element.
void ListTaps(const Axis& a, int64_t first, int64_t origin, int64_t step, Taps& taps) {
  taps.clear();
  const int64_t start = first - a.low;
  for (int64_t number = 0; number < a.window + kNeighbours - 1; ++number) {
    const int64_t position = std::clamp<int64_t>(start + number, 0, a.stop - 1);
    const bool is_common = number >= kNeighbours - 1 && number < a.window;
    if (is_common && position != start + number) continue;
    const auto code = static_cast<int32_t>((position - start) << a.shift);
    taps.push_back({(position - origin) * step, code, 0, 1, 1, true});
  }
}

// The last group overlaps the one before it.
int64_t GroupStart(int64_t number, int64_t size, int64_t total) {
  return std::min(number * size, total - size);
}

class Squares {
 public:
  Squares(const Dispatch& dispatch, const Windows& w) : dispatch_(dispatch), w_(w) {
    const Loops& loops = dispatch.widest();
    across_ = CeilDiv(w.width.out, kMostColumns);
    const int64_t columns = CeilDiv(w.width.out, across_) + w.width.window;
    const int64_t column_bytes = kNeighbours * loops.lane_bytes * (1 + loops.coded);
    const int64_t fitting = kScratchBytes / (columns * column_bytes);
    abreast_ = std::max<int64_t>(w.channels / std::max(fitting, 8 * loops.lanes), 1);
    down_ = CeilDiv(w.height.out / kNeighbours, 8);
  }

  int64_t tasks() const { return w_.batch * w_.depth.size * down_ * across_ * abreast_; }

  void Run(Range tasks) const {
    const Loops& loops = dispatch_.widest();
    const int64_t most_columns = CeilDiv(w_.width.out, across_) + w_.width.window;
    const ScratchBuffer lines(loops,
                              kNeighbours * most_columns * (w_.channels / abreast_ + loops.lanes));
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      int64_t rest = task;
      const auto share = [&](int64_t parts, int64_t total, int64_t unit) {
        const int64_t part = rest % parts, units = total / unit;
        rest /= parts;
        return Range{part * units / parts * unit,
                     part + 1 == parts ? total : (part + 1) * units / parts * unit};
      };
      const Range channels = share(abreast_, w_.channels, loops.lanes);
      const Range columns = share(across_, w_.width.out, 1);
      const Range rows = share(down_, w_.height.out, kNeighbours);
      RunTile(rest, rows, columns, channels, lines);
    }
  }

 private:
  void RunTile(int64_t plane, Range rows, Range columns, Range channels, Scratch lines) const {
    const Axis &height = w_.height, &width = w_.width;
    const Range read{std::max<int64_t>(columns.begin - width.low, 0),
                     std::min(columns.end - 1 - width.low + width.window, width.stop)};
    const int64_t pixel = channels.size(), line = read.size() * pixel;
    const int64_t source_row = width.size * w_.channels, target_row = width.out * w_.channels;
    const auto& loops = dispatch_.widest().shared_sweep;

    std::vector<Taps> along(CeilDiv(columns.size(), kNeighbours));
    for (size_t group = 0; group < along.size(); ++group) {
      const int64_t column = columns.begin + GroupStart(group, kNeighbours, columns.size());
      ListTaps(width, column, read.begin, pixel, along[group]);
    }
    Taps down;
    for (int64_t group = 0; group * kNeighbours < rows.size(); ++group) {
      const int64_t row = rows.begin + GroupStart(group, kNeighbours, rows.size());
      ListTaps(height, row, -plane * height.size, source_row, down);
      SharedSweep first{{AllOf(down), read.begin * w_.channels + channels.begin, 0, pixel,
                         read.size(), w_.channels, pixel},
                        line,
                        int32_t{1} << height.shift};
      first.to_scratch = lines, first.from_ahead = kNeighbours * source_row;
      loops[kSourceToScratch](dispatch_.operands(), first);
      for (size_t at = 0; at < along.size(); ++at) {
        const int64_t column = columns.begin + GroupStart(at, kNeighbours, columns.size());
        const int64_t to = (plane * height.out + row) * target_row + column * w_.channels;
        SharedSweep second{
            {AllOf(along[at]), 0, to + channels.begin, pixel, kNeighbours, line, target_row},
            w_.channels,
            int32_t{1} << width.shift};
        second.from_scratch = lines, second.to_ahead = kNeighbours * target_row;
        loops[kScratchToTarget](dispatch_.operands(), second);
      }
    }
  }

  Dispatch dispatch_;
  Windows w_;
  int64_t down_, across_, abreast_;  // how many tiles
};

}  // namespace

std::optional<Job> NeighboursJob(const Dispatch& dispatch, const Windows& w) {
  const Loops& loops = dispatch.widest();
  const int64_t sides = w.height.window + w.width.window;
  if (!loops.shared_sweep[kSourceToScratch] || w.channels < loops.lanes || !w.footprint.empty() ||
      !w.depth.is_identity() || !SharesTaps(w.height) || !SharesTaps(w.width) ||
      sides < kShortestSides || sides > kLongestSides) {
    return std::nullopt;
  }
  const Squares squares(dispatch, w);
  return Job{squares.tasks(), [squares](Range tasks) { squares.Run(tasks); }};
}

}  // namespace jaxpool
