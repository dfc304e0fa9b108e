// Window pooling and its gradients, as tiles of target rows.
//
// A row is the width axis with its channels. Each target row is made in one of three ways:
//  - direct: every pixel folds all its taps. Small windows.
//  - two passes: source rows fold into scratch, then that folds along the width. Large windows
//    cost the sum of their sides; large 3-D ones first fold the depth into a scratch plane.
//  - transposed: as two passes, but with one row in each lane for the second. Few channels.
#pragma once

#include "taps.h"

namespace jaxpool {

template <class Fold>
class WindowKernel {
  using A = typename Fold::Lane;
  static constexpr int N = kLanes<A>;
  static constexpr int64_t kRowBytes = 16
                                       << 10;  // of a tile's row, so that its scratch stays in L1

 public:
  WindowKernel(const Operands& operands, const Windows& windows)
      : fold_(operands),
        depth_(Along(0, operands, windows)),
        height_(Along(1, operands, windows)),
        width_(Along(2, operands, windows)),
        channels_(windows.channels),
        rows_(windows.batch * depth_.targets() * height_.targets()) {
    if (operands.mode == Mode::kMean && windows.divisor != 0) {
      (operands.backward() ? weight_ : divisor_) =
          operands.backward() ? 1 / windows.divisor : windows.divisor;
    }
    const int64_t outer = depth_.depth() * height_.depth(), inner = width_.depth();
    const bool contiguous = width_.source_step() == 1 && width_.target_step() == 1 &&
                            width_.Regular().size() >= 64 * inner;
    transposed_ = channels_ < N && 2 * rows_ >= N && !contiguous;
    const double shrink = static_cast<double>(width_.sources()) / width_.targets();
    // Scratch costs about as much as this many taps.
    constexpr double kScratchCost = Fold::kCoded ? 3 : 1;
    const bool few_taps =
        outer * inner <= std::min(64.0, (outer + kScratchCost) * shrink + inner + kScratchCost);
    direct_ = !transposed_ && (outer == 1 || few_taps);
    by_plane_ = !direct_ && outer > 9 && depth_.depth() > 1 && height_.depth() > 1;

    // Tiles are wide enough that the overlap between them stays a small part.
    const double pixel_bytes = (shrink * Fold::kInBytes + Fold::kOutBytes) * channels_;
    const auto fitting = static_cast<int64_t>((outer == 1 && direct_ ? kTaskBytes : kRowBytes * 2) /
                                              (pixel_bytes * (transposed_ ? N : 1)));
    const int64_t overlap = CeilDiv(inner, width_.source_step()) * width_.target_step();
    const int64_t listable = (1 << 18) / inner;
    tile_width_ = Evenly(width_.targets(), std::min(std::max(fitting, 8 * overlap), listable));
    const double rows_read = static_cast<double>(depth_.sources()) * height_.sources() /
                             (depth_.targets() * height_.targets());
    const double row_bytes =
        (rows_read * shrink * Fold::kInBytes + Fold::kOutBytes) * channels_ * tile_width_;
    const int64_t together = (by_plane_ ? height_.targets() : 1) * (transposed_ ? N : 1);
    const int64_t least = std::min<int64_t>(outer, rows_ / 16);  // rows share their sources
    tile_rows_ =
        CeilDiv(std::max<int64_t>({static_cast<int64_t>(kTaskBytes / row_bytes), least, 1}),
                together) *
        together;
    // Where there are too few tiles to share out, as in global pooling, split the channels too.
    const int64_t tiles = CeilDiv(rows_, tile_rows_) * CeilDiv(width_.targets(), tile_width_);
    const auto pieces = static_cast<int64_t>(
        std::min(16.0 / tiles, row_bytes * std::min(tile_rows_, rows_) / kTaskBytes));
    tile_channels_ =
        std::min(channels_, CeilDiv(channels_, std::max<int64_t>(pieces, 1) * 8 * N) * 8 * N);
  }

