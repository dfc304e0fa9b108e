// Window pooling and its gradients, as tiles of target rows. tiling.h describes the methods.
#include "methods.h"
#include "source_rows.h"

namespace jaxpool {
namespace {

// Some columns and channels of the target's rows.
class Tile {
 public:
  Tile(const Dispatch& dispatch, const Tiling& tiling, Range columns, Range channels)
      : dispatch_(dispatch),
        t_(tiling),
        columns_(columns),
        channels_(channels),
        lanes_(dispatch.widest().lanes),
        pixel_(PixelStep()),
        target_row_(t_.width.targets() * t_.channels),
        runs_(t_.width, columns, t_.method != Method::kDirect),
        source_(dispatch, tiling, runs_, channels) {
    for (Tap& tap : runs_.taps) tap.offset *= pixel_;
  }

  void Run(Range rows) {
    switch (t_.method) {
      case Method::kDirect:
        return RunDirect(rows);
      case Method::kTwoPasses:
        return RunTwoPasses(rows);
      case Method::kTransposed:
        return RunTransposed(rows);
    }
  }

 private:
  // The target rows that share a vector.
  struct Lanes {
    int64_t count;
    int64_t first_row, row_step;
    bool divide;  // false if every divisor is 1
    double divisors[kMostLanes];
  };

  // The distance between the pixels that the width's taps read.
  int64_t PixelStep() const {
    if (t_.method == Method::kDirect) return t_.channels;
    return channels_.size() * (t_.method == Method::kTransposed ? lanes_ : 1);
  }

  void RunDirect(Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      source_.Seek(row);
      for (const auto& run : runs_.runs) {
        Sweep sweep = IntoTarget(row, run, source_.TapsOf(run), source_.start());
        dispatch_.Run(kSourceToTarget, sweep);
      }
    }
  }

  void RunTwoPasses(Range rows) {
    const ScratchBuffer line(dispatch_.widest(), source_.line());
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      source_.Seek(row);
      source_.Fold(line, 0);
      for (const auto& run : runs_.runs) {
        Sweep sweep = IntoTarget(row, run, runs_.TapsOf(run), 0);
        sweep.from_scratch = line;
        dispatch_.Run(kScratchToTarget, sweep);
      }
    }
  }

  Sweep IntoTarget(int64_t row, const Runs::Run& run, TapRange taps, int64_t from) const {
    const int64_t to = row * target_row_ + run.target * t_.channels + channels_.begin;
    Sweep sweep{taps, from, to, channels_.size()};
    sweep.count = run.count;
    sweep.from_step = t_.width.source_step() * pixel_;
    sweep.to_step = t_.width.target_step() * t_.channels;
    sweep.from_ahead = t_.source_ahead, sweep.to_ahead = t_.target_ahead;
    sweep.divisor = source_.divisor() * run.divisor;
    return sweep;
  }

  // A transposed tile has all the channels, since there are fewer of them than lanes.
  void RunTransposed(Range rows) {
    const Loops& loops = dispatch_.widest();
    const int64_t pitch = RoundUp(source_.line(), lanes_);
    ScratchBuffer lines(loops, lanes_ * pitch);                   // [lane][column][channel]
    const ScratchBuffer vectors(loops, lanes_ * pitch);           // [column][channel][lane]
    const ScratchBuffer pooled(loops, columns_.size() * pixel_);  // the same, of target columns
    // Lanes that no row fills are computed and dropped: keep them defined.
    lines.Clear();
    Lanes lanes;
    std::fill_n(lanes.divisors, lanes_, 1);
    const int64_t rows_at_once = lanes_ / t_.samples;
    for (int64_t row = rows.begin; row < rows.end; row += rows_at_once) {
      if (t_.samples > 1) {
        FoldSamples(row, lines, pitch, lanes);
      } else {
        FoldRows({row, std::min(row + rows_at_once, rows.end)}, lines, pitch, lanes);
      }
      loops.transpose(lines, pitch, vectors);
      FoldWidth(lanes, vectors, pooled);
      Write(lanes, pooled, rows_at_once * target_row_);
    }
  }

  // Each lane gets one of `rows`.
  void FoldRows(Range rows, Scratch lines, int64_t pitch, Lanes& lanes) {
    lanes.count = rows.size(), lanes.first_row = rows.begin, lanes.row_step = 1;
    lanes.divide = false;
    for (int64_t lane = 0; lane < lanes.count; ++lane) {
      source_.Seek(rows.begin + lane);
      source_.Fold(lines, lane * pitch);
      lanes.divisors[lane] = source_.divisor();
      lanes.divide |= source_.divisor() != 1;
    }
  }

  // Each lane gets the same row of another sample.
  void FoldSamples(int64_t row, Scratch lines, int64_t pitch, Lanes& lanes) {
    source_.Seek(row);
    const int64_t rows_per_sample = t_.depth.targets() * t_.height.targets();
    lanes.count = std::min(lanes_, t_.batch - source_.first_sample());
    lanes.first_row = source_.first_sample() * rows_per_sample + row % rows_per_sample;
    lanes.row_step = rows_per_sample;
    lanes.divide = source_.divisor() != 1;
    if (lanes.divide) std::fill_n(lanes.divisors, lanes.count, source_.divisor());
    source_.FoldSamples(lanes.count, lines, pitch);
  }

  void FoldWidth(const Lanes& lanes, Scratch vectors, Scratch pooled) const {
    for (const auto& run : runs_.runs) {
      Sweep sweep{runs_.TapsOf(run), 0, (run.target - columns_.begin) * pixel_, pixel_};
      sweep.count = run.count;
      sweep.from_step = t_.width.source_step() * pixel_;
      sweep.to_step = t_.width.target_step() * pixel_;
      sweep.from_scratch = vectors, sweep.to_scratch = pooled;
      sweep.divisor = run.divisor;
      sweep.lane_divisors = lanes.divide ? lanes.divisors : nullptr;
      dispatch_.Run(kScratchToScratch, sweep);
    }
  }

  void Write(const Lanes& lanes, Scratch pooled, int64_t ahead) const {
    LaneRows rows;
    rows.lanes = lanes_, rows.count = lanes.count, rows.length = columns_.size() * t_.channels;
    rows.to = lanes.first_row * target_row_ + columns_.begin * t_.channels;
    rows.to_step = lanes.row_step * target_row_, rows.to_ahead = ahead;
    dispatch_.ForLength(rows.length).write_lane_rows(dispatch_.operands(), pooled, rows);
  }

  const Dispatch& dispatch_;
  const Tiling& t_;
  const Range columns_, channels_;
  const int64_t lanes_, pixel_, target_row_;
  Runs runs_;
  SourceRows source_;
};

}  // namespace

Job WindowJob(const Operands& operands, const Windows& windows) {
  const Dispatch dispatch(operands);
  for (const auto method : {AxisByAxisJob, FlatRowsJob}) {
    if (std::optional<Job> job = method(dispatch, windows)) return *std::move(job);
  }
  const Tiling tiling(operands, windows, dispatch.widest());
  return {tiling.tasks(), [dispatch, tiling](Range tasks) {
            while (tasks.size() > 0) {
              const Tiling::Piece piece = tiling.Take(tasks);
              Tile(dispatch, tiling, piece.columns, piece.channels).Run(piece.rows);
            }
            dispatch.Finish();
          }};
}

}  // namespace jaxpool
