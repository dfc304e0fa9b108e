// A pass for windows that overlap much, where folding each by itself would repeat most of the work.
//
// A max, a min or a variance uses the blocks of van Herk, and Gil and Werman
// (common/loops/slide.h). A sum is built in levels. Each result of a level adds four results of the
// level below, so it covers 4, 16, 64... taps, and a window is the sum of a few such results. A
// difference of prefix sums would be cheaper, but loses digits and spreads a NaN to all later
// windows. Van Herk's loop needs taps that lie at least a vector apart, so with narrower rows a few
// levels are built before it runs.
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

  // Makes the current patch, `t_` (axis_patch.h has the inherited members). It copies the patch's
  // lines into scratch with their padding, folds the window that starts at every row, and stores
  // those that start at a stride. The gradient of a sum takes the same path: it is a sliding sum of
  // the cotangents, placed a stride apart with zeros between them.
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
  // If a window is at most this many results of one level, they are folded directly, which is
  // quicker than building another level.
  static constexpr int64_t kMostTaps = 7;

  // The number of levels that are built above the loaded rows.
  int64_t levels() const {
    int64_t count = 0;
    for (int64_t span = 1; Widens(span); span *= kRadix) ++count;
    return count;
  }
  // Scratch has one region for each level, one for the loaded rows, and one for van Herk's results.
  int64_t regions() const { return levels() + 2; }
  // The elements in a region, if each line has `rows` rows. Van Herk's loop reads
  // `4^levels * dilation` rows as one wide row, so there is extra room to complete the last wide
  // row.
  int64_t RegionFor(int64_t rows) const {
    return t_.lines.size() * rows * width_ +
           (loops_.slide ? std::min(a_.dilation, rows) * width_ << 2 * levels() : 0);
  }

  // Windows that are mostly padding may be far longer than the axis. At most `window_` of a
  // window's taps can then be elements. So it has the same result as a shortened window of
  // `window_` taps, which needs far less padding in scratch. That window leaves out the first
  // `skipped` taps of the full one, which are all padding, and begins at the position `start`.
  struct Shortened {
    int64_t skipped, start;
  };
  Shortened Shorten(int64_t window) const {
    const int64_t start = window * a_.stride - a_.low;
    const int64_t skipped =
        std::clamp<int64_t>(CeilDiv(-start, a_.dilation), 0, a_.window - window_);
    // All windows that lie wholly in the padding give the same result, so their start is clamped.
    return {skipped, std::clamp(start + skipped * a_.dilation, -extent_, a_.size)};
  }

  // Pools windows that are mostly padding. It folds a shortened window (see `Shortened`) at every
  // row of the padded axis. Each real window then copies the result at its own `start` into the
  // part of scratch at `picked`, from where they are stored.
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

  // The winners in `row` count from the start of a shortened window. This adds the `skipped` taps,
  // so that they count from the start of the full window. A negative code, for no winner, is kept.
  template <class Code>
  void CountSkippedTaps(Rows row, int64_t skipped) const {
    for (int64_t line = 0; line < t_.lines.size(); ++line) {
      Code* const codes = scratch_.Plane<Code>(1) + row.first + line * row.line_step;
      for (int64_t column = 0; column < width_; ++column) {
        if (codes[column] >= 0) codes[column] += skipped << a_.shift;
      }
    }
  }

  // The gradient of `PoolShortened`. Each row first adds up the cotangents of the windows that were
  // shortened to start there, and a sliding sum then spreads them over the elements.
  void SpreadShortened() {
    const int64_t rows = a_.size + extent_ - 1, line = rows * width_, region = RegionFor(rows);
    const int64_t loaded = regions() * region, loaded_line = a_.out * width_;
    Reserve(loaded + t_.lines.size() * loaded_line);
    ForEachDivisor({0, a_.out}, [&](Range windows, double divisor) {
      const Rows to{loaded + windows.begin * width_, width_, loaded_line};
      Load(InArray(a_.out, windows.begin), to, windows.size(), divisor);
    });
    // For each row, the windows that start there once shortened. The first start that still reaches
    // an element is `1 - extent_`, so that is row 0.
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

  // Whether another level is needed above the one whose results each cover `span` taps. It is
  // needed if a window is still more than kMostTaps of those results, and van Herk's loop cannot
  // take over. That loop does not exist for a plain sum, and needs the results to lie at least a
  // vector apart.
  bool Widens(int64_t span) const {
    const bool slides = loops_.slide && span * a_.dilation * width_ >= loops_.lanes;
    return !slides && window_ / span > kMostTaps;
  }

  // Builds the levels from the `length` elements at the start of scratch, each `region` elements
  // after the last. It returns a few taps into the levels. Folding those taps at any row gives the
  // result of the window that starts at that row.
  const Taps& FoldAtEveryRow(int64_t length, int64_t region) {
    int64_t span = 1, at = 0;
    // The tap for a window's `number`-th group of `span` taps, in the level that starts at `at`.
    const auto tap = [&](int64_t number) {
      return p_.TapAt(at + number * span * a_.dilation * width_, number * span);
    };
    taps_.clear();
    for (; Widens(span); span *= kRadix, at += region) {
      const int64_t count = window_ / span;
      // The window's last groups, which do not make up a set of four, are read from this level.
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
    // Van Herk's loop takes the level as wide rows of `row` elements, so that a window is `count`
    // consecutive ones. The last wide row is first filled up with the identity.
    const int64_t rows = CeilDiv(length, row);
    p_.Within({{}, 0, at + length, rows * row - length}, scratch_);
    const Slide slide{scratch_, at, at + region, rows - count + 1, row, count, tap(1).code};
    loops_.slide(p_.dispatch->operands(), slide);
    taps_.push_back(p_.TapAt(at + region, 0));
    return taps_;
  }

  // The number of taps and the extent of the windows that are folded. They are those of the axis,
  // except that windows which are mostly padding are cut to the axis's length (see `Shortened`).
  const int64_t window_, extent_;
  // This list is a member only so that its memory is reused from call to call.
  Taps taps_;
};

}  // namespace

void SlideAlong(const AxisPass& pass, Range tasks) {
  Sliding patch(pass);
  patch.ForEachPatch(tasks, [&] { patch.SlideAlong(); });
}

}  // namespace jaxpool
