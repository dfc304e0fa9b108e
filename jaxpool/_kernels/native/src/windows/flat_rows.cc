// Windows over few channels, as in the channels-first layout, with vectors that lie along the rows.
//
// The height is folded first, into rows of scratch that include their padding, so that the width
// needs no code for borders. With a stride of s, each row is then split into s arrays, its phases:
// phase p holds columns p, p + s, p + 2s... The elements that neighbouring windows read for any one
// tap are then consecutive, so one vector can load them.
//
// The general tap loop runs its vectors across the channels, and would leave most lanes empty.
#include <optional>

#include "methods.h"
#include "runs.h"
#include "../common/scratch.h"

namespace jaxpool {
namespace {

// A patch's rows take this much scratch, so that they and their phases fit the first-level cache.
constexpr int64_t kScratchBytes = 12 << 10;
constexpr int64_t kLongestStride = 16;

class FlatRows {
 public:
  FlatRows(const Dispatch& dispatch, const Windows& w)
      : dispatch_(dispatch),
        backward_(dispatch.operands().backward()),
        a_(w.width),
        channels_(w.channels),
        planes_(w.batch * w.depth.size),
        height_(w.height, backward_, DividesByCount(dispatch.operands(), w)),
        width_(w.width, backward_, false) {
    if (dispatch.operands().mode == Mode::kMean) divisor_ = w.divisor ? w.divisor : a_.window;
    const Loops& loops = dispatch.widest();
    // `room` is the pixels that fit in scratch. A patch is as wide as that allows, but may always
    // span eight windows' extents, so that the columns it shares with its neighbour are a small
    // part. What room is left goes to more rows, and then to more planes.
    const int64_t room = kScratchBytes / loops.lane_bytes / channels_;
    const int64_t step = width_.source_step(), phases = width_.target_step();
    const int64_t widest = std::max(room, 8 * a_.extent()) / step;
    across_ = CeilDiv(width_.targets(), widest);
    columns_ = RoundUp(CeilDiv(width_.targets(), across_), phases);
    across_ = CeilDiv(width_.targets(), columns_);
    pitch_ = backward_ ? columns_ / phases + CeilDiv(a_.extent(), phases) + 1
                       : RoundUp((columns_ - 1) * step + a_.extent(), step);
    const int64_t lines = std::max<int64_t>(room / (pitch_ * phases), 1);
    down_ = CeilDiv(height_.targets(), lines);
    rows_ = CeilDiv(height_.targets(), down_);
    down_ = CeilDiv(height_.targets(), rows_);
    together_ = std::min(std::max<int64_t>(lines / rows_, 1), planes_);
    region_ = RoundUp(together_ * rows_ * pitch_ * channels_, 2 * loops.lanes) * phases;
  }

  int64_t tasks() const { return CeilDiv(patches(), kPatchesInATask); }

  void Run(Range tasks) const {
    // The first region takes the rows whose height is folded. The other two take turns as those
    // rows are split into phases, or for a gradient merged from them.
    ScratchBuffer scratch(dispatch_.widest(), 3 * region_);
    scratch.Clear();
    // The taps along the height, kept for reuse by patches that cover the same rows of other
    // planes.
    std::vector<std::optional<Runs>> heights(std::min(down_, kMostListings));
    std::vector<Taps> phases;
    const int64_t sets = CeilDiv(planes_, together_);
    // A strip is the patches that cover the same columns, and a band those that cover the same
    // rows.
    int64_t strip = -1;
    for (int64_t patch = tasks.begin * kPatchesInATask;
         patch < std::min(tasks.end * kPatchesInATask, patches()); ++patch) {
      const int64_t band = patch % down_, plane = patch / down_ % sets * together_;
      if (strip != patch / down_ / sets) {
        strip = patch / down_ / sets;
        // A fold of no taps fills the region with the identity. The columns of padding keep it,
        // since `FoldHeight` never writes them.
        Within({{}, 0, 0, region_}, scratch);
        phases = ListWidth(strip * columns_);
      }
      const Range rows{band * rows_, std::min((band + 1) * rows_, height_.targets())};
      auto& runs = heights[band % kMostListings];
      if (!runs || runs->runs[0].target != rows.begin) {
        runs.emplace(height_, rows, false);
        for (Tap& tap : runs->taps) tap.offset *= source_row();
      }
      const Patch t{{plane, std::min(plane + together_, planes_)},
                    rows,
                    {strip * columns_, std::min((strip + 1) * columns_, width_.targets())}};
      FoldHeight(t, *runs, scratch);
      FoldWidth(t, phases, scratch);
    }
    dispatch_.Finish();
  }

