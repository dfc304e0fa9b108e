// How a window problem is cut into tasks, and which way its rows are made. See windows.h.
#pragma once

#include "taps.h"

namespace jaxpool {

struct Tiling {
  struct Costs {
    int64_t lanes, in_bytes, out_bytes;
    bool coded;
  };
  struct Piece {
    Range rows, columns, channels;
  };

  Tiling(const Operands& operands, const Windows& windows, Costs fold)
      : depth(Along(0, operands, windows)),
        height(Along(1, operands, windows)),
        width(Along(2, operands, windows)),
        channels(windows.channels),
        batch(windows.batch),
        rows(windows.batch * depth.targets() * height.targets()) {
    if (operands.mode == Mode::kMean && windows.divisor != 0) {
      operands.backward() ? weight = 1 / windows.divisor : divisor = windows.divisor;
    }
    const int64_t outer = depth.depth() * height.depth(), inner = width.depth();
    const bool contiguous = width.source_step() == 1 && width.target_step() == 1 &&
                            width.Regular().size() >= 64 * inner;
    transposed = channels < fold.lanes && 2 * rows >= fold.lanes && !contiguous;
    const double shrink = static_cast<double>(width.sources()) / width.targets();
    // Scratch costs about as much as this many taps.
    const double scratch = fold.coded;
    const bool few_taps =
        outer * inner <= std::min(64.0, (outer + scratch) * shrink + inner + scratch);
    direct = !transposed && (outer == 1 || few_taps);
    by_plane = !direct && outer > 9 && depth.depth() > 1 && height.depth() > 1;
    samples = transposed && !by_plane && batch >= 8 * fold.lanes ? fold.lanes : 1;
    rows = CeilDiv(batch, samples) * depth.targets() * height.targets();

    // Tiles are wide enough that the overlap between them stays a small part.
    const int64_t abreast = transposed ? fold.lanes : 1;
    const double pixel_bytes = (shrink * fold.in_bytes + fold.out_bytes) * channels;
    const auto fitting = static_cast<int64_t>((outer == 1 && direct ? kTaskBytes : kRowBytes) /
                                              (pixel_bytes * abreast));
    const int64_t overlap = CeilDiv(inner, width.source_step()) * width.target_step();
    const int64_t listable = (1 << 18) / inner;
    const int64_t widest =
        std::max<int64_t>(std::min(std::max<int64_t>(fitting, 8 * overlap), listable), 1);
    tile_width = CeilDiv(width.targets(), CeilDiv(width.targets(), widest));
    const double rows_read = static_cast<double>(depth.sources()) * height.sources() /
                             (depth.targets() * height.targets());
    const double row_bytes =
        (rows_read * shrink * fold.in_bytes + fold.out_bytes) * channels * tile_width * samples;
    const int64_t together = (by_plane ? height.targets() : 1) * abreast / samples;
    const int64_t least = std::min<int64_t>(outer, rows / 16);  // rows share their sources
    const auto worthwhile = static_cast<int64_t>(kTaskBytes / row_bytes);
    tile_rows = CeilDiv(std::max<int64_t>({worthwhile, least, 1}), together) * together;
    // Where there are too few tiles to share out, as in global pooling, split the channels too.
    const int64_t tiles = CeilDiv(rows, tile_rows) * CeilDiv(width.targets(), tile_width);
    const auto pieces = static_cast<int64_t>(
        std::min(16.0 / tiles, row_bytes * std::min(tile_rows, rows) / kTaskBytes));
    const int64_t unit = 8 * fold.lanes;
    tile_channels =
        std::min(channels, CeilDiv(channels, std::max<int64_t>(pieces, 1) * unit) * unit);

    // The same place some rows on; along a lone row, just some way on.
    const auto ahead = [&](int64_t row, int64_t bytes) {
      const int64_t least = kAheadBytes / bytes / samples;
      return height.targets() == 1 ? least : CeilDiv(least, row) * row;
    };
    source_ahead = ahead(height.source_step() * width.sources() * channels, fold.in_bytes);
    target_ahead = ahead(width.targets() * channels, fold.out_bytes);
  }

  int64_t tasks() const {
    return CeilDiv(rows, tile_rows) * CeilDiv(width.targets(), tile_width) *
           CeilDiv(channels, tile_channels);
  }

  // Removes from `tasks` the first ones that lie below one another, and returns what they cover.
  Piece Take(Range& tasks) const {
    const int64_t down = CeilDiv(rows, tile_rows), across = CeilDiv(width.targets(), tile_width);
    const int64_t first = tasks.begin % down, strip = tasks.begin / down;
    const int64_t count = std::min(tasks.size(), down - first);
    tasks.begin += count;
    const auto cover = [](int64_t first, int64_t count, int64_t tile, int64_t total) {
      return Range{first * tile, std::min((first + count) * tile, total)};
    };
    return {cover(first, count, tile_rows, rows),
            cover(strip % across, 1, tile_width, width.targets()),
            cover(strip / across, 1, tile_channels, channels)};
  }

  static AxisTaps Along(int axis, const Operands& operands, const Windows& windows) {
    return {windows.axes[axis], operands.backward(),
            operands.mode == Mode::kMean && windows.divisor == 0};
  }

  static constexpr int64_t kRowBytes = 64 << 10;  // of a tile's row; several stay in L2

  AxisTaps depth, height, width;
  int64_t channels, batch;
  int64_t rows, samples;  // each row stands for that row of this many samples
  double divisor = 1, weight = 1;
  bool direct, transposed, by_plane;
  int64_t tile_rows, tile_width, tile_channels;
  int64_t source_ahead, target_ahead;
};

}  // namespace jaxpool
