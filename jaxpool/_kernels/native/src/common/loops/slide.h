// The loop for long windows, after van Herk, and Gil and Werman.
//
// Folding each window by itself would cost the window's length for every result. Here the rows are
// cut into blocks as long as a window, so each window is a suffix of one block followed by a prefix
// of the next. A result then costs three joins: one to extend a suffix by a row, one to extend a
// prefix, and one to join the two. Unlike a running total, this never subtracts, so it works for a
// max and a NaN spoils only its own windows.
#pragma once

#include "access.h"

namespace jaxpool::JAXPOOL_WIDTH {

template <class Fold>
void RunSlide(const Operands& operands, const Slide& slide) {
  constexpr int N = kLanes<typename Fold::Lane>;
  const InScratch<Fold> scratch(operands, slide.scratch);
  const int64_t rows = slide.rows, length = slide.length, window = slide.window;
  const int64_t step = slide.code_step;
  for (int64_t first = 0; first < rows; first += window) {
    const int64_t results = std::min(window, rows - first);
    for (int64_t next = 0; next < length; next += N) {
      const int64_t at = first * length + std::min(next, length - N);
      const int64_t from = slide.from + at, to = slide.to + at;
      // Going up the block, `end` is the fold of the suffix that starts at `row`.
      auto end = scratch.Get(from + (window - 1) * length);
      for (int64_t row = window - 1;;) {
        if (row < results) scratch.Put(to + row * length, end);
        if (--row < 0) break;
        end = Fold::Join(scratch.Get(from + row * length), end, step);
      }
      if (results == 1) continue;
      // Going down the next block, `start` is the fold of its first `row` rows, which completes the
      // window that starts at `row`.
      auto start = scratch.Get(from + window * length);
      for (int64_t row = 1;;) {
        const auto earlier = scratch.Get(to + row * length);
        scratch.Put(to + row * length, Fold::Join(earlier, start, (window - row) * step));
        if (++row == results) break;
        start =
            Fold::Join(start, scratch.Get(from + (window + row - 1) * length), (row - 1) * step);
      }
    }
  }
}

}  // namespace jaxpool::JAXPOOL_WIDTH
