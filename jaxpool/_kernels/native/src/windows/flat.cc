// The flat driver's plan for 3x3 windows with a stride of 1. It serves arrays with few channels,
// such as the channels-first layout, in which each plane has one.
//
// A row of a small plane fills a vector badly, and has two borders. But where the result has the
// shape of the input, each tap lies a constant distance from its result all through the array. So
// the array is taken as one flat stretch, and a table of borders says which windows have taps that
// should be padding, and lie in another row or plane. The table repeats from plane to plane. A task
// may start anywhere in a plane, so the table is as long as one plane plus one task.
#include "flat.h"

#include "drivers.h"

namespace jaxpool {
namespace {

// The table of borders is as large as a plane, and one thread builds it before the others can
// start. So the flat driver takes only planes of up to this many elements.
constexpr int64_t kLargestFlatPlane = 1 << 18;
// A task has this many elements. It is kept small, since one NaN makes the whole task run again.
constexpr int64_t kFlatTask = 16 << 10;
// The most lanes that any vector has.
constexpr int64_t kWidestVector = 64;

bool KeepsItsSize(const Axis& a) {
  return a.window == kFlatSide && a.stride == 1 && a.low == 1 && a.out == a.size;
}

// Builds a table with one byte for each element of a plane, repeated until it is `length` long.
// `entry(y, x)` gives a pixel's byte. It must be the same for all pixels that touch the same
// borders.
template <class Entry>
LineBuffer PeriodicTable(const Windows& w, int64_t length, Entry entry) {
  const LineBuffer table(length);
  const int64_t row = w.width.size * w.channels, plane = w.height.size * row;
  for (int64_t y = 0; y < w.height.size; ++y) {
    char* const own = table.data() + y * row;
    // The rows between the top and the bottom one are all alike, so those after row 1 are copies.
    if (y >= 2 && y + 1 < w.height.size) {
      std::memcpy(own, own - row, row);
      continue;
    }
    std::memset(own, entry(y, w.width.size / 2), row);
    std::memset(own, entry(y, 0), w.channels);
    std::memset(own + row - w.channels, entry(y, w.width.size - 1), w.channels);
  }
  for (int64_t done = plane; done < length; done *= 2) {
    std::memcpy(table.data() + done, table.data(), std::min(done, length - done));
  }
  return table;
}

class FlatPlan {
 public:
  FlatPlan(const Operands& operands, const Windows& w)
      : operands_(operands),
        loops_(kWidths[0].flat_loops(operands)),
        bytes_(ElementBytes(operands.type)),
        pixel_(w.channels),
        row_(w.width.size * pixel_),
        plane_(w.height.size * row_),
        total_(w.batch * w.depth.size * plane_),
        pieces_(total_, kFlatTask, kWidestVector),
        row_code_(static_cast<int32_t>(int64_t{1} << w.height.shift)),
        divisor_(SharedDivisor(operands, w)),
        has_counts_(DividesByCount(operands, w)) {
    // The gradient needs no tables (see `RouteFlat` in loops/flat.cc).
    if (operands.step == Step::kRoute) return;
    const int64_t length = std::min(plane_ + pieces_.largest(), total_);
    borders_ = PeriodicTable(w, length, [&](int64_t y, int64_t x) {
      return (x == 0) * kLeftBorder | (x + 1 == w.width.size) * kRightBorder |
             (y == 0) * kTopBorder | (y + 1 == w.height.size) * kBottomBorder;
    });
    if (!has_counts_) return;
    const AxisTaps height = CountsAlong(w.height, operands, w),
                   width = CountsAlong(w.width, operands, w);
    counts_ = PeriodicTable(w, length, [&](int64_t y, int64_t x) {
      return static_cast<int>(height.Divisor(y) * width.Divisor(x));
    });
  }

  int64_t tasks() const { return pieces_.count(); }

  void Run(Range own) const {
    FlatStretch stretch{};
    // A window's corners lie one row and one pixel from its middle. At the ends of the array that
    // is outside it, and `Readable` then supplies a padded copy.
    const int64_t margin = row_ + pixel_;
    const Range read{own.begin - margin, own.end + margin};
    const Readable source(operands_.source, total_, bytes_, read);
    std::optional<Readable> winners;
    stretch.source = source.data() + margin * bytes_;
    if (operands_.step == Step::kRoute) {
      stretch.winners = winners.emplace(operands_.winner, total_, 1, read).data() + margin;
    } else {
      const int64_t phase = own.begin % plane_;
      stretch.borders = reinterpret_cast<const uint8_t*>(borders_.data()) + phase;
      if (has_counts_) stretch.counts = reinterpret_cast<const uint8_t*>(counts_.data()) + phase;
    }
    stretch.divisor = divisor_;
    stretch.to = own.begin, stretch.length = own.size();
    stretch.pixel = pixel_, stretch.row = row_, stretch.row_code = row_code_;
    if (!loops_.quick(operands_, stretch)) loops_.careful(operands_, stretch);
  }

  Range piece(int64_t task) const { return pieces_[task]; }

 private:
  const Operands operands_;
  const FlatLoops& loops_;
  const int64_t bytes_, pixel_, row_, plane_, total_;
  const Pieces pieces_;
  const int32_t row_code_;
  const double divisor_;
  const bool has_counts_;
  LineBuffer borders_, counts_;
};

}  // namespace

bool FlatTakes(const Operands& operands, const Windows& w) {
  if (operands.mask.data || operands.winner_bytes > 1) return false;
  const int64_t plane = w.height.size * w.width.size * w.channels;
  return ArePlain(operands, w) && w.depth.is_identity() && KeepsItsSize(w.height) &&
         KeepsItsSize(w.width) && w.width.shift == 0 && plane <= kLargestFlatPlane &&
         w.batch * w.depth.size * plane >= kWidestVector && kWidths[0].flat_loops(operands).quick;
}

Job FlatJob(const Operands& operands, const Windows& w) {
  const auto plan = std::make_shared<const FlatPlan>(operands, w);
  return {plan->tasks(), [plan](Range tasks) {
            for (int64_t task = tasks.begin; task < tasks.end; ++task) plan->Run(plan->piece(task));
          }};
}

}  // namespace jaxpool
