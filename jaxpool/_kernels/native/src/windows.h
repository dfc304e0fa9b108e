// Window pooling and its gradients, as tiles of target rows.
//
// A row is the width axis with its channels. Each target row is made in one of three ways:
//  - direct: every pixel folds all its taps. Small windows.
//  - two passes: source rows fold into scratch, then that folds along the width. Large windows
//    cost the sum of their sides; large 3-D ones first fold the depth into a scratch plane.
//  - transposed: as two passes, but with one row in each lane for the second. Few channels.
//    The lanes hold consecutive rows, or in a large batch one row of consecutive samples.
#pragma once

#include "tiling.h"

namespace jaxpool {

// Some columns and channels of consecutive rows.
template <class Fold>
class Tile {
  using A = typename Fold::Lane;
  static constexpr int N = kLanes<A>;

 public:
  Tile(const Fold& fold, const Tiling& tiling, Range columns, Range channels)
      : fold_(fold),
        t_(tiling),
        columns_(columns),
        channels_(channels),
        plan_(t_.width, columns),
        pixel_(t_.direct ? t_.channels : channels.size() * (t_.transposed ? N : 1)),
        line_(plan_.sources.size() * channels.size()),
        source_row_(t_.width.sources() * t_.channels),
        target_row_(t_.width.targets() * t_.channels),
        regular_(t_.height.Regular()),
        rows_(std::min(t_.height.Kinds(), kMostKinds)) {
    for (Tap& tap : plan_.taps) tap.offset = (tap.offset - plan_.sources.begin) * pixel_;
    if (t_.by_plane) plane_ = arena_.Take<Fold>(t_.height.sources() * line_);
  }

  void Run(Range rows) {
    if (t_.transposed) return RunTransposed(rows);
    const auto line = t_.direct ? Scratch<Fold>() : arena_.Take<Fold>(line_);
    for (int64_t at = rows.begin; at < rows.end; ++at) {
      const Row& row = Seek(at);
      if (!t_.direct) FoldRows(row, line, 0);
      for (const auto& run : plan_.runs) {
        const Span span{t_.direct ? plane_start_ + row_start_ : 0,
                        at * target_row_ + run.target * t_.channels + channels_.begin,
                        channels_.size(),
                        run.count,
                        t_.width.source_step() * pixel_,
                        t_.width.target_step() * t_.channels,
                        t_.source_ahead,
                        t_.target_ahead};
        const double divisor = row.divisor * run.divisor;
        if (t_.direct) {
          const Tap* taps = row.taps.data();
          Combine(fold_, fold_, fold_, span, taps + run.first_tap * row.depth,
                  taps + run.last_tap * row.depth, divisor);
        } else {
          const Tap* taps = plan_.taps.data();
          Combine(fold_, line, fold_, span, taps + run.first_tap, taps + run.last_tap, divisor);
        }
      }
    }
  }

 private:
  static constexpr int64_t kMostKinds = 64;

  // What target row `y` reads. Rows of one kind share it, and differ only in where they start.
  struct Row {
    int64_t y = -1;
    Taps taps;     // its source rows; if direct, each of them with each of the width's taps
    size_t depth;  // how many source rows
    double divisor;
  };

  // Moves to a target row, which follows the previous one.
  const Row& Seek(int64_t row) {
    if (y_ < 0) {
      y_ = row % t_.height.targets();
      SeekPlane(row / t_.height.targets());
    } else if (++y_ == t_.height.targets()) {
      y_ = 0;
      SeekPlane(plane_number_ + 1);
    }
    int64_t y = y_, kind = y_;
    row_start_ = 0;
    if (regular_.size() > t_.height.target_step()) {
      if (y_ >= regular_.end) {
        kind -= regular_.size() - t_.height.target_step();
      } else if (y_ >= regular_.begin) {
        const int64_t steps = FloorDiv(y_ - regular_.begin, t_.height.target_step());
        kind = y -= steps * t_.height.target_step();
        row_start_ = steps * t_.height.source_step() * (t_.by_plane ? line_ : source_row_);
      }
    }
    Row& found = rows_[kind % kMostKinds];
    if (found.y != y) List(y, found);
    return found;
  }

  void SeekPlane(int64_t number) {
    sample_ = FloorDiv(number, t_.depth.targets());
    const int64_t z = number - sample_ * t_.depth.targets(),
                  plane = t_.height.sources() * source_row_;
    plane_number_ = number;
    plane_start_ = sample_ * t_.samples * t_.depth.sources() * plane +
                   plan_.sources.begin * t_.channels + channels_.begin;
    if (z != std::exchange(z_, z)) {
      plane_taps_.clear();
      t_.depth.Append(z, plane_taps_);
      for (Tap& tap : plane_taps_) tap.offset *= plane, tap.SetWeight(tap.weight * t_.weight);
      for (Row& row : rows_) row.y = -1;
    }
    for (int64_t y = 0; t_.by_plane && y < t_.height.sources(); ++y) {
      FoldSource(plane_taps_, y * source_row_, plane_, y * line_);
    }
  }

  void List(int64_t y, Row& row) {
    row.y = y;
    row.divisor = t_.divisor * t_.depth.Divisor(z_) * t_.height.Divisor(y);
    row.taps.clear();
    t_.height.Append(y, row.taps);
    for (Tap& tap : row.taps) tap.offset *= t_.by_plane ? line_ : source_row_;
    if (t_.by_plane) return;
    spare_.clear();
    AppendProduct(plane_taps_, row.taps.data(), row.taps.data() + row.taps.size(), spare_);
    row.depth = spare_.size();
    if (!t_.direct) return row.taps.swap(spare_);
    row.taps.clear();
    for (const auto& run : plan_.runs) {
      AppendProduct(spare_, plan_.taps.data() + run.first_tap, plan_.taps.data() + run.last_tap,
                    row.taps);
    }
  }

