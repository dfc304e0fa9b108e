// The gradient of a pass of a max or a min.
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

  // Each window adds its cotangent at its winner.
  void Scatter() {
    const Range windows = Covering();
    const int64_t line = t_.targets.size() * width_, all = t_.lines.size() * line;
    Reserve(all + t_.lines.size() * windows.size() * width_);
    Load(InArray(a_.out, windows.begin), {all, width_, windows.size() * width_}, windows.size());
    loops_.lane_bytes == 8 ? AddAtWinners<double, int64_t>(windows, all)
                           : AddAtWinners<float, int32_t>(windows, all);
    StoreElements(copy_, line);
  }

 private:
  // Adds each cotangent at its winner. As a window slides on, its winner never moves back, so the
  // windows that one element has won are consecutive. Their total is kept in a float64 until the
  // winner changes. Their codes agree about the other axes, and are handed on to the next pass.
  //
  // Zero cotangents are skipped. The previous pass leaves a zero with the code 0 wherever nothing
  // won, and that would seem to change the winner, and round the total to float32 each time.
  template <class Lane, class Code>
  void AddAtWinners(Range windows, int64_t all) const {
    Lane* const values = scratch_.Plane<Lane>(0);
    Code* const codes = scratch_.Plane<Code>(1);
    std::memset(values, 0, all * sizeof(Lane)), std::memset(codes, 0, all * sizeof(Code));
    const uint64_t rows = t_.targets.size(), window = a_.window;
    const int64_t width = width_, field = a_.field, shift = a_.shift, dilation = a_.dilation;
    const int64_t apart = std::min(dilation / std::gcd(dilation, a_.stride), windows.size());
    const int64_t step = apart * a_.stride, size = windows.size() * width;
    for (int64_t line = 0; line < t_.lines.size(); ++line) {
      const int64_t from = all + line * size;
      for (int64_t first = 0; first < apart; ++first) {
        for (int64_t lane = 0; lane < width; ++lane) {
          int64_t start = (windows.begin + first) * a_.stride - a_.low - t_.targets.begin;
          uint64_t latest = rows;
          double total = 0;
          const int64_t to = line * rows * width + lane;
          for (int64_t at = from + first * width + lane; at < from + size;
               at += apart * width, start += step) {
            if (values[at] == 0) continue;
            const uint64_t tap = (codes[at] & field) >> shift, row = start + tap * dilation;
            if (row != latest) {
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
