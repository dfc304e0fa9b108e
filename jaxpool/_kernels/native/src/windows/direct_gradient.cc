// The direct driver's plan for a gradient. Along each axis, the windows are either disjoint, or
// have a side of 3 and a stride of 2. The plan cuts each row of cells into spans; direct.h defines
// both.
//
// Each element gathers from the one to four windows that hold it, and is written once. To scatter
// from the windows instead, the gradient would have to be zeroed first and then read again.
#include <utility>

#include "direct_rows.h"

namespace jaxpool {
namespace {

bool IsDisjoint(const Axis& a) { return a.window == a.stride; }
bool Overlaps(const Axis& a) { return a.window == 3 && a.stride == 2; }

// The loop for these windows, or null.
CellLoop LoopFor(const Operands& operands, const Windows& w) {
  int overlapping = 0, elements = 1;
  for (const Axis* a : {&w.depth, &w.height, &w.width}) {
    if ((!IsDisjoint(*a) && !Overlaps(*a)) || a->stride > kMostDirectTaps) return nullptr;
    overlapping += Overlaps(*a);
    elements *= a->stride;
  }
  const DirectLoops& loops = Widest(&Width::direct_loops, operands, w.channels);
  if (overlapping > 0) {
    // A cell has 2 elements along each overlapping axis. The loops allow only 1 along any other.
    const bool has_loop = elements == 1 << overlapping && elements <= kMostCellWindows;
    return has_loop ? loops.overlapping[overlapping] : nullptr;
  }
  return elements <= kMostDirectTaps ? loops.disjoint[elements] : nullptr;
}

// The cells along one axis. Each starts where a window starts, or would if the windows went on, and
// is one stride long. Cells that hold only padding are left out, so cell n starts at window
// `first + n`. Each cell is reached by `windows` windows: its own, and the one before if they
// overlap.
struct CellAxis {
  CellAxis(const Axis& axis, const Operands& operands, const Windows& w)
      : axis(axis),
        counts(CountsAlong(axis, operands, w)),
        first(FloorDiv(axis.low, axis.stride)),
        cells(FloorDiv(axis.size - 1 + axis.low, axis.stride) + 1 - first),
        windows(Overlaps(axis) ? 2 : 1) {}

  // The position along the axis of a cell's `number`-th window, and of its `number`-th element.
  // Both are -1 where that lies outside the array.
  int64_t Window(int64_t cell, int number) const {
    const int64_t window = first + cell - (windows - 1) + number;
    return window >= 0 && window < axis.out ? window : -1;
  }
  int64_t Element(int64_t cell, int number) const {
    const int64_t element = (first + cell) * axis.stride - axis.low + number;
    return element >= 0 && element < axis.size ? element : -1;
  }
  // The cells away from the borders: all their windows and elements exist, and their means all have
  // the same divisor.
  Range inner() const {
    return {counts.regular().begin + windows - 1 - first, counts.regular().end - first};
  }

  Axis axis;
  AxisTaps counts;
  int64_t first, cells;
  int windows;
};

class GradientPlan {
 public:
  GradientPlan(const Operands& operands, const Windows& w)
      : operands_(operands),
        w_(w),
        loop_(LoopFor(operands, w)),
        bytes_(ElementBytes(operands.type)),
        depth_(w.depth, operands, w),
        height_(w.height, operands, w),
        width_(w.width, operands, w),
        tasks_(w.batch * depth_.cells * height_.cells, width_.cells, w.channels,
               (w.depth.stride * w.height.stride * w.width.stride + 1) * bytes_),
        lookahead_(w.width.size * w.channels, w.height.stride, bytes_),
        padded_pixels_(MostPaddedPixels(w, w.width.stride * w.channels)),
        zeros_(IdentityRow(operands, PaddedSpanLength(w))) {
    steps_.from_pixel = w.channels;
    steps_.to_pixel = w.width.stride * w.channels;
    for (int window = 0; window < depth_.windows * height_.windows * width_.windows; ++window) {
      for (int element = 0; element < w.depth.stride * w.height.stride * w.width.stride;
           ++element) {
        steps_.codes[window][element] = CodeOf(window, element);
      }
    }
  }

  int64_t tasks() const { return tasks_.count(); }

  void Run(Range tasks) const {
    // The gradients of a cell's elements that lie outside the array are written here.
    const LineBuffer discarded(PaddedSpanLength(w_) * bytes_);
    CellSpan spans[kSpansAtOnce];
    int count = 0;
    const Range inner = width_.inner();
    tasks_.ForPieces(tasks, [&](int64_t number, Range cells, Range channels) {
      const Row row = FindRow(number);
      for (int64_t cell = cells.begin; cell < cells.end;) {
        const bool is_inner = cell >= inner.begin && cell < inner.end;
        int64_t pixels = is_inner ? std::min(inner.end, cells.end) - cell : 1;
        if (row.has_padding) pixels = std::min(pixels, padded_pixels_);
        CellSpan& span = spans[count];
        // The column of the cell's last element, from which the prefetch distances are measured.
        const int64_t start = (width_.first + cell + 1) * w_.width.stride - w_.width.low - 1;
        static_cast<Stretches&>(span) =
            lookahead_.For(pixels, channels.size(), start * w_.channels + channels.begin);
        SetWindows(span, row, cell, channels.begin);
        SetElements(span, row, cell, channels.begin, discarded.data());
        cell += pixels;
        if (++count == kSpansAtOnce) loop_(operands_, steps_, spans, std::exchange(count, 0));
      }
    });
    loop_(operands_, steps_, spans, count);
  }

