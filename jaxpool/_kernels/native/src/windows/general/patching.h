// How a window problem is cut into tasks, and which way its rows are made.
#pragma once

#include "../taps.h"

namespace jaxpool {

// A row is the width axis with its channels. Its depth and height taps name its source rows.
enum class Method {
  // Every pixel folds all its taps. For small windows.
  kDirect,
  // Source rows fold into scratch, and that folds along the width. A window costs the sum of its
  // sides rather than their product.
  kTwoPasses,
  // As kTwoPasses, but with one row in each lane for the second. For few channels.
  kTransposed,
};

// A task is a patch of the target: some channels of some columns of consecutive rows.
class Patching {
 public:
  struct Piece {
    Range rows, columns, channels;
  };

  Patching(const Operands& operands, const Windows& windows, const Loops& loops);

  int64_t tasks() const {
    return patches_down() * patches_across() * CeilDiv(channels, patch_channels_);
  }
  // Removes from `tasks` the first ones that lie below one another, and returns what they cover.
  Piece Take(Range& tasks) const;
  // Whether the footprint has a tap of all three axes.
  bool Reads(const Tap& tap) const {
    if (footprint_.empty()) return true;
    const int64_t row = depth.TapIn(tap.code) * height.window() + height.TapIn(tap.code);
    const size_t number = row * width.window() + width.TapIn(tap.code);
    return number < footprint_.size() && footprint_[number] == '1';
  }

  AxisTaps depth, height, width;
  int64_t batch, channels;
  double divisor = 1, weight = 1;  // a fixed divisor: forward as it is, backward as its reciprocal

  Method method;
  bool by_plane;                       // the depth folds first, into a plane of scratch
  int64_t source_ahead, target_ahead;  // distances to prefetch at

 private:
  int64_t rows_per_sample() const { return depth.targets() * height.targets(); }
  int64_t rows() const { return batch * rows_per_sample(); }
  int64_t patches_down() const { return CeilDiv(rows(), patch_rows_); }
  int64_t patches_across() const { return CeilDiv(width.targets(), patch_columns_); }
  int64_t source_rows_per_row() const { return depth.most_taps() * height.most_taps(); }
  double source_columns_per_column() const { return 1.0 * width.sources() / width.targets(); }
  int64_t rows_abreast(const Loops& loops) const {
    return method == Method::kTransposed ? loops.lanes : 1;
  }

  // In the order that they are called: each may use the choices above it.
  Method ChooseMethod(const Loops&) const;
  bool ChooseByPlane() const;
  int64_t ChoosePatchColumns(const Loops&) const;
  double PatchRowBytes(const Loops&) const;
  int64_t ChoosePatchRows(const Loops&) const;
  int64_t ChoosePatchChannels(const Loops&) const;
  int64_t Ahead(int64_t row_step, int64_t element_bytes) const;

  std::string footprint_;
  int64_t patch_columns_, patch_rows_, patch_channels_;
};

}  // namespace jaxpool
