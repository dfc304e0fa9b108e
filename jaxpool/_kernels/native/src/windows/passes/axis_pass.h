// One axis of a window problem, as a pass over [outer, axis, inner], and its patches.
#pragma once

#include "../../common/dispatch.h"
#include "../../common/jobs.h"
#include "../../common/scratch.h"
#include "../taps.h"

namespace jaxpool {

constexpr int64_t kLongestSpan = 16;  // vectors that lie along a window and are read as one tap

// Whether each window is best folded by itself, with vectors that lie along it.
inline bool FoldsAcross(const Loops& loops, const Axis& a, int64_t inner) {
  const bool overlaps_little = a.out == 1 || (a.stride > 1 && a.window <= 8 * a.stride);
  // Long ones fill four vectors at once. Very long ones also save listing a tap for each row.
  const int64_t widest = (a.window >= 512 ? kLongestSpan : 2) * loops.lanes;
  const bool is_long = a.window * inner >= 64 * loops.lanes && inner <= widest;
  const bool is_narrow = inner < loops.lanes && a.window * inner >= 2 * loops.lanes;
  return (is_narrow || is_long) && a.dilation == 1 && overlaps_little && loops.lanes > 1;
}

// Whether to write the padding out would cost far more than the elements do.
inline bool IsMostlyPadding(const Axis& a) {
  return a.extent() + (a.out - 1) * a.stride > 8 * a.size;
}

class AxisPass {
 public:
  struct Patch {
    Range lines, targets, inner;
  };

  AxisPass(const Dispatch& dispatch, const Axis& axis, bool counted, int64_t outer, int64_t inner)
      : dispatch(&dispatch), a(axis), windows(axis, false, counted), outer(outer), inner(inner) {
    const Loops& loops = dispatch.widest();
    if (IsMostlyPadding(a) && !folds_across()) {
      // Every patch reads the whole axis, so it makes all the targets too.
      const int64_t room = kPatchBytes / loops.lane_bytes / (3 * a.size + a.out);
      patch_inner_ = RoundUp(std::max<int64_t>(room, 1), loops.lanes);
      patch_targets_ = targets();
      patch_lines_ = std::max<int64_t>(room / inner, 1);
      return;
    }
    // Rows for each target, and those that neighbouring patches share, which must stay a small part.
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

  // `sweep` reads the pass's source and writes `scratch`, or reads that and writes its target.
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
  Tap TapAt(int64_t offset, int64_t number) const {
    return {offset, static_cast<int32_t>(number << a.shift), 0, 1, 1, true};
  }

  const Dispatch* dispatch;
  Axis a;
  AxisTaps windows;  // forward, whatever the step
  int64_t outer, inner;
  double divisor = 1;  // besides the windows' counts
  Scratch from, to;    // if empty, the step's own source and target

 private:
  static constexpr int64_t kPatchBytes = 32 << 10;

  int64_t along() const { return CeilDiv(targets(), patch_targets_); }
  int64_t abreast() const { return CeilDiv(inner, patch_inner_); }

  int64_t patch_lines_, patch_targets_, patch_inner_;
};

void SlideAlong(const AxisPass&, Range tasks);
void FoldAcross(const AxisPass&, Range tasks);
void ScatterToWinners(const AxisPass&, Range tasks);

inline void RunAxisPass(const AxisPass& pass, Range tasks) {
  if (pass.dispatch->operands().step == Step::kRoute) return ScatterToWinners(pass, tasks);
  pass.folds_across() ? FoldAcross(pass, tasks) : SlideAlong(pass, tasks);
}

}  // namespace jaxpool
