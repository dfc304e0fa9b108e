// Turns a bin's samples along one axis into the pixels that it reads, and their weights.
#pragma once

#include <vector>

#include "boxes.h"

namespace jaxpool {

// Lists the pixels that one bin reads along one axis of `size` pixels. A sample between -1 and
// `size` is clamped to the map. One further out, or a NaN, reads no pixel, so the caller need not
// check the samples.
class AxisSampler {
 public:
  // `entry` is the index of this bin and axis in `boxes.samples` and `boxes.counts`.
  AxisSampler(const Boxes& boxes, bool is_double, int64_t entry, int axis, int64_t size)
      : size_(size),
        count_(std::max(boxes.counts[entry], 0)),
        is_double_(is_double),
        is_slope_(boxes.slopes[axis]) {
    if (is_double) {
      samples_ = static_cast<const Samples<double>*>(boxes.samples)[entry];
    } else {
      const auto& narrow = static_cast<const Samples<float>*>(boxes.samples)[entry];
      samples_ = {narrow.first, narrow.spacing, narrow.weight, narrow.weight_step};
    }
  }

  int64_t count() const { return count_; }

  // The pixel at or just before the first sample, clamped to the map.
  int64_t Start() const { return samples_.first > 0 ? Clamped(samples_.first) : 0; }

  // Lists the bin's taps that lie within `pixels`, each once and in rising order. A tap's offset is
  // `(pixel - pixels.begin) * stride`. Pixels of weight 0 are left out, since they may hold NaN.
  SideTaps Taps(Range pixels, int64_t stride, std::vector<SideTap>& taps) const {
    taps.clear();
    const auto add = [&](int64_t pixel, double weight) {
      if (weight == 0 || pixel < pixels.begin || pixel >= pixels.end) return;
      const int64_t offset = (pixel - pixels.begin) * stride;
      // Samples come in rising order and each touches two neighbouring pixels, so a pixel that is
      // listed already is one of the last two.
      for (size_t back = 1; back <= std::min<size_t>(taps.size(), 2); ++back) {
        if (SideTap& tap = taps[taps.size() - back]; tap.offset == offset) {
          tap.weight += weight;
          return;
        }
      }
      taps.push_back({offset, weight});
    };
    for (int64_t rank = FirstReaching(pixels.begin); rank < count_; ++rank) {
      const double exact = Position(rank);
      if (!(exact <= size_) || (exact >= pixels.end && pixels.end < size_)) break;
      if (exact < -1) continue;
      const double at = Clamped(exact);
      const double weight = samples_.weight + Index(rank) * samples_.weight_step;
      const int64_t low = at;
      if (!is_slope_) {
        add(low, weight * (1 - (at - low))), add(low + 1, weight * (at - low));
      } else if (exact >= 0 && exact < size_ - 1) {
        add(low, -weight), add(low + 1, weight);
      }
    }
    return {taps.data(), taps.data() + taps.size()};
  }

 private:
  double Clamped(double at) const { return std::clamp<double>(at, 0, size_ - 1); }

  // The index of the sample that is `rank`-th from the lowest position. In a box whose corners are
  // swapped, the spacing is negative and the order is reversed.
  int64_t Index(int64_t rank) const { return samples_.spacing < 0 ? count_ - 1 - rank : rank; }

  // Where the `rank`-th lowest sample lies, rounded to the type that the samples were given in.
  double Position(int64_t rank) const {
    const double at = samples_.first + Index(rank) * samples_.spacing;
    return is_double_ ? at : static_cast<float>(at);
  }

  // Finds by bisection where a search for `pixel` can start: the samples of lower rank than the one
  // returned touch only earlier pixels.
  int64_t FirstReaching(int64_t pixel) const {
    Range ranks{0, count_};
    while (ranks.size() > 2) {
      const int64_t middle = ranks.begin + ranks.size() / 2;
      (Position(middle) < pixel - 1 ? ranks.begin : ranks.end) = middle;
    }
    return ranks.begin;
  }

  Samples<double> samples_;
  int64_t size_, count_;
  bool is_double_, is_slope_;
};

}  // namespace jaxpool
