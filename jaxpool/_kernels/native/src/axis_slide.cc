// A pass whose windows overlap much: by levels that each fold four taps, and by van Herk's blocks.
#include "axis_tile.h"

namespace jaxpool {
namespace {

class Sliding : public AxisTile {
 public:
  using AxisTile::AxisTile;

  // Writes the lines out with their padding, and folds the window that starts at every row. The
  // gradient of a sum is a sum too: of the cotangents, with zeros between them.
  void SlideAlong() {
    const int64_t step = p_.backward() ? 1 : a_.stride;
    const int64_t rows = (t_.targets.size() - 1) * step + a_.extent(), line = rows * width_;
    // Each level has a region, with room for a slide to read whole rows.
    const int64_t all = t_.lines.size() * line;
    int64_t levels = 0;
    for (int64_t span = 1; Widens(span); span *= kRadix) ++levels;
    const int64_t region =
        all + (loops_.slide ? std::min(a_.dilation, rows) * width_ << 2 * levels : 0);
    Reserve((levels + 2) * region);

    if (p_.backward()) {
      Blank({0, width_, line}, rows);
      const int64_t origin = t_.targets.begin + a_.low - a_.extent() + 1;
      ForEachDivisor(Covering(), [&](Range windows, double divisor) {
        const Rows to{(windows.begin * a_.stride - origin) * width_, a_.stride * width_, line};
        Load(InArray(a_.out, windows.begin), to, windows.size(), divisor);
      });
      return StoreElements(FoldAtEveryRow(all, region), line);
    }
    const int64_t origin = t_.targets.begin * a_.stride - a_.low;
    const int64_t begin = std::clamp<int64_t>(-origin, 0, rows);
    const int64_t end = std::clamp(a_.stop - origin, begin, rows);
    Blank({0, width_, line}, begin);
    Load(InArray(a_.size, origin + begin), {begin * width_, width_, line}, end - begin);
    Blank({end * width_, width_, line}, rows - end);
    const Taps& taps = FoldAtEveryRow(all, region);
    ForEachDivisor(t_.targets, [&](Range windows, double divisor) {
      const int64_t first = (windows.begin - t_.targets.begin) * step * width_;
      Store(taps, {first, step * width_, line}, windows, divisor);
    });
  }

 private:
  static constexpr int64_t kMostTaps = 7;  // that are quicker read as they are

  // Whether taps that each stand for `span` are still too many, and cannot slide: the fold has no
  // such loop, or they lie too close for a vector between them.
  bool Widens(int64_t span) const {
    const bool slides = loops_.slide && span * a_.dilation * width_ >= loops_.lanes;
    return !slides && a_.window / span > kMostTaps;
  }

  // Returns a few taps that together make the window at any row. Results go to the next region.
  const Taps& FoldAtEveryRow(int64_t length, int64_t region) {
    int64_t span = 1, at = 0;
    const auto tap = [&](int64_t number) {
      return p_.TapAt(at + number * span * a_.dilation * width_, number * span);
    };
    taps_.clear();
    for (; Widens(span); span *= kRadix, at += region) {
      const int64_t count = a_.window / span;
      for (int64_t rest = count / kRadix * kRadix; rest < count; ++rest) taps_.push_back(tap(rest));
      const Tap group[kRadix] = {tap(0), tap(1), tap(2), tap(3)};
      length -= group[kRadix - 1].offset - at;
      p_.Within({{group, group + kRadix}, 0, at + region, length}, scratch_);
    }
    const int64_t count = a_.window / span, row = span * a_.dilation * width_;
    if (count <= kMostTaps) {
      for (int64_t number = 0; number < count; ++number) taps_.push_back(tap(number));
      return taps_;
    }
    const int64_t rows = CeilDiv(length, row);
    p_.Within({{}, 0, at + length, rows * row - length}, scratch_);
    const Slide slide{scratch_, at, at + region, rows - count + 1, row, count, tap(1).code};
    loops_.slide(p_.dispatch->operands(), slide);
    taps_.push_back(p_.TapAt(at + region, 0));
    return taps_;
  }

  Taps taps_;  // a member only to keep its memory
};

}  // namespace

void SlideAlong(const AxisPass& pass, Range tasks) {
  Sliding tile(pass);
  tile.ForEachTile(tasks, [&] { tile.SlideAlong(); });
}

}  // namespace jaxpool
