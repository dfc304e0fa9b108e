// A piece is a range of one example's rows that fits in the cache. This file presents a piece to
// the inner loops as blocks of rows (`RowBlock`), which must have at least kStripColumns columns.
//
// If rows have fewer features than that, every kStripColumns rows are joined into one long row,
// each of whose elements is a column. So a channels-first plane, whose rows have one feature, fills
// the vectors as well as any other layout.
#pragma once

#include <cmath>
#include <vector>

#include "../common/widths.h"
#include "statistics.h"

namespace jaxpool {

class Piece {
 public:
  explicit Piece(const WholeAxis& axis)
      : axis_(axis),
        joined_rows_(axis.features < kStripColumns ? kStripColumns : 1),
        columns_(axis.features * joined_rows_),
        block_rows_(std::clamp<int64_t>(kBlockElements / columns_, 4, kMostBlockRows)) {
    for (int64_t place = 0; place < RoundUp(columns_, kStripColumns); ++place) {
      const int64_t strip = std::min(place - place % kStripColumns, columns_ - kStripColumns);
      const int64_t column = strip + place % kStripColumns;
      features_.push_back(column % axis.features);
      // The last strip is moved back to end with the row. Any column that it then shares with the
      // strip before it is counted there, and not here.
      if (column >= place - place % kStripColumns) counted_.push_back(place);
    }
  }

  // The loops keep one total for each column of each strip. `features` gives the feature that each
  // total belongs to, and `counted` lists the totals that are not repeats of another.
  const std::vector<int32_t>& features() const { return features_; }
  const std::vector<int32_t>& counted() const { return counted_; }

  // Makes this object stand for the given `rows` of `example`.
  void MoveTo(int64_t example, Range rows) {
    const int64_t features = axis_.features, each = axis_.weighs_each_feature ? features : 1;
    rows_ = rows.size();
    source_ = axis_.source + (example * axis_.rows + rows.begin) * features;
    if (axis_.weights) {
      const float* const own =
          axis_.weights + (axis_.sets[example] * axis_.rows + rows.begin) * each;
      if (own != weights_) TakeWeights(own);
    }
    if (joined_rows_ > 1) CopyLastRows();
  }

  // Calls `visit(feature, value)` with each feature's element of the largest weight in this piece.
  // The value is 0 if all its weights are 0.
  template <class Visit>
  void ForEachHeaviest(Visit visit) const {
    const int64_t features = axis_.features;
    for (int64_t feature = 0; feature < features; ++feature) {
      const int64_t row = weights_ ? heaviest_[axis_.weighs_each_feature ? feature : 0] : 0;
      visit(feature, row < 0 ? 0.0f : source_[row * features + feature]);
    }
  }

  // Cuts the piece into blocks of rows, and calls `visit(block, loops)` on each. Unless the weights
  // vary along a row, rows of weight 0 are left out.
  template <class Visit>
  void ForEachBlock(Visit visit) const {
    static constexpr float kOne = 1;
    RowBlock block;
    block.count = 0;
    block.columns = columns_;
    block.weighs_each_column = weights_ && (axis_.weighs_each_feature || joined_rows_ > 1);
    const auto finish = [&] {
      // `kWidths[0]` is the widest vectors, and even those fit in a strip.
      if (block.count > 0) visit(block, kWidths[0].axis_loops(block.weighs_each_column));
      block.count = 0;
    };
    const float* const each = column_weights();
    for (int64_t row = 0, count = rows_ / joined_rows_; row < count; ++row) {
      const float* const weights = block.weighs_each_column ? each + row * columns_
                                   : weights_               ? weights_ + row
                                                            : &kOne;
      block.rows[block.count] = source_ + row * columns_;
      block.weights[block.count] = weights;
      block.count += block.weighs_each_column || *weights != 0;
      if (block.count == block_rows_) finish();
    }
    // The long row that `CopyLastRows` made always has a weight for each column.
    if (rows_ % joined_rows_ != 0) {
      if (!block.weighs_each_column) finish();
      block.weighs_each_column = true;
      block.rows[block.count] = last_rows_.data();
      block.weights[block.count++] = last_weights_.data();
    }
    finish();
  }

 private:
  // A block has about this many elements, which fill half of the smallest first-level cache.
  static constexpr int64_t kBlockElements = 4 << 10;

  // Whether each row's one weight must be copied for each of its features. The loops take one
  // weight for a long row or one for each column, and joined rows have neither until this is done.
  bool repeats_weights() const {
    return joined_rows_ > 1 && axis_.features > 1 && !axis_.weighs_each_feature;
  }
  const float* column_weights() const { return repeats_weights() ? repeated_.data() : weights_; }

  // Finds the rows with the largest weights, and repeats each weight for every feature if the loops
  // need that. `MoveTo` skips this if the last piece had the same weights, as when the examples are
  // the channels of one image.
  void TakeWeights(const float* weights) {
    const int64_t features = axis_.features;
    weights_ = weights;
    if (axis_.weighs_each_feature) {
      std::vector<float> largest(features);
      heaviest_.assign(features, -1);
      for (int64_t row = 0; row < rows_; ++row) {
        for (int64_t feature = 0; feature < features; ++feature) {
          const float size = std::fabs(weights[row * features + feature]);
          if (size > largest[feature]) largest[feature] = size, heaviest_[feature] = row;
        }
      }
      return;
    }
    const int64_t row = kWidths[0].axis_loops(false).find_heaviest(weights, rows_);
    heaviest_.assign(1, weights[row] == 0 ? -1 : row);
    if (!repeats_weights()) return;
    // Each row's weight is written kStripColumns times, and not `features` times, since a fill of
    // fixed length is quicker. The next row overwrites the surplus.
    repeated_.resize(rows_ * features + kStripColumns);
    for (int64_t at = 0; at < rows_; ++at) {
      std::fill_n(&repeated_[at * features], kStripColumns, weights[at]);
    }
  }

  // Narrow rows are joined kStripColumns at a time into long rows. Any that are left over at the
  // end are copied into one more long row, which is filled up with elements of weight 0.
  void CopyLastRows() {
    const int64_t count = rows_ % joined_rows_ * axis_.features;
    const int64_t first = rows_ * axis_.features - count;
    last_rows_.resize(columns_);
    last_weights_.assign(columns_, 0);
    std::copy_n(source_ + first, count, last_rows_.begin());
    if (weights_) {
      std::copy_n(column_weights() + first, count, last_weights_.begin());
    } else {
      std::fill_n(last_weights_.begin(), count, 1.0f);
    }
  }

  const WholeAxis axis_;
  // How many of the input's rows make one row of a block, the length of such a row, and how many of
  // them a full block has.
  const int64_t joined_rows_, columns_, block_rows_;
  std::vector<int32_t> features_, counted_;
  int64_t rows_ = 0;
  const float *source_ = nullptr, *weights_ = nullptr;
  // The row with the largest weight, or -1 if all weights are 0. There is one entry for each
  // feature if the features have weights of their own, and otherwise just one.
  std::vector<int64_t> heaviest_;
  std::vector<float> repeated_, last_rows_, last_weights_;
};

}  // namespace jaxpool