 private:
  // The rows of windows that a row of cells reads, and the rows of elements that it writes. Each is
  // given by the index of its first pixel, or by -1 if it lies outside the array.
  struct Row {
    int window_rows = 0, element_rows = 0;
    int64_t windows[kMostCellWindows], elements[kMostDirectTaps];
    double divisors[kMostCellWindows];
    bool has_padding = false;
  };

  // The winner that `window` holds if it chose `element`. `window` is numbered among the windows
  // that reach a cell, and `element` among the cell's elements, both in row-major order.
  int32_t CodeOf(int64_t window, int64_t element) const {
    int64_t code = 0;
    for (const CellAxis* a : {&width_, &height_, &depth_}) {
      const int64_t strides_back = a->windows - 1 - TakeDigit(window, a->windows);
      code += (strides_back * a->axis.stride + TakeDigit(element, a->axis.stride)) << a->axis.shift;
    }
    return static_cast<int32_t>(code);
  }

  Row FindRow(int64_t number) const {
    const int64_t down = TakeDigit(number, height_.cells), deep = TakeDigit(number, depth_.cells);
    const int64_t example = number;
    Row row;
    for (int plane = 0; plane < depth_.windows; ++plane) {
      for (int line = 0; line < height_.windows; ++line, ++row.window_rows) {
        const int64_t z = depth_.Window(deep, plane), y = height_.Window(down, line);
        const bool exists = z >= 0 && y >= 0;
        row.windows[row.window_rows] =
            exists ? ((example * w_.depth.out + z) * w_.height.out + y) * w_.width.out : -1;
        row.divisors[row.window_rows] =
            SharedDivisor(operands_, w_) * depth_.counts.Divisor(z) * height_.counts.Divisor(y);
        row.has_padding |= !exists;
      }
    }
    for (int plane = 0; plane < w_.depth.stride; ++plane) {
      for (int line = 0; line < w_.height.stride; ++line) {
        const int64_t z = depth_.Element(deep, plane), y = height_.Element(down, line);
        const bool exists = z >= 0 && y >= 0;
        row.elements[row.element_rows++] =
            exists ? ((example * w_.depth.size + z) * w_.height.size + y) * w_.width.size : -1;
        row.has_padding |= !exists;
      }
    }
    return row;
  }

  // Points the span at the cotangents of the windows that reach `cell`, and at their winners or
  // weights. A window that does not exist reads zeros for both. Its cotangent is then 0, so it does
  // not matter which element its winner names.
  void SetWindows(CellSpan& span, const Row& row, int64_t cell, int64_t channel) const {
    const char* const cotangents = static_cast<const char*>(operands_.source);
    const uint8_t* const winners = static_cast<const uint8_t*>(operands_.winner);
    for (int line = 0, window = 0; line < row.window_rows; ++line) {
      for (int column = 0; column < width_.windows; ++column, ++window) {
        const int64_t x = width_.Window(cell, column);
        const bool exists = row.windows[line] >= 0 && x >= 0;
        const int64_t at = (row.windows[line] + x) * w_.channels + channel;
        span.cotangents[window] = exists ? cotangents + at * bytes_ : zeros_.data();
        if (winners) {
          span.winners[window] = exists ? winners + at : reinterpret_cast<uint8_t*>(zeros_.data());
        } else {
          span.weights[window] = exists ? 1 / (row.divisors[line] * width_.counts.Divisor(x)) : 0;
        }
      }
    }
  }

  void SetElements(CellSpan& span, const Row& row, int64_t cell, int64_t channel,
                   char* discarded) const {
    char* const target = static_cast<char*>(operands_.target);
    for (int line = 0, element = 0; line < row.element_rows; ++line) {
      for (int column = 0; column < w_.width.stride; ++column, ++element) {
        const int64_t x = width_.Element(cell, column);
        const int64_t at = (row.elements[line] + x) * w_.channels + channel;
        span.elements[element] =
            row.elements[line] >= 0 && x >= 0 ? target + at * bytes_ : discarded;
      }
    }
  }

  const Operands operands_;
  const Windows w_;
  const CellLoop loop_;
  const int64_t bytes_;
  const CellAxis depth_, height_, width_;
  const DirectTasks tasks_;
  const Lookahead lookahead_;
  const int64_t padded_pixels_;
  const LineBuffer zeros_;
  CellSteps steps_;
};

}  // namespace

bool DirectGradientTakes(const Operands& operands, const Windows& w) {
  return operands.backward() && ArePlain(operands, w) && operands.winner_bytes <= 1 &&
         LoopFor(operands, w);
}

Job DirectGradientJob(const Operands& operands, const Windows& w) {
  const auto plan = std::make_shared<const GradientPlan>(operands, w);
  return {plan->tasks(), [plan](Range tasks) { plan->Run(tasks); }};
}

}  // namespace jaxpool