  int64_t tasks() const {
    return CeilDiv(rows_, tile_rows_) * CeilDiv(width_.targets(), tile_width_) *
           CeilDiv(channels_, tile_channels_);
  }

  void operator()(int64_t task) const {
    const auto next = [&task](int64_t total, int64_t tile) {
      const int64_t count = CeilDiv(total, tile), begin = task % count * tile;
      task /= count;
      return Range{begin, std::min(begin + tile, total)};
    };
    const Range channels = next(channels_, tile_channels_);
    const Range columns = next(width_.targets(), tile_width_);
    Tile(*this, columns, channels).Run(next(rows_, tile_rows_));
  }

 private:
  static AxisTaps Along(int axis, const Operands& operands, const Windows& windows) {
    return {windows.axes[axis], operands.backward(),
            operands.mode == Mode::kMean && windows.divisor == 0};
  }
  // The size of equal pieces of `total` that are about `most` long.
  static int64_t Evenly(int64_t total, int64_t most) {
    return CeilDiv(total, CeilDiv(total, std::max<int64_t>(most, 1)));
  }

  class Tile {
   public:
    Tile(const WindowKernel& kernel, Range columns, Range channels)
        : k_(kernel),
          columns_(columns),
          channels_(channels),
          plan_(kernel.width_, columns),
          pixel_(kernel.direct_ ? kernel.channels_
                                : channels.size() * (kernel.transposed_ ? N : 1)),
          line_(plan_.sources.size() * channels.size()) {
      for (Tap& tap : plan_.taps) tap.offset = (tap.offset - plan_.sources.begin) * pixel_;
      if (k_.by_plane_) plane_ = arena_.Take<Fold>(k_.height_.sources() * line_);
    }

    void Run(Range rows) {
      if (k_.transposed_) return RunTransposed(rows);
      const auto line = k_.direct_ ? Scratch<Fold>() : arena_.Take<Fold>(line_);
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const double divisor = Seek(row);
        if (!k_.direct_) FoldRows(line, 0);
        for (const auto& run : plan_.runs) {
          const Span span{0,
                          (row * k_.width_.targets() + run.target) * k_.channels_ + channels_.begin,
                          channels_.size(),
                          run.count,
                          k_.width_.source_step() * pixel_,
                          k_.width_.target_step() * k_.channels_};
          const Tap *first = plan_.taps.data() + run.first_tap,
                    *last = plan_.taps.data() + run.last_tap;
          if (k_.direct_) {
            Product(row_taps_, first, last, pairs_);
            Combine(k_.fold_, k_.fold_, k_.fold_, span, pairs_.data(),
                    pairs_.data() + pairs_.size(), divisor * run.divisor);
          } else {
            Combine(k_.fold_, line, k_.fold_, span, first, last, divisor * run.divisor);
          }
        }
      }
    }

   private:
    // Lists the source rows of a target row, which follows the previous one. Returns its divisor.
    double Seek(int64_t row) {
      const int64_t source_row = k_.width_.sources() * k_.channels_;
      if (y_ < 0 || ++y_ == k_.height_.targets()) {
        const int64_t plane = row / k_.height_.targets(), z = plane % k_.depth_.targets();
        y_ = row % k_.height_.targets();
        plane_taps_.clear();
        k_.depth_.Append(z, plane_taps_);
        for (Tap& tap : plane_taps_) {
          tap.offset += plane / k_.depth_.targets() * k_.depth_.sources();
          tap.offset = tap.offset * k_.height_.sources() * source_row +
                       plan_.sources.begin * k_.channels_ + channels_.begin;
          tap.weight *= k_.weight_;
        }
        plane_divisor_ = k_.divisor_ * k_.depth_.Divisor(z);
        for (int64_t y = 0; k_.by_plane_ && y < k_.height_.sources(); ++y) {
          FoldSource(plane_taps_, y * source_row, plane_, y * line_);
        }
      }
      Taps& taps = k_.by_plane_ ? row_taps_ : pairs_;
      taps.clear();
      k_.height_.Append(y_, taps);
      for (Tap& tap : taps) tap.offset *= k_.by_plane_ ? line_ : source_row;
      if (!k_.by_plane_) Product(plane_taps_, taps.data(), taps.data() + taps.size(), row_taps_);
      return plane_divisor_ * k_.height_.Divisor(y_);
    }

