// The part of the general tap loop that deals with the depth and the height. It finds the source
// rows that each target row is made from, and can fold them into one.
#pragma once

#include "../../common/dispatch.h"
#include "../runs.h"
#include "../../common/scratch.h"
#include "patching.h"

namespace jaxpool {

// Walks the target rows of a patch, and lists the source rows that each one reads. Rows that differ
// only by a shift share one list, so moving to the next row is cheap.
class SourceRows {
 public:
  // `columns` lists the patch's taps along the width.
  SourceRows(const Dispatch& dispatch, const Patching& patching, const Runs& columns,
             Range channels)
      : dispatch_(dispatch),
        t_(patching),
        columns_(columns),
        channels_(channels),
        line_(columns.source_count * channels.size()),
        source_row_(t_.width.sources() * t_.channels),
        source_plane_(t_.height.sources() * source_row_),
        source_sample_(t_.depth.sources() * source_plane_),
        row_step_(t_.by_plane ? line_ : source_row_),
        listings_(std::min(t_.depth.targets() * t_.height.kinds(), kMostListings)) {
    if (t_.by_plane) plane_ = ScratchBuffer(dispatch.widest(), t_.height.sources() * line_);
  }

  // Makes `row` the current target row. Rows are numbered in row-major order over the examples, the
  // depth and the height.
  void Seek(int64_t row) {
    if (row < plane_rows_.begin || row >= plane_rows_.end) {
      EnterPlane(FloorDiv(row, t_.height.targets()));
    }
    const AxisTaps::Kind kind = t_.height.KindOf(row - plane_rows_.begin);
    shift_ = kind.shift * row_step_;
    listing_ = &listings_[(z_ * t_.height.kinds() + kind.number) % kMostListings];
    if (listing_->y != kind.first || listing_->z != z_) List(kind.first, *listing_);
  }

  // The length of the line of scratch that `Fold` writes: the patch's channels, for each source
  // column that it reads.
  int64_t line() const { return line_; }
  double divisor() const { return listing_->divisor; }

  // For Method::kDirect: the taps, along all three axes, of the first pixel of `run` in the current
  // row. Their offsets count from `start()`.
  TapRange TapsOf(const Runs::Run& run) const {
    const Tap* taps = listing_->taps.data();
    const size_t number = &run - columns_.runs.data();
    return {taps + listing_->starts[number], taps + listing_->starts[number + 1]};
  }
  int64_t start() const { return sample_start_ + shift_; }

  // Folds the source rows that the current row reads into one line, at the offset `to` in `into`.
  void Fold(Scratch into, int64_t to) const {
    if (!t_.by_plane) return FoldSource(listing_->taps, start(), into, to);
    Sweep sweep{AllOf(listing_->taps), shift_, to, line_};
    sweep.from_scratch = plane_, sweep.to_scratch = into;
    dispatch_.Run(kScratchToScratch, sweep);
  }

 private:
  // The most listings that are kept. Rows whose listings fall on the same entry replace each
  // other's.
  static constexpr int64_t kMostListings = 64;

  // The taps of the target row at depth `z` and height `y`. Other rows of the same `AxisTaps::Kind`
  // use them too, with a shift.
  struct Listing {
    int64_t z = -1, y = -1;
    // One tap for each source row. With Method::kDirect, one for each pair of a source row and a
    // tap along the width, listed run by run.
    Taps taps;
    // With Method::kDirect, where each run's taps start in `taps`.
    std::vector<size_t> starts;
    double divisor;
  };

  // Moves to a plane of the target. With `by_plane`, it folds the depth into `plane_`.
  void EnterPlane(int64_t plane) {
    plane_rows_ = {plane * t_.height.targets(), (plane + 1) * t_.height.targets()};
    const int64_t sample = FloorDiv(plane, t_.depth.targets());
    sample_start_ = sample * source_sample_ + columns_.first_source * t_.channels + channels_.begin;
    SetDepth(plane - sample * t_.depth.targets());
    if (!t_.by_plane) return;
    for (int64_t y = 0; y < t_.height.sources(); ++y) {
      FoldSource(depth_taps_, sample_start_ + y * source_row_, plane_, y * line_);
    }
  }

  void SetDepth(int64_t z) {
    if (z == z_) return;
    z_ = z;
    depth_taps_.clear();
    t_.depth.Append(z, depth_taps_);
    for (Tap& tap : depth_taps_) {
      tap.offset *= source_plane_;
      tap.SetWeight(tap.weight * t_.weight);
    }
  }

  // Fills `listing` for the target row at height `y` of the current plane.
  void List(int64_t y, Listing& listing) {
    listing.z = z_, listing.y = y;
    listing.divisor = t_.divisor * t_.depth.Divisor(z_) * t_.height.Divisor(y);
    listing.taps.clear();
    t_.height.Append(y, listing.taps);
    for (Tap& tap : listing.taps) tap.offset *= row_step_;
    if (t_.by_plane) return;
    row_taps_.clear();
    AppendProduct(depth_taps_, AllOf(listing.taps), row_taps_);
    if (t_.method != Method::kDirect) return listing.taps.swap(row_taps_);
    listing.taps.clear();
    listing.starts.assign(1, 0);
    for (const auto& run : columns_.runs) {
      Taps& taps = listing.taps;
      AppendProduct(row_taps_, columns_.TapsOf(run), taps);
      const auto unread = [&](const Tap& tap) { return !t_.Reads(tap); };
      taps.erase(std::remove_if(taps.begin() + listing.starts.back(), taps.end(), unread),
                 taps.end());
      listing.starts.push_back(taps.size());
    }
  }

  // Folds `taps` of the source into a line of scratch. It takes only the source columns that the
  // patch reads, and puts them end to end.
  void FoldSource(const Taps& taps, int64_t from, Scratch into, int64_t to) const {
    for (const Range read : columns_.sources) {
      const int64_t skipped = (read.begin - columns_.first_source) * t_.channels;
      Sweep sweep{AllOf(taps), from + skipped, to, channels_.size()};
      to += read.size() * channels_.size();
      sweep.count = read.size();
      sweep.from_step = t_.channels, sweep.to_step = channels_.size();
      sweep.from_ahead = t_.source_ahead, sweep.to_scratch = into;
      dispatch_.Run(kSourceToScratch, sweep);
    }
  }

  const Dispatch& dispatch_;
  // The problem's taps along each axis, and the chosen method.
  const Patching& t_;
  const Runs& columns_;
  const Range channels_;
  const int64_t line_, source_row_, source_plane_, source_sample_;
  // The distance between neighbouring rows in what the height's taps read: `plane_` if the depth is
  // folded first, and otherwise the source.
  const int64_t row_step_;
  std::vector<Listing> listings_;
  // This list is a member only so that its memory is reused from call to call.
  Taps row_taps_;

  // These members describe the plane that the current row is in.
  Range plane_rows_{0, 0};
  int64_t z_ = -1, sample_start_ = 0;
  Taps depth_taps_;
  ScratchBuffer plane_;

  // The current row's taps, and the shift that is added to their offsets.
  Listing* listing_ = nullptr;
  int64_t shift_ = 0;
};

}  // namespace jaxpool
