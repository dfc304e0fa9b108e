// The variance and the sum of exponentials of a whole axis, in one pass over memory.
//
// The obvious way reads the input once for the mean or the largest element (the peak), and again
// for the sums. Here a long axis is cut into pieces that fit in the cache, which also lets threads
// share it. Each piece makes its sums relative to a centre or a peak of its own. The pieces' sums
// are then converted to a common centre or peak and added, as in the pairwise variance of Chan,
// Golub and LeVeque, and in the online softmax.
#include <atomic>
#include <cfloat>
#include <cstring>
#include <memory>

#include "pieces.h"

namespace jaxpool {
namespace {

constexpr int64_t kPieceElements = 32 << 10;
// A piece has at least this many rows, so that its sums take far less memory than its elements.
constexpr int64_t kFewestPieceRows = 256;

// The sums that give a variance: the total weight (`mass`), and the weighted sums of the elements'
// offsets from a centre and of their squares. They are float64, where no square of a float32
// overflows. The centre is the element of the largest weight, so equal elements give exactly 0, and
// an outlier of little weight costs no digits.
class Variance {
 public:
  struct Sums {
    double centre, mass, offsets, squares;

    // Adds another piece's sums, keeping the centre of whichever side has the larger mass.
    void Add(const Sums& other) {
      Sums lighter = other;
      if (std::fabs(other.mass) > std::fabs(mass)) std::swap(*this, lighter);
      const double shift = lighter.centre - centre, moved = lighter.offsets + lighter.mass * shift;
      mass += lighter.mass;
      squares += lighter.squares + shift * (lighter.offsets + moved);
      offsets += moved;
    }
  };

  // Writes the piece's sums to `found`, one entry for each feature.
  void Measure(const Piece& piece, Sums* found) {
    const size_t places = piece.features().size();
    piece.ForEachHeaviest([&](int64_t feature, float value) { found[feature] = {value, 0, 0, 0}; });
    totals_.resize(4 * places);
    std::memset(totals_.data(), 0, totals_.size() * sizeof(double));
    double *const centres = totals_.data(), *const masses = centres + places;
    double *const offsets = masses + places, *const squares = offsets + places;
    for (size_t at = 0; at < places; ++at) centres[at] = found[piece.features()[at]].centre;
    piece.ForEachBlock([&](const RowBlock& block, const AxisLoops& loops) {
      loops.add_offsets(block, centres, masses, offsets, squares);
    });
    for (const int32_t at : piece.counted()) {
      Sums& own = found[piece.features()[at]];
      own.mass += masses[at];
      own.offsets += offsets[at];
      own.squares += squares[at];
    }
  }

 private:
  std::vector<double> totals_;
};

// Clamps a peak before it is subtracted. An element that equals an infinite peak would otherwise
// give inf - inf, which is NaN.
float Finite(float peak) { return std::clamp(peak, -FLT_MAX, FLT_MAX); }

// The sums that give a logsumexp: the peak, and the weighted total of exp(element - peak).
class Exponentials {
 public:
  struct Sums {
    float peak;
    double total;

    void Add(const Sums& other) {
      Sums lower = other;
      if (other.peak > peak) std::swap(*this, lower);
      total += lower.total * std::exp(static_cast<double>(Finite(lower.peak)) - Finite(peak));
    }
  };

  // Writes the piece's sums to `found`, one entry for each feature. It reads the piece twice, for
  // the peaks and then for the totals.
  void Measure(const Piece& piece, Sums* found) {
    const std::vector<int32_t>& features = piece.features();
    peaks_.assign(features.size(), -INFINITY);
    sums_.resize(features.size());
    piece.ForEachBlock([&](const RowBlock& block, const AxisLoops& loops) {
      loops.raise_peaks(block, peaks_.data());
    });
    for (const int32_t feature : features) found[feature] = {-INFINITY, 0};
    for (const int32_t at : piece.counted()) {
      found[features[at]].peak = std::max(found[features[at]].peak, peaks_[at]);
    }
    for (size_t at = 0; at < features.size(); ++at) peaks_[at] = Finite(found[features[at]].peak);
    // Each block's few rows are added in float32, and the blocks' sums in float64, so long sums
    // stay accurate.
    piece.ForEachBlock([&](const RowBlock& block, const AxisLoops& loops) {
      loops.sum_exponentials(block, peaks_.data(), sums_.data());
      for (const int32_t at : piece.counted()) found[features[at]].total += sums_[at];
    });
  }

