// A pass pools one axis of an array that is viewed as [outer, axis, inner]. This file describes a
// pass, and cuts it into patches that fit the cache. In this folder, a line is everything at one
// index of `outer`, and a row is the `inner` elements of a line at one position of the axis.
#pragma once

#include "../../common/dispatch.h"
#include "../../common/jobs.h"
#include "../../common/scratch.h"
#include "../taps.h"

namespace jaxpool {

// axis_fold.cc cuts a window into spans of neighbouring rows, and reads each span as one wide tap.
// It aims for spans of at most this many vectors.
constexpr int64_t kLongestSpan = 16;

// Whether each window is best folded by itself, with vectors that run across its rows, as
// axis_fold.cc does. `inner` is the length of a row.
inline bool FoldsAcross(const Loops& loops, const Axis& a, int64_t inner) {
  const bool overlaps_little = a.out == 1 || (a.stride > 1 && a.window <= 8 * a.stride);
  // Even if a row fills a vector or two, a long window gains, since its rows together fill the four
  // vectors that the loops take at once. A very long one gains with still wider rows, since it then
  // needs a tap only for each span, and not for each row.
  const int64_t widest = (a.window >= 512 ? kLongestSpan : 2) * loops.lanes;
  const bool is_long = a.window * inner >= 64 * loops.lanes && inner <= widest;
  const bool is_narrow = inner < loops.lanes && a.window * inner >= 2 * loops.lanes;
  return (is_narrow || is_long) && a.dilation == 1 && overlaps_little && loops.lanes > 1;
}

// Whether the windows cover so much padding that copying it into scratch would cost far more than
// the elements do.
inline bool IsMostlyPadding(const Axis& a) {
  return a.extent() + (a.out - 1) * a.stride > 8 * a.size;
}

class AxisPass {
 public:
  // Ranges along `outer`, along the axis in the pass's output, and along `inner`.
  struct Patch {
    Range lines, targets, inner;
  };

  AxisPass(const Dispatch& dispatch, const Axis& axis, bool counted, int64_t outer, int64_t inner)
      : dispatch(&dispatch), a(axis), windows(axis, false, counted), outer(outer), inner(inner) {
    const Loops& loops = dispatch.widest();
    if (IsMostlyPadding(a) && !folds_across()) {
      // Such windows may each read the whole axis, so one patch makes all of a line's results. A
      // line's scratch holds the axis, up to its length in padding on each side, and the results
      // (see `PoolShortened` in axis_slide.cc).
      const int64_t room = kPatchBytes / loops.lane_bytes / (3 * a.size + a.out);
      patch_inner_ = RoundUp(std::max<int64_t>(room, 1), loops.lanes);
      patch_targets_ = targets();
      patch_lines_ = std::max<int64_t>(room / inner, 1);
      return;
    }
    // A patch reads `step` new rows for each result, and `shared` more that the next patch also
    // reads. It is allowed eight times as many new rows as shared ones, so that little is read
    // twice.
    const int64_t step = backward() ? 1 : a.stride, shared = folds_across() ? 0 : a.extent();
    const int64_t rows = std::min(8 * shared, targets() * step) + a.extent();
    const int64_t room = (folds_across() ? 8 : 1) * kPatchBytes / loops.lane_bytes;
    // Vectors that lie along a window run from one row into the next, so they need whole rows.
    const int64_t widest = folds_across() ? inner : std::max(room / rows, loops.lanes);
    patch_inner_ = RoundUp(CeilDiv(inner, CeilDiv(inner, widest)), loops.lanes);
    const int64_t width = std::min(patch_inner_, inner);
    const int64_t longest = CeilDiv(std::max(room / width, 8 * shared), step);
    patch_targets_ = CeilDiv(targets(), CeilDiv(targets(), longest));
    patch_lines_ = std::max<int64_t>(room / (width * (patch_targets_ * step + shared)), 1);
  }

  bool backward() const { return dispatch->operands().backward(); }
  bool folds_across() const { return !backward() && FoldsAcross(dispatch->widest(), a, inner); }
  int64_t sources() const { return backward() ? a.out : a.size; }
  int64_t targets() const { return backward() ? a.size : a.out; }
  int64_t results() const { return outer * targets() * inner; }

  int64_t tasks() const { return CeilDiv(outer, patch_lines_) * along() * abreast(); }
  Patch PatchOf(int64_t task) const {
    const auto cover = [](int64_t number, int64_t patch, int64_t total) {
      return Range{number * patch, std::min((number + 1) * patch, total)};
    };
    return {cover(task / abreast() / along(), patch_lines_, outer),
            cover(task / abreast() % along(), patch_targets_, targets()),
            cover(task % abreast(), patch_inner_, inner)};
  }

  // `Load` runs a sweep from the pass's input into `scratch`, `Store` from there to the pass's
  // output, and `Within` from `scratch` to itself.
  void Load(Sweep sweep, Scratch scratch) const {
    sweep.from_scratch = from, sweep.to_scratch = scratch;
    dispatch->Run(from.values ? kScratchToScratch : kSourceToScratch, sweep);
  }
  void Store(Sweep sweep, Scratch scratch) const {
    sweep.from_scratch = scratch, sweep.to_scratch = to;
    dispatch->Run(to.values ? kScratchToScratch : kScratchToTarget, sweep);
  }
  void Within(Sweep sweep, Scratch scratch) const {
    sweep.from_scratch = sweep.to_scratch = scratch;
    dispatch->Run(kScratchToScratch, sweep);
  }
  // A tap that reads at `offset`, and whose winner names the window's tap `number` along this axis.
  Tap TapAt(int64_t offset, int64_t number) const {
    return {offset, static_cast<int32_t>(number << a.shift), 0, 1, 1, true};
  }

  const Dispatch* dispatch;
  Axis a;
  // The taps and counts of the forward windows, even when this pass computes a gradient.
  AxisTaps windows;
  int64_t outer, inner;
  // Results are divided by this, as well as by any count of their window's taps.
  double divisor = 1;
  // The buffers that this pass reads and writes. The first pass has no `from` and reads the call's
  // source, and the last has no `to` and writes its target.
  Scratch from, to;

 private:
  static constexpr int64_t kPatchBytes = 32 << 10;

  int64_t along() const { return CeilDiv(targets(), patch_targets_); }
  int64_t abreast() const { return CeilDiv(inner, patch_inner_); }

  int64_t patch_lines_, patch_targets_, patch_inner_;
};

// The three kinds of pass, which are in axis_slide.cc, axis_fold.cc and axis_scatter.cc.
void SlideAlong(const AxisPass&, Range tasks);
void FoldAcross(const AxisPass&, Range tasks);
void ScatterToWinners(const AxisPass&, Range tasks);

inline void RunAxisPass(const AxisPass& pass, Range tasks) {
  if (pass.dispatch->operands().step == Step::kRoute) return ScatterToWinners(pass, tasks);
  pass.folds_across() ? FoldAcross(pass, tasks) : SlideAlong(pass, tasks);
}

}  // namespace jaxpool