    void FoldSource(const Taps& taps, int64_t from, Scratch<Fold> into, int64_t to) const {
      const Span span{
          from, to, channels_.size(), plan_.sources.size(), k_.channels_, channels_.size()};
      Combine(k_.fold_, k_.fold_, into, span, taps.data(), taps.data() + taps.size());
    }

    void FoldRows(Scratch<Fold> into, int64_t to) const {
      if (!k_.by_plane_) return FoldSource(row_taps_, 0, into, to);
      Combine(k_.fold_, plane_, into, {0, to, line_}, row_taps_.data(),
              row_taps_.data() + row_taps_.size());
    }

    void RunTransposed(Range rows) {
      using Divisor = typename Fold::Divisor;
      const int64_t length = columns_.size() * k_.channels_;
      const int64_t pitch = CeilDiv(line_, N) * N, target_row = k_.width_.targets() * k_.channels_;
      const auto lines = arena_.Take<Fold>(N * pitch), lanes = arena_.Take<Fold>(N * pitch);
      const auto pooled = arena_.Take<Fold>(N * length), spill = arena_.Take<Fold>(N * N);
      // Lanes that nothing fills are computed and dropped: keep them defined.
      for (int64_t at = 0; at < N * pitch; at += N) lines.Put(at, State<A, N>{});
      for (int64_t row = rows.begin; row < rows.end; row += N) {
        const int count = static_cast<int>(std::min<int64_t>(N, rows.end - row));
        Vec<Divisor, Fold::kDivides ? N : 1> divisors = {};
        divisors += 1;
        bool divide = false;
        for (int lane = 0; lane < count; ++lane) {
          const double divisor = Seek(row + lane);
          if constexpr (Fold::kDivides) divisors[lane] = divisor, divide |= divisor != 1;
          FoldRows(lines, lane * pitch);
        }
        for (int64_t at = 0; at < pitch; at += N)
          TransposeBlock(lines, at, pitch, lanes, at * N, N);
        for (const auto& run : plan_.runs) {
          Span span{
              0,         (run.target - columns_.begin) * pixel_, pixel_,
              run.count, k_.width_.source_step() * pixel_,       k_.width_.target_step() * pixel_};
          CombineLanes<N>(k_.fold_, lanes, pooled, span, plan_.taps.data() + run.first_tap,
                          plan_.taps.data() + run.last_tap, divide || run.divisor != 1,
                          divisors * static_cast<Divisor>(run.divisor));
        }
        const int64_t to = row * target_row + columns_.begin * k_.channels_;
        for (int64_t next = 0; length >= N && next < length; next += N) {
          const int64_t at = std::min(next, length - N);
          TransposeBlock(pooled, at * N, N, spill, 0, N);
          for (int lane = 0; lane < count; ++lane)
            k_.fold_.Put(to + lane * target_row + at, spill.template Get<N>(lane * N));
        }
        for (int lane = 0; length < N && lane < count; ++lane) {
          for (int64_t at = 0; at < length; ++at)
            k_.fold_.Put(to + lane * target_row + at, pooled.template Get<1>(at * N + lane));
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

    const WindowKernel& k_;
    const Range columns_, channels_;
    Runs plan_;
    const int64_t pixel_;  // the distance between the pixels that the width's taps read
    const int64_t line_;   // the length of a folded row
    Arena arena_;
    Scratch<Fold> plane_;
    Taps plane_taps_, row_taps_, pairs_;
    int64_t y_ = -1;
    double plane_divisor_ = 1;
  };

  Fold fold_;
  AxisTaps depth_, height_, width_;
  int64_t channels_, rows_;
  double divisor_ = 1, weight_ = 1;
  bool direct_, transposed_, by_plane_;
  int64_t tile_rows_, tile_width_, tile_channels_;
};

}  // namespace jaxpool