 private:
  std::vector<float> peaks_, sums_;
};

// Makes a job that cuts each example into pieces, finds each piece's sums with `Statistic`, and
// adds those up. It calls `write(index, sums)` for each feature of each example, with its index in
// an array of shape [examples, features].
template <class Statistic, class Write>
Job InPieces(const WholeAxis& axis, Write write) {
  using Sums = typename Statistic::Sums;
  const int64_t features = axis.features;
  const int64_t piece_rows =
      RoundUp(std::max(kPieceElements / features, kFewestPieceRows), kStripColumns);
  const int64_t pieces = CeilDiv(axis.rows, piece_rows), all = axis.examples * pieces;
  const int64_t per_task = CeilDiv(kPieceElements, std::min(axis.rows, piece_rows) * features);
  // If an example has several pieces, `kept` holds the sums of each, and `measured` counts those
  // that are done. The thread that brings the count to `pieces` adds up all the example's sums. It
  // goes from the first piece to the last, so the digits do not depend on which thread finished
  // when.
  const std::shared_ptr<Sums[]> kept(new Sums[pieces > 1 ? all * features : 0]);
  const std::shared_ptr<std::atomic<int64_t>[]> measured(
      new std::atomic<int64_t>[pieces > 1 ? axis.examples : 0]());

  const auto run = [=](Range tasks) {
    Piece piece(axis);
    Statistic statistic;
    std::vector<Sums> only(features);
    for (int64_t at = tasks.begin * per_task; at < std::min(tasks.end * per_task, all); ++at) {
      const int64_t example = at / pieces, first = at % pieces * piece_rows;
      piece.MoveTo(example, {first, std::min(first + piece_rows, axis.rows)});
      statistic.Measure(piece, pieces > 1 ? &kept[at * features] : only.data());
      if (pieces > 1 && ++measured[example] < pieces) continue;
      Sums* const sums = pieces > 1 ? &kept[example * pieces * features] : only.data();
      for (int64_t later = 1; later < pieces; ++later) {
        for (int64_t f = 0; f < features; ++f) sums[f].Add(sums[later * features + f]);
      }
      for (int64_t f = 0; f < features; ++f) write(example * features + f, sums[f]);
    }
  };
  return {CeilDiv(all, per_task), run};
}

}  // namespace

Job VarianceJob(const WholeAxis& axis, bool takes_root, double ddof, double eps, float* target) {
  const int64_t plane = axis.examples * axis.features;
  return InPieces<Variance>(axis, [=](int64_t at, const Variance::Sums& sums) {
    const double offset = sums.mass == 0 ? 0 : sums.offsets / sums.mass;
    double spread = sums.squares - sums.offsets * offset;
    // `spread` is the sum of squared deviations from the mean. Rounding can make it slightly
    // negative, and that is corrected to 0. A clearly negative one comes from negative weights, and
    // is kept.
    if (spread < 0 && spread > sums.squares * -0x1p-30) spread = 0;
    // A group whose total weight is too small to have a variance gets some finite number, which the
    // Python side replaces.
    const bool is_enough = ddof ? sums.mass > ddof : sums.mass != 0;
    const double variance = spread / (is_enough ? sums.mass - ddof : INFINITY) + eps;
    const float mean = sums.centre + offset;
    target[at] = takes_root ? std::sqrt(variance) : variance;
    target[plane + at] = mean;
    target[2 * plane + at] = (sums.centre - mean) + offset;
    target[3 * plane + at] = sums.mass;
  });
}

Job ExponentialsJob(const WholeAxis& axis, float* target) {
  const int64_t plane = axis.examples * axis.features;
  return InPieces<Exponentials>(axis, [=](int64_t at, const Exponentials::Sums& sums) {
    target[at] = sums.peak;
    target[plane + at] = sums.total;
  });
}

}  // namespace jaxpool
