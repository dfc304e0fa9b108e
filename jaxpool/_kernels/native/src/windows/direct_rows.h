// How the direct driver cuts an array into tasks, and how far ahead it prefetches. Its forward pass
// and its gradient share both.
#pragma once

#include "direct.h"
#include "drivers.h"

namespace jaxpool {

// How far ahead each tap is prefetched. Rows that the tap skips, as with a stride along the height,
// do not count towards this distance.
constexpr int64_t kDirectAheadBytes = 4 << 10;
// An absent tap reads a constant row in place of the input. Spans that have one are limited to this
// many elements, so that the row can be short.
constexpr int64_t kLongestPaddedSpan = 4096;
// A pixel with more channels than this is cut into pieces.
constexpr int64_t kWidestDirectPixel = 2048;
// How many spans are planned before one call of a loop runs them. If the loop meets a NaN, all of
// them are run again with the careful join.
constexpr int kSpansAtOnce = 16;

// Cuts the direct driver's work into tasks. The work is a grid of `rows` by `columns` results or
// cells, and making one of them reads and writes `bytes` bytes for each channel. A piece is some
// columns and channels of one row, and a task is a few consecutive pieces.
class DirectTasks {
 public:
  DirectTasks(int64_t rows, int64_t columns, int64_t channels, int64_t bytes)
      : channels_(channels, kWidestDirectPixel, /*unit=*/kLineBytes),
        columns_(columns, kTaskBytes / (bytes * channels_.largest())),
        pieces_(rows * columns_.count() * channels_.count()),
        in_a_task_(std::max<int64_t>(
            kTaskBytes / (bytes * channels_.largest() * columns_.largest()), 1)) {}

  int64_t count() const { return CeilDiv(pieces_, in_a_task_); }

  // Calls `visit(row, columns, channels)` on each piece of `tasks`.
  template <class Visit>
  void ForPieces(Range tasks, Visit visit) const {
    const int64_t end = std::min(tasks.end * in_a_task_, pieces_);
    for (int64_t piece = tasks.begin * in_a_task_; piece < end; ++piece) {
      int64_t rest = piece;
      const Range channels = channels_[TakeDigit(rest, channels_.count())];
      const Range columns = columns_[TakeDigit(rest, columns_.count())];
      visit(rest, columns, channels);
    }
  }

 private:
  Pieces channels_, columns_;
  int64_t pieces_, in_a_task_;
};

// The length, in elements, of the constant row that absent taps read. It covers any span that has
// such a tap. That includes one piece of a pixel's channels, which rounding can make up to
// `2 * kLineBytes` elements longer than kWidestDirectPixel.
inline int64_t PaddedSpanLength(const Windows& w) {
  const int64_t whole_row = (w.width.size + w.width.stride) * w.channels;
  return std::min(std::max(kLongestPaddedSpan, kWidestDirectPixel + 2 * kLineBytes), whole_row);
}

// The most pixels that a span with an absent tap may have, if they lie `step` elements apart.
inline int64_t MostPaddedPixels(const Windows& w, int64_t step) {
  return std::max<int64_t>(PaddedSpanLength(w) / step, 1);
}

// Works out the distances at which a span prefetches (see `Stretches` in direct.h). After it has
// read one row, a tap next reads the row `rows_per_step` further down. So a prefetch that passes
// the end of a row must skip the rows in between.
class Lookahead {
 public:
  Lookahead(int64_t row_length, int64_t rows_per_step, int64_t element_bytes) {
    const int64_t elements = kDirectAheadBytes / element_bytes;
    skipped_ = (rows_per_step - 1) * row_length;
    ahead_ = elements + elements / row_length * skipped_;
    turn_ = row_length - elements % row_length;
  }

  // The extent and prefetch distances of a span whose last tap starts `start` elements into its
  // row.
  Stretches For(int64_t pixels, int64_t length, int64_t start) const {
    return {pixels, length, ahead_, turn_ - start, ahead_ + skipped_};
  }

 private:
  int64_t skipped_, ahead_, turn_;
};

}  // namespace jaxpool