  void FoldSource(const Taps& taps, int64_t from, Scratch<Fold> into, int64_t to) const {
    const Span span{plane_start_ + from,  to,          channels_.size(),
                    plan_.sources.size(), t_.channels, channels_.size(),
                    t_.source_ahead};
    Combine(fold_, fold_, into, span, taps.data(), taps.data() + taps.size());
  }

  void FoldRows(const Row& row, Scratch<Fold> into, int64_t to) const {
    if (!t_.by_plane) return FoldSource(row.taps, row_start_, into, to);
    Combine(fold_, plane_, into, {row_start_, to, line_}, row.taps.data(),
            row.taps.data() + row.taps.size());
  }

  void RunTransposed(Range rows) {
    using Divisor = typename Fold::Divisor;
    const int64_t length = columns_.size() * t_.channels, pitch = CeilDiv(line_, N) * N;
    const auto lines = arena_.Take<Fold>(N * pitch), lanes = arena_.Take<Fold>(N * pitch);
    const auto pooled = arena_.Take<Fold>(N * length), spill = arena_.Take<Fold>(N * N);
    // Lanes that nothing fills are computed and dropped: keep them defined.
    for (int64_t at = 0; at < N * pitch; at += N) lines.Put(at, State<A, N>{});
    const int64_t sample_rows = t_.depth.targets() * t_.height.targets();
    for (int64_t first = rows.begin; first < rows.end; first += N / t_.samples) {
      Vec<Divisor, Fold::kDivides ? N : 1> divisors = {};
      divisors += 1;
      bool divide = false;
      int64_t count = std::min<int64_t>(N, rows.end - first), to = first * target_row_,
              step = target_row_;
      if (t_.samples > 1) {
        // The same row of several samples, which share their taps.
        const Row& row = Seek(first);
        count = std::min<int64_t>(N, t_.batch - sample_ * N);
        step *= sample_rows, to += sample_ * (N - 1) * step;
        divisors *= static_cast<Divisor>(row.divisor), divide = row.divisor != 1;
        const int64_t sample = t_.depth.sources() * t_.height.sources() * source_row_;
        const Span span{plane_start_ + row_start_, 0, line_, count, sample, pitch, t_.source_ahead};
        Combine(fold_, fold_, lines, span, row.taps.data(), row.taps.data() + row.taps.size());
      }
      for (int lane = 0; t_.samples == 1 && lane < count; ++lane) {
        const Row& row = Seek(first + lane);
        if constexpr (Fold::kDivides) divisors[lane] = row.divisor, divide |= row.divisor != 1;
        FoldRows(row, lines, lane * pitch);
      }
      for (int64_t at = 0; at < pitch; at += N) TransposeBlock(lines, at, pitch, lanes, at * N, N);
      for (const auto& run : plan_.runs) {
        Span span{
            0,         (run.target - columns_.begin) * pixel_, pixel_,
            run.count, t_.width.source_step() * pixel_,        t_.width.target_step() * pixel_};
        CombineLanes<N>(fold_, lanes, pooled, span,
                        {plan_.taps.data() + run.first_tap, plan_.taps.data() + run.last_tap},
                        divide || run.divisor != 1, divisors * static_cast<Divisor>(run.divisor));
      }
      const Fold fold = fold_;
      const int64_t ahead = target_row_ * N / t_.samples;
      to += columns_.begin * t_.channels;
      for (int64_t next = 0; length >= N && next < length; next += N) {
        const int64_t at = std::min(next, length - N);
        TransposeBlock(pooled, at * N, N, spill, 0, N);
        for (int lane = 0; lane < count; ++lane) {
          fold.template WillPut<1>(to + lane * step + at + ahead);
          fold.Put(to + lane * step + at, spill.template Get<N>(lane * N));
        }
      }
      for (int lane = 0; length < N && lane < count; ++lane) {
        for (int64_t at = 0; at < length; ++at)
          fold.Put(to + lane * step + at, pooled.template Get<1>(at * N + lane));
      }
    }
  }

  static void TransposeBlock(Scratch<Fold> from, int64_t source, int64_t source_step,
                             Scratch<Fold> to, int64_t target, int64_t target_step) {
    using I = typename Fold::Code;
    TransposeSquare<I>(from.values + source, source_step, to.values + target, target_step);
    if (Fold::kCoded)
      TransposeSquare<I>(from.codes + source, source_step, to.codes + target, target_step);
  }

  const Fold& fold_;
  const Tiling& t_;
  const Range columns_, channels_;
  Runs plan_;
  const int64_t pixel_;  // the distance between the pixels that the width's taps read
  const int64_t line_;   // the length of a folded row
  const int64_t source_row_, target_row_;
  const Range regular_;
  std::vector<Row> rows_;
  Arena arena_;
  Scratch<Fold> plane_;
  Taps plane_taps_, spare_;
  int64_t y_ = -1, z_ = -1, sample_ = 0, plane_number_ = 0, plane_start_ = 0, row_start_ = 0;
};

template <class Fold>
struct WindowKernel {
  WindowKernel(const Operands& operands, const Windows& windows)
      : fold(operands),
        tiling(operands, windows,
               {kLanes<typename Fold::Lane>, Fold::kInBytes, Fold::kOutBytes, Fold::kCoded}) {}

  int64_t tasks() const { return tiling.tasks(); }

  void operator()(Range tasks) const {
    while (tasks.size() > 0) {
      const Tiling::Piece piece = tiling.Take(tasks);
      Tile<Fold>(fold, tiling, piece.columns, piece.channels).Run(piece.rows);
    }
  }

  Fold fold;
  Tiling tiling;
};

}  // namespace jaxpool