 private:
  static constexpr int64_t kPatchesInATask = 8, kMostListings = 64;

  struct Patch {
    Range planes, rows, columns;
  };

  int64_t patches() const { return CeilDiv(planes_, together_) * down_ * across_; }
  int64_t source_row() const { return width_.sources() * channels_; }
  int64_t target_row() const { return width_.targets() * channels_; }
  // The source column at the start of a row of scratch, in a patch whose first target column is
  // `column`. It is negative if the row starts with padding.
  int64_t Origin(int64_t column) const {
    if (!backward_) return column * a_.stride - a_.low;
    return FloorDiv(column + a_.low - a_.extent() + 1, a_.stride);
  }
  // Runs a sweep that both reads and writes `scratch`.
  void Within(Sweep sweep, Scratch scratch) const {
    sweep.from_scratch = sweep.to_scratch = scratch;
    dispatch_.Run(kScratchToScratch, sweep);
  }

  // Lists the taps along the width, for a patch whose first target column is `column`. Going
  // forward there is one list, whose offsets point into the phases. In a gradient, the elements of
  // each phase lie under different taps, so there is one list for each phase.
  std::vector<Taps> ListWidth(int64_t column) const {
    std::vector<Taps> phases(width_.target_step());
    for (int64_t tap = 0; tap < a_.window; ++tap) {
      const int64_t distance = tap * a_.dilation;
      int64_t phase = 0, offset = distance % a_.stride * (region_ / a_.stride) +
                                  distance / a_.stride * channels_;
      if (backward_) {
        const int64_t window = CeilDiv(column + a_.low - distance, a_.stride);
        phase = window * a_.stride - a_.low + distance - column;
        offset = (window - Origin(column)) * channels_;
      }
      phases[phase].push_back({offset, static_cast<int32_t>(tap << a_.shift),
                               static_cast<int32_t>(a_.field), 1, 1, false});
    }
    return phases;
  }

  // Folds the source rows that the patch `t` reads into rows of scratch.
  void FoldHeight(const Patch& t, const Runs& runs, Scratch scratch) const {
    const int64_t origin = Origin(t.columns.begin), line = pitch_ * channels_;
    const Range read{std::max<int64_t>(origin, 0),
                     std::min(origin + pitch_, backward_ ? a_.out : a_.stop)};
    const int64_t source_plane = height_.sources() * source_row(), lines = t.rows.size() * line;
    for (const auto& run : runs.runs) {
      Sweep sweep{
          runs.TapsOf(run),
          t.planes.begin * source_plane + runs.first_source * source_row() + read.begin * channels_,
          (run.target - t.rows.begin) * line + (read.begin - origin) * channels_,
          read.size() * channels_};
      sweep.to_scratch = scratch, sweep.divisor = run.divisor;
      sweep.from_ahead = 2 * kAheadBytes / dispatch_.widest().source_bytes;
      int64_t times = t.planes.size(), from_next = source_plane, to_next = lines;
      sweep.count = run.count;
      sweep.from_step = height_.source_step() * source_row(),
      sweep.to_step = height_.target_step() * line;
      // One sweep can step through either the run's rows or the patch's planes, and the loop below
      // does the other. The sweep gets the more numerous, so that there are fewer calls.
      if (run.count < times) {
        std::swap(sweep.count, times), std::swap(sweep.from_step, from_next),
            std::swap(sweep.to_step, to_next);
      }
      for (; times > 0; --times, sweep.from += from_next, sweep.to += to_next) {
        Sweep own = sweep;
        dispatch_.Run(kSourceToScratch, own);
      }
    }
  }

