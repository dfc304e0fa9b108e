// A pass whose windows overlap much: by levels that each fold four taps, and by van Herk's blocks.
#include "axis_patch.h"

namespace jaxpool {
namespace {

class Sliding : public AxisPatch {
 public:
  explicit Sliding(const AxisPass& pass)
      : AxisPatch(pass),
        window_(IsMostlyPadding(a_) ? std::min(a_.window, CeilDiv(a_.size, a_.dilation))
                                    : a_.window),
        extent_((window_ - 1) * a_.dilation + 1) {}

  // Writes the lines out with their padding, and folds the window that starts at every row. The
  // gradient of a sum is a sum too: of the cotangents, with zeros between them.
  void SlideAlong() {
    if (IsMostlyPadding(a_)) return p_.backward() ? SpreadShortened() : PoolShortened();
    const int64_t step = p_.backward() ? 1 : a_.stride;
    const int64_t rows = (t_.targets.size() - 1) * step + a_.extent(), line = rows * width_;
    const int64_t all = t_.lines.size() * line, region = RegionFor(rows);
    Reserve(regions() * region);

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

  // Each level has a region of scratch, with room for a slide to read whole rows.
  int64_t levels() const {
    int64_t count = 0;
    for (int64_t span = 1; Widens(span); span *= kRadix) ++count;
    return count;
  }
  int64_t regions() const { return levels() + 2; }
  int64_t RegionFor(int64_t rows) const {
    return t_.lines.size() * rows * width_ +
           (loops_.slide ? std::min(a_.dilation, rows) * width_ << 2 * levels() : 0);
  }

  // Of a window that is longer than the axis, only `window_` taps can be elements. So it equals a
  // shortened window that skips some of its first taps, and that one needs little padding.
  struct Shortened {
    int64_t skipped, start;
  };
  Shortened Shorten(int64_t window) const {
    const int64_t start = window * a_.stride - a_.low;
    const int64_t skipped =
        std::clamp<int64_t>(CeilDiv(-start, a_.dilation), 0, a_.window - window_);
    // Windows that lie wholly in the padding are all alike.
    return {skipped, std::clamp(start + skipped * a_.dilation, -extent_, a_.size)};
  }

  // Folds the shortened window at every row, and then lets each target pick its own.
  void PoolShortened() {
    const int64_t rows = a_.size + 2 * extent_, line = rows * width_, region = RegionFor(rows);
    const int64_t picked = regions() * region, picked_line = a_.out * width_;
    Reserve(picked + t_.lines.size() * picked_line);
    Blank({0, width_, line}, rows);
    Load(InArray(a_.size, 0), {extent_ * width_, width_, line}, a_.stop);
    const Taps& taps = FoldAtEveryRow(t_.lines.size() * line, region);
    const bool has_winners = p_.dispatch->operands().step == Step::kExtremeAndWinner;
    for (int64_t window = 0; window < a_.out; ++window) {
      const Shortened own = Shorten(window);
      const Rows to{picked + window * width_, width_, picked_line};
      FoldRow(taps, {(own.start + extent_) * width_, width_, line}, to);
      if (!has_winners) continue;
      loops_.lane_bytes == 8 ? CountSkippedTaps<int64_t>(to, own.skipped)
                             : CountSkippedTaps<int32_t>(to, own.skipped);
    }
    ForEachDivisor(t_.targets, [&](Range windows, double divisor) {
      Store(copy_, {picked + windows.begin * width_, width_, picked_line}, windows, divisor);
    });
  }

  // Makes the winners in a row of scratch count from the start of the whole window.
  template <class Code>
  void CountSkippedTaps(Rows row, int64_t skipped) const {
    for (int64_t line = 0; line < t_.lines.size(); ++line) {
      Code* const codes = scratch_.Plane<Code>(1) + row.first + line * row.line_step;
      for (int64_t lane = 0; lane < width_; ++lane) {
        if (codes[lane] >= 0) codes[lane] += skipped << a_.shift;
      }
    }
  }

  // The reverse: each row adds up the cotangents of the targets that picked it.
  void SpreadShortened() {
    const int64_t rows = a_.size + extent_ - 1, line = rows * width_, region = RegionFor(rows);
    const int64_t loaded = regions() * region, loaded_line = a_.out * width_;
    Reserve(loaded + t_.lines.size() * loaded_line);
    ForEachDivisor({0, a_.out}, [&](Range windows, double divisor) {
      const Rows to{loaded + windows.begin * width_, width_, loaded_line};
      Load(InArray(a_.out, windows.begin), to, windows.size(), divisor);
    });
    std::vector<Taps> pickers(rows);
    for (int64_t window = 0; window < a_.out; ++window) {
      const int64_t row = Shorten(window).start + extent_ - 1;
      if (row >= 0 && row < rows) pickers[row].push_back(p_.TapAt(window * width_, 0));
    }
    for (int64_t row = 0; row < rows; ++row) {
      FoldRow(pickers[row], {loaded, width_, loaded_line}, {row * width_, width_, line});
    }
    StoreElements(FoldAtEveryRow(t_.lines.size() * line, region), line);
  }

  void FoldRow(const Taps& taps, Rows from, Rows to) const {
    Cover(taps, from, to, 1, 1, [&](const Sweep& sweep) { p_.Within(sweep, scratch_); });
  }

  // Whether taps that each stand for `span` are still too many, and cannot slide: the fold has no
  // such loop, or they lie too close for a vector between them.
  bool Widens(int64_t span) const {
    const bool slides = loops_.slide && span * a_.dilation * width_ >= loops_.lanes;
    return !slides && window_ / span > kMostTaps;
  }

  // Returns a few taps that together make the window at any row. Results go to the next region.
  const Taps& FoldAtEveryRow(int64_t length, int64_t region) {
    int64_t span = 1, at = 0;
    const auto tap = [&](int64_t number) {
      return p_.TapAt(at + number * span * a_.dilation * width_, number * span);
    };
    taps_.clear();
    for (; Widens(span); span *= kRadix, at += region) {
      const int64_t count = window_ / span;
      for (int64_t rest = count / kRadix * kRadix; rest < count; ++rest) taps_.push_back(tap(rest));
      const Tap group[kRadix] = {tap(0), tap(1), tap(2), tap(3)};
      length -= group[kRadix - 1].offset - at;
      p_.Within({{group, group + kRadix}, 0, at + region, length}, scratch_);
    }
    const int64_t count = window_ / span, row = span * a_.dilation * width_;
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

  const int64_t window_, extent_;  // of the windows that slide, which may be shortened
  Taps taps_;                      // a member only to keep its memory
};

}  // namespace

void SlideAlong(const AxisPass& pass, Range tasks) {
  Sliding patch(pass);
  patch.ForEachPatch(tasks, [&] { patch.SlideAlong(); });
}

}  // namespace jaxpool
