// The gradient of a max or a min along one axis.
//
// Each window adds its cotangent to the element that won it, which is one addition for each window.
// The general tap loop has each element ask all the windows that hold it, which costs a window's
// length for each element.
#include <cstring>
#include <numeric>

#include "axis_patch.h"

namespace jaxpool {
namespace {

class Scattering : public AxisPatch {
 public:
  using AxisPatch::AxisPatch;

  // Makes the gradient of the current patch, `t_`, whose rows have `width_` elements. These and the
  // other inherited members are in axis_patch.h. Scratch holds the gradient in its first `all`
  // elements, and after them the cotangents and codes of the `windows` that reach the patch.
  void Scatter() {
    const Range windows = Covering();
    const int64_t line = t_.targets.size() * width_, all = t_.lines.size() * line;
    Reserve(all + t_.lines.size() * windows.size() * width_);
    Load(InArray(a_.out, windows.begin), {all, width_, windows.size() * width_}, windows.size());
    loops_.lane_bytes == 8 ? AddAtWinners<double, int64_t>(windows, all)
                           : AddAtWinners<float, int32_t>(windows, all);
    // `copy_` is a single tap, so this copies the gradient out of scratch as it is.
    StoreElements(copy_, line);
  }

 private:
  // Adds each cotangent at its winner. Among windows whose taps lie on the same grid of positions,
  // a later window's winner never lies before an earlier one's. So the windows that one element has
  // won are consecutive among those, and their total is kept in a float64 until the winner changes.
  // Their codes also name the winner along the axes that later passes take. They all agree on that,
  // so they are ORed into the element's code, which the next pass reads.
  //
  // Zero cotangents are skipped. Wherever nothing won, the previous pass left a zero with the code
  // 0. That code would look like a change of winner, and each change rounds the total to `Lane`.
  template <class Lane, class Code>
  void AddAtWinners(Range windows, int64_t all) const {
    Lane* const values = scratch_.Plane<Lane>(0);
    Code* const codes = scratch_.Plane<Code>(1);
    std::memset(values, 0, all * sizeof(Lane)), std::memset(codes, 0, all * sizeof(Code));
    const uint64_t rows = t_.targets.size(), window = a_.window;
    const int64_t width = width_, field = a_.field, shift = a_.shift, dilation = a_.dilation;
    // With dilation, neighbouring windows may read different grids of positions. Windows that are
    // `apart` windows apart start a multiple of the dilation apart, and so share a grid. Each of
    // the `apart` such series is walked by itself. Without dilation there is only one.
    const int64_t apart = std::min(dilation / std::gcd(dilation, a_.stride), windows.size());
    const int64_t step = apart * a_.stride, size = windows.size() * width;
    for (int64_t line = 0; line < t_.lines.size(); ++line) {
      const int64_t from = all + line * size;
      for (int64_t first = 0; first < apart; ++first) {
        for (int64_t column = 0; column < width; ++column) {
          // `start` is the row of the patch at which the current window starts. `latest` is the row
          // that `total` belongs to, or `rows` while there is none.
          int64_t start = (windows.begin + first) * a_.stride - a_.low - t_.targets.begin;
          uint64_t latest = rows;
          double total = 0;
          const int64_t to = line * rows * width + column;
          for (int64_t at = from + first * width + column; at < from + size;
               at += apart * width, start += step) {
            if (values[at] == 0) continue;
            const uint64_t tap = (codes[at] & field) >> shift, row = start + tap * dilation;
            if (row != latest) {
              // This skips a code that names no tap, and a winner outside the patch. `row` is
              // unsigned, so a row before the patch is too large as well.
              if (tap >= window || row >= rows) continue;
              if (latest < rows) values[to + latest * width] += total;
              latest = row, total = 0;
            }
            total += values[at];
            codes[to + row * width] |= codes[at];
          }
          if (latest < rows) values[to + latest * width] += total;
        }
      }
    }
  }
};

}  // namespace

void ScatterToWinners(const AxisPass& pass, Range tasks) {
  Scattering patch(pass);
  patch.ForEachPatch(tasks, [&] { patch.Scatter(); });
}

}  // namespace jaxpool