  // Folds the rows of scratch along the width, into the target. Going forward they are split into
  // phases and then folded. In a gradient each phase is folded first, and the phases are then
  // merged.
  void FoldWidth(const Patch& t, const std::vector<Taps>& phases, Scratch scratch) const {
    const Loops& loops = dispatch_.widest();
    const Tap copy{0, 0, 0, 1, 1, false};
    const int64_t to = (t.planes.begin * height_.targets() + t.rows.begin) * target_row() +
                       t.columns.begin * channels_;
    Sweep sweep{AllOf(phases[0]),
                0,
                to,
                t.columns.size() * channels_,
                t.planes.size() * t.rows.size(),
                pitch_ * channels_,
                target_row()};
    sweep.from_scratch = scratch, sweep.divisor = divisor_;
    sweep.to_ahead = kAheadBytes / loops.target_bytes;
    if (backward_ && a_.stride > 1) {
      const int64_t part = region_ / a_.stride;
      for (int64_t phase = 0; phase < a_.stride; ++phase) {
        Within(
            {AllOf(phases[phase]), 0, region_ + phase * part, part - pitch_ + columns_ / a_.stride},
            scratch);
      }
      sweep.taps = {&copy, &copy + 1}, sweep.from = region_;
    }
    // Each round separates even from odd positions, which doubles the number of phases. For a
    // gradient, each round undoes that.
    for (int64_t dealt = 1; dealt < a_.stride; dealt *= 2) {
      const int64_t next = sweep.from == region_ ? 2 * region_ : region_;
      (backward_ ? loops.interleave : loops.deal)(scratch, sweep.from, next, region_);
      sweep.from = next, sweep.from_step = backward_ ? sweep.from_step * 2 : sweep.from_step / 2;
    }
    dispatch_.Run(kScratchToTarget, sweep);
  }

  Dispatch dispatch_;
  bool backward_;
  // The width axis.
  Axis a_;
  int64_t channels_, planes_;
  AxisTaps height_, width_;
  double divisor_ = 1;
  // A patch has `together_` planes, each of `rows_` by `columns_` results.
  int64_t together_, rows_, columns_;
  // The number of patches along a plane's height, and along its width.
  int64_t down_, across_;
  // `pitch_` is the length of a row of scratch, in pixels. `region_` is the size of one of the
  // three regions of scratch, in elements, and is enough for all the rows of a patch.
  int64_t pitch_, region_;
};

}  // namespace

bool SuitsFlatRows(const Dispatch& dispatch, const Windows& w) {
  const Operands& operands = dispatch.operands();
  const Loops& loops = dispatch.widest();
  const Axis& a = w.width;
  // Rows are split into phases by halving them repeatedly, element by element. That needs one
  // channel, and a stride that is a power of two.
  const bool deals = w.channels == 1 && a.stride <= kLongestStride && !(a.stride & (a.stride - 1));
  // `counts_alike` says whether a mean counts the same number of taps in every window of a row.
  const int64_t reach = (a.out - 1) * a.stride - a.low + a.extent();
  const bool counts_alike = a.count_begin <= -a.low && reach <= a.count_end;
  // A mean of 8-bit integers must be rounded only once, so it cannot be divided axis by axis.
  const bool divides_well = operands.mode != Mode::kMean || w.divisor != 0 ||
                            (counts_alike && (loops.target_bytes > 1 || w.height.is_identity()));
  const bool is_plain = !a.adaptive && !a.binomial && a.boundary == Boundary::kNone &&
                        w.footprint.empty() && w.depth.is_identity() && a.stop == a.size;
  const bool fills_vectors = 2 * a.out * w.channels >= loops.lanes && a.extent() <= a.size;
  // With a stride of 1 and no padding at its start, a long row is one stretch that fills vectors.
  // The general tap loop can read it straight from the source, which saves the copy into scratch.
  const bool has_borders = operands.backward() || a.low > 0;
  if (w.height.is_identity() && a.stride == 1 && !has_borders && a.out >= 64 * a.window)
    return false;
  return w.channels < loops.lanes && (a.stride == 1 || deals) && is_plain && divides_well &&
         fills_vectors;
}

Job FlatRowsJob(const Dispatch& dispatch, const Windows& w) {
  const FlatRows rows(dispatch, w);
  return Job{rows.tasks(), [rows](Range tasks) { rows.Run(tasks); }};
}

}  // namespace jaxpool
