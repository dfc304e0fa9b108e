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
  static constexpr int64_t kRadix = 4;

  // The layout of a patch's rows in an array or in scratch: the offset of the first, and the
  // distances between rows and between lines.
  struct Rows {
    int64_t first, row_step, line_step;
  };

  Rows InArray(int64_t size, int64_t row) const {
    return {(t_.lines.begin * size + row) * p_.inner + t_.inner.begin, p_.inner, size * p_.inner};
  }

  void Reserve(int64_t elements) {
    if (elements > reserved_) scratch_ = ScratchBuffer(loops_, reserved_ = elements);
  }

  // Calls `run` with sweeps that cover `count` rows of all the lines.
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
  void Load(Rows from, Rows to, int64_t count, double divisor = 1) const {
    Cover(copy_, from, to, count, divisor, [&](const Sweep& s) { p_.Load(s, scratch_); });
  }
  void Store(const Taps& taps, Rows from, Range targets, double divisor = 1) const {
    Cover(taps, from, InArray(p_.targets(), targets.begin), targets.size(), divisor,
          [&](const Sweep& s) { p_.Store(s, scratch_); });
  }
  void Blank(Rows rows, int64_t count) const {
    Cover({}, rows, rows, count, 1, [&](const Sweep& s) { p_.Within(s, scratch_); });
  }

  // Cuts `windows` into ranges that `same` finds alike, and calls `visit(range, divisor)` on each.
  // The windows that touch no border are all alike, so they are not compared one by one.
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
  template <class Visit>
  void ForEachDivisor(Range windows, Visit visit) const {
    const auto& all = p_.windows;
    ForEachKind(
        windows, [&](int64_t a, int64_t b) { return all.Divisor(a) == all.Divisor(b); }, visit);
  }

  // The windows that reach the patch's elements.
  Range Covering() const {
    return {std::max<int64_t>(FloorDiv(t_.targets.begin + a_.low - a_.extent(), a_.stride) + 1, 0),
            std::min(FloorDiv(t_.targets.end - 1 + a_.low, a_.stride) + 1, a_.out)};
  }
  // Stores the gradient. Elements that were cropped have none.
  void StoreElements(const Taps& taps, int64_t line_step) const {
    const int64_t stop = std::clamp(a_.stop, t_.targets.begin, t_.targets.end);
    Store(taps, {0, width_, line_step}, {t_.targets.begin, stop});
    Store({}, {0, width_, line_step}, {stop, t_.targets.end});
  }

  const AxisPass& p_;
  const Axis& a_;
  const Loops& loops_;
  const Taps copy_;

  AxisPass::Patch t_{};
  int64_t width_ = 0;
  ScratchBuffer scratch_;

 private:
  int64_t reserved_ = 0;
};

}  // namespace jaxpool
