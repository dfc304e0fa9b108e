// How the general tap loop (windows.cc) cuts a problem into tasks, and how it makes each row.
#pragma once

#include "../taps.h"

namespace jaxpool {

// The ways to make one row of the target. A row is the width axis with its channels, and the source
// rows that it reads are given by its taps along the depth and the height.
enum class Method {
  // Each result is folded straight from all its taps. This suits small windows.
  kDirect,
  // The source rows are folded into one row of scratch, which is then folded along the width. A
  // window costs the sum of its sides rather than their product.
  kTwoPasses,
  // Like kTwoPasses, but several rows are transposed before the second pass, so that each lane of a
  // vector works on one row. This suits few channels.
  kTransposed,
};

// Chooses the method and the size of the patches. Each task is one patch of the target: some
// channels of some columns of consecutive rows.
class Patching {
 public:
  struct Piece {
    Range rows, columns, channels;
  };

  Patching(const Operands& operands, const Windows& windows, const Loops& loops);

  int64_t tasks() const {
    return patches_down() * patches_across() * CeilDiv(channels, patch_channels_);
  }
  // Takes from the front of `tasks` as many patches as lie directly below one another, and returns
  // the part of the target that they cover.
  Piece Take(Range& tasks) const;
  // Whether the footprint includes `tap`, whose code must give its place along all three axes.
  bool Reads(const Tap& tap) const {
    if (footprint_.empty()) return true;
    const int64_t row = depth.TapIn(tap.code) * height.window() + height.TapIn(tap.code);
    const size_t number = row * width.window() + width.TapIn(tap.code);
    return number < footprint_.size() && footprint_[number] == '1';
  }

  AxisTaps depth, height, width;
  int64_t batch, channels;
  // A mean's fixed divisor. Going forward, results are divided by `divisor`. In a gradient, the
  // taps are multiplied by its reciprocal, `weight`.
  double divisor = 1, weight = 1;

  Method method;
  // Whether the depth is folded first, into a whole plane of scratch.
  bool by_plane;
  // How many elements ahead the loops prefetch the source and the target.
  int64_t source_ahead, target_ahead;

 private:
  int64_t rows_per_sample() const { return depth.targets() * height.targets(); }
  int64_t rows() const { return batch * rows_per_sample(); }
  int64_t patches_down() const { return CeilDiv(rows(), patch_rows_); }
  int64_t patches_across() const { return CeilDiv(width.targets(), patch_columns_); }
  int64_t source_rows_per_row() const { return depth.most_taps() * height.most_taps(); }
  double source_columns_per_column() const { return 1.0 * width.sources() / width.targets(); }
  // How many rows are made at once: one in each lane in the transposed method, and otherwise one.
  int64_t rows_abreast(const Loops& loops) const {
    return method == Method::kTransposed ? loops.lanes : 1;
  }

  // The constructor calls these in this order, and each may use the choices made before it.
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
