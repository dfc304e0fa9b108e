// The base of the three kinds of pass (fold, slide and scatter). It moves the rows of one patch
// between the arrays and scratch.
#pragma once

#include "axis_pass.h"

namespace jaxpool {

class AxisPatch {
 public:
  explicit AxisPatch(const AxisPass& pass)
      : p_(pass), a_(pass.a), loops_(pass.dispatch->widest()), copy_{pass.TapAt(0, 0)} {}

  // For each task, makes its patch the current one and calls `make`.
  template <class Make>
  void ForEachPatch(Range tasks, Make make) {
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      t_ = p_.PatchOf(task), width_ = t_.inner.size();
      make();
    }
  }

 protected:
  // Long windows are folded as trees, which join this many partial results at each step.
  static constexpr int64_t kRadix = 4;

  // The layout of a patch's rows in an array or in scratch: the offset of the first, and the
  // distances between rows and between lines.
  struct Rows {
    int64_t first, row_step, line_step;
  };

  // The patch's rows from `row` on, in an array whose pooled axis has the length `size`.
  Rows InArray(int64_t size, int64_t row) const {
    return {(t_.lines.begin * size + row) * p_.inner + t_.inner.begin, p_.inner, size * p_.inner};
  }

  // Makes `scratch_` at least this long. If it has to grow, its contents are lost.
  void Reserve(int64_t elements) {
    if (elements > reserved_) scratch_ = ScratchBuffer(loops_, reserved_ = elements);
  }

  // Calls `run` with sweeps that together fold `taps` at `count` rows of each of the patch's lines,
  // reading at `from` and writing at `to`. Rows that lie end to end in both become one stretch.
  template <class Run>
  void Cover(const Taps& taps, Rows from, Rows to, int64_t count, double divisor, Run run) const {
    Sweep sweep{AllOf(taps), from.first, to.first, width_};
    sweep.divisor = divisor;
    if (count == 1 || (from.row_step == width_ && to.row_step == width_)) {
      sweep.length *= count;
      sweep.count = t_.lines.size(), sweep.from_step = from.line_step, sweep.to_step = to.line_step;
      return run(sweep);
    }
    sweep.count = count, sweep.from_step = from.row_step, sweep.to_step = to.row_step;
    for (int64_t line = 0; line < t_.lines.size(); ++line) {
      run(sweep);
      sweep.from += from.line_step, sweep.to += to.line_step;
    }
  }
  // Copies `count` rows of each line from the pass's input into scratch.
  void Load(Rows from, Rows to, int64_t count, double divisor = 1) const {
    Cover(copy_, from, to, count, divisor, [&](const Sweep& s) { p_.Load(s, scratch_); });
  }
  // Folds `taps` of the scratch at `from` into the rows `targets` of the pass's output.
  void Store(const Taps& taps, Rows from, Range targets, double divisor = 1) const {
    Cover(taps, from, InArray(p_.targets(), targets.begin), targets.size(), divisor,
          [&](const Sweep& s) { p_.Store(s, scratch_); });
  }
  // Fills `count` rows of each line in scratch with the identity, which is the fold of no taps.
  void Blank(Rows rows, int64_t count) const {
    Cover({}, rows, rows, count, 1, [&](const Sweep& s) { p_.Within(s, scratch_); });
  }

  // Cuts `windows` into ranges of consecutive windows for which `same(first, other)` holds, and
  // calls `visit(range, divisor)` on each. The windows that touch no border are all alike, so they
  // are not compared one by one.
  template <class Same, class Visit>
  void ForEachKind(Range windows, Same same, Visit visit) const {
    const Range regular = p_.windows.regular();
    for (int64_t first = windows.begin, end; first < windows.end; first = end) {
      for (end = first; end < windows.end && same(first, end);) {
        end = end >= regular.begin && end < regular.end ? regular.end : end + 1;
      }
      end = std::min(end, windows.end);
      visit(Range{first, end}, p_.divisor * p_.windows.Divisor(first));
    }
  }
  // Calls `visit(range, divisor)` on each range of consecutive windows that share a divisor.
  template <class Visit>
  void ForEachDivisor(Range windows, Visit visit) const {
    const auto& all = p_.windows;
    ForEachKind(
        windows, [&](int64_t a, int64_t b) { return all.Divisor(a) == all.Divisor(b); }, visit);
  }

  // In a gradient, where the patch's targets are elements, the windows that reach any of them.
  Range Covering() const {
    return {std::max<int64_t>(FloorDiv(t_.targets.begin + a_.low - a_.extent(), a_.stride) + 1, 0),
            std::min(FloorDiv(t_.targets.end - 1 + a_.low, a_.stride) + 1, a_.out)};
  }
  // Writes the patch's gradient, which is the fold of `taps` at the start of scratch. Elements from
  // `a_.stop` on were cropped, so no window read them and they get zeros.
  void StoreElements(const Taps& taps, int64_t line_step) const {
    const int64_t stop = std::clamp(a_.stop, t_.targets.begin, t_.targets.end);
    Store(taps, {0, width_, line_step}, {t_.targets.begin, stop});
    Store({}, {0, width_, line_step}, {stop, t_.targets.end});
  }

  // The pass, and the axis that it pools.
  const AxisPass& p_;
  const Axis& a_;
  const Loops& loops_;
  // A single tap at offset 0, whose fold is a plain copy.
  const Taps copy_;

  // The current patch, and the number of elements in each of its rows.
  AxisPass::Patch t_{};
  int64_t width_ = 0;
  ScratchBuffer scratch_;

 private:
  int64_t reserved_ = 0;
};

}  // namespace jaxpool
