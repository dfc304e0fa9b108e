// The general tap loop, which pools any windows and computes their gradients.
//
// Padding, dilation, boundaries, bins and footprints would each need their own branches in a plain
// nested loop. Here they only shape a list of taps (../taps.h), and the inner loops fold whatever
// is listed. The target is cut into patches that fit the cache, and patching.h describes the three
// ways to make a patch's rows.
#include "../methods.h"
#include "source_rows.h"

namespace jaxpool {
namespace {

// Makes the results of a patch: a range of columns and of channels, in any rows of the target.
class Patch {
 public:
  Patch(const Dispatch& dispatch, const Patching& patching, Range columns, Range channels)
      : dispatch_(dispatch),
        t_(patching),
        columns_(columns),
        channels_(channels),
        lanes_(dispatch.widest().lanes),
        pixel_(PixelStep()),
        target_row_(t_.width.targets() * t_.channels),
        runs_(t_.width, columns, t_.method != Method::kDirect),
        source_(dispatch, patching, runs_, channels) {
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
  // `RunInChunks` folds kChunkTaps taps at a time, for pixels of at least kWidePixel channels.
  static constexpr int64_t kChunkTaps = 32, kWidePixel = 512;

  // The distance, in elements, between neighbouring pixels in what the width's taps read: the
  // source for Method::kDirect, and otherwise scratch.
  int64_t PixelStep() const {
    if (t_.method == Method::kDirect) return t_.channels;
    return channels_.size() * (t_.method == Method::kTransposed ? lanes_ : 1);
  }

  void RunDirect(Range rows) {
    for (int64_t row = rows.begin; row < rows.end; ++row) {
      source_.Seek(row);
      for (const auto& run : runs_.runs) {
        Sweep sweep = IntoTarget(row, run, source_.TapsOf(run), source_.start());
        const bool is_long = sweep.taps.size() > 2 * kChunkTaps && sweep.length >= kWidePixel;
        const bool overlaps = run.count > 1 && sweep.taps.size() > 2 * t_.width.source_step();
        is_long && !overlaps ? RunInChunks(sweep) : dispatch_.Run(kSourceToTarget, sweep);
      }
    }
  }

  // Folds windows that have many taps and many channels, kChunkTaps taps at a time, and then folds
  // those partial results. Wide pixels often lie a large power of two apart, and so share a few
  // sets of the cache. Reading a little of every tap in turn would evict each before it was used
  // up.
  void RunInChunks(const Sweep& whole) const {
    Taps chunks(CeilDiv(whole.taps.size(), kChunkTaps));
    const ScratchBuffer partials(dispatch_.widest(), chunks.size() * whole.length);
    for (int64_t window = 0; window < whole.count; ++window) {
      for (int64_t chunk = 0, first = 0; first < whole.taps.size(); ++chunk, first += kChunkTaps) {
        const Tap* const taps = whole.taps.first + first;
        chunks[chunk] = {chunk * whole.length, 0, 0, 1, 1, false};
        Sweep sweep{{taps, taps + std::min(kChunkTaps, whole.taps.size() - first)},
                    whole.from + window * whole.from_step,
                    chunks[chunk].offset,
                    whole.length};
        sweep.from_ahead = 64, sweep.to_scratch = partials;
        dispatch_.Run(kSourceToScratch, sweep);
      }
      Sweep sweep{AllOf(chunks), 0, whole.to + window * whole.to_step, whole.length};
      sweep.from_scratch = partials, sweep.divisor = whole.divisor;
      dispatch_.Run(kScratchToTarget, sweep);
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

  // The sweep that folds `taps`, from the offset `from`, into one run of results in a target row.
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

  // Makes one row in each lane. It folds the depth and the height of each row into `lines`,
  // transposes those into `vectors`, folds the width into `pooled`, and transposes that back. Such
  // a patch always has all the channels, since this method is chosen only where they are fewer than
  // the lanes.
  void RunTransposed(Range rows) {
    const Loops& loops = dispatch_.widest();
    const int64_t made = columns_.size() * t_.channels, pitch = std::max(source_.line(), made);
    ScratchBuffer lines(loops, lanes_ * pitch);          // [lane][column][channel]
    const ScratchBuffer vectors(loops, lanes_ * pitch);  // [column][channel][lane]
    // This has the layout of `vectors`, with the target's columns.
    const ScratchBuffer pooled(loops, lanes_ * made);
    // If there are fewer rows than lanes, the spare lanes are computed and thrown away. They are
    // cleared so that no uninitialised memory is read.
    lines.Clear();
    int64_t starts[kMostLanes];
    for (int64_t lane = 0; lane < lanes_; ++lane) starts[lane] = lane * pitch;
    const auto transpose = [&](Scratch lanes, int64_t length, bool back) {
      for (int64_t plane = 0, bytes = loops.lane_bytes; plane < loops.planes; ++plane) {
        const auto of = [&](Scratch s) { return s.Plane<char>(plane * bytes); };
        kWidths[0].transpose({of(lines), of(lanes), starts, lanes_, length, bytes, back});
      }
    };
    std::vector<double> divisors(lanes_, 1);
    const Tap copy{0, 0, 0, 1, 1, false};
    for (int64_t row = rows.begin; row < rows.end; row += lanes_) {
      const int64_t count = std::min(lanes_, rows.end - row);
      bool divides = false;
      for (int64_t lane = 0; lane < count; ++lane) {
        source_.Seek(row + lane);
        source_.Fold(lines, starts[lane]);
        divides |= (divisors[lane] = source_.divisor()) != 1;
      }
      transpose(vectors, source_.line(), false);
      FoldWidth(divides ? divisors.data() : nullptr, vectors, pooled);
      transpose(pooled, made, true);
      const int64_t to = row * target_row_ + columns_.begin * t_.channels;
      Sweep sweep{{&copy, &copy + 1}, 0, to, made, count, pitch, target_row_};
      sweep.from_scratch = lines, sweep.to_ahead = lanes_ * target_row_;
      dispatch_.Run(kScratchToTarget, sweep);
    }
  }

  void FoldWidth(const double* lane_divisors, Scratch vectors, Scratch pooled) const {
    for (const auto& run : runs_.runs) {
      Sweep sweep{runs_.TapsOf(run), 0, (run.target - columns_.begin) * pixel_, pixel_};
      sweep.count = run.count;
      sweep.from_step = t_.width.source_step() * pixel_;
      sweep.to_step = t_.width.target_step() * pixel_;
      sweep.from_scratch = vectors, sweep.to_scratch = pooled;
      sweep.divisor = run.divisor, sweep.lane_divisors = lane_divisors;
      dispatch_.Run(kScratchToScratch, sweep);
    }
  }

  const Dispatch& dispatch_;
  // The problem's taps along each axis, and the chosen method.
  const Patching& t_;
  const Range columns_, channels_;
  const int64_t lanes_, pixel_, target_row_;
  Runs runs_;
  SourceRows source_;
};

}  // namespace

Job PatchesJob(const Dispatch& dispatch, const Windows& windows) {
  const Patching patching(dispatch.operands(), windows, dispatch.widest());
  return {patching.tasks(), [dispatch, patching](Range tasks) {
            while (tasks.size() > 0) {
              const Patching::Piece piece = patching.Take(tasks);
              Patch(dispatch, patching, piece.columns, piece.channels).Run(piece.rows);
            }
            dispatch.Finish();
          }};
}

}  // namespace jaxpool
