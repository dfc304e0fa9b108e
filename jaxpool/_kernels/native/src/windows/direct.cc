// The forward plan of the direct driver, which makes each result of a small window in registers,
// from all its taps. The plan cuts each row of results into spans, so that the loops need no test
// for borders. See direct.h.
#include "direct_rows.h"

namespace jaxpool {
namespace {

const DirectLoops& LoopsFor(const Operands& operands, const Windows& w) {
  return Widest(&Width::direct_loops, operands, w.channels);
}

// One way to make results, with its loops and its constants: either a row at a time, or a band of
// three rows at a time (see kBandSide).
struct Form {
  Form(const Windows& w, int results, SpanLoop quick, SpanLoop careful)
      : results(results), rows(w.height.window + results - 1), quick(quick), careful(careful) {
    steps.taps = 0;
    for (int plane = 0; plane < w.depth.window; ++plane) {
      for (int row = 0; row < rows; ++row) {
        for (int column = 0; column < w.width.window; ++column) {
          steps.codes[steps.taps++] = static_cast<int32_t>((int64_t{plane} << w.depth.shift) +
                                                           (int64_t{row} << w.height.shift) +
                                                           (int64_t{column} << w.width.shift));
        }
      }
    }
    steps.from_pixel = w.width.stride * w.channels;
    steps.stride = w.width.stride;
    steps.to_pixel = w.channels;
    steps.to_row = w.width.out * w.channels;
  }

  // `results` rows of results are made at once, and they read `rows` rows of each source plane.
  int results, rows;
  SpanLoop quick, careful;
  SpanSteps steps;
};

class DirectPlan {
 public:
  DirectPlan(const Operands& operands, const Windows& w)
      : operands_(operands),
        w_(w),
        loops_(LoopsFor(operands, w)),
        bytes_(ElementBytes(operands.type)),
        band_rows_(HasBands() ? kBandSide : 1),
        bands_(CeilDiv(w.height.out, band_rows_)),
        alone_(w, 1, loops_.by_taps[Area(w)] ? loops_.by_taps[Area(w)] : loops_.any_taps,
               loops_.careful),
        band_(w, band_rows_, loops_.band, loops_.careful_band),
        tasks_(w.batch * w.depth.out * bands_, w.width.out, w.channels, BytesOfABand()),
        lookahead_(w.width.size * w.channels, band_rows_ * w.height.stride, bytes_),
        depth_(CountsAlong(w.depth, operands, w)),
        height_(CountsAlong(w.height, operands, w)),
        width_(CountsAlong(w.width, operands, w)),
        padded_pixels_(MostPaddedPixels(w, alone_.steps.from_pixel)),
        identities_(IdentityRow(operands, PaddedSpanLength(w))),
        no_mask_(operands.mask.data ? PaddedSpanLength(w) : 0) {
    if (operands.mask.data) std::memset(no_mask_.data(), 0, PaddedSpanLength(w));
    alone_.steps.identities = band_.steps.identities = identities_.data();
  }

  int64_t tasks() const { return tasks_.count(); }

  void Run(Range tasks) const {
    Queue queue;
    tasks_.ForPieces(tasks, [&](int64_t band, Range columns, Range channels) {
      const int64_t first = TakeDigit(band, bands_) * band_rows_;
      const int64_t plane = TakeDigit(band, w_.depth.out), example = band;
      if (band_rows_ > 1 && first + band_rows_ <= w_.height.out) {
        return PlanRow(band_, FindRow(band_, example, plane, first), columns, channels, queue);
      }
      for (int64_t row = first; row < std::min(first + band_rows_, w_.height.out); ++row) {
        PlanRow(alone_, FindRow(alone_, example, plane, row), columns, channels, queue);
      }
    });
    Flush(queue);
  }

 private:
  // Spans that are planned but not yet run. They are run together, to share the cost of a call.
  struct Queue {
    const Form* form = nullptr;
    int count = 0;
    Span spans[kSpansAtOnce];
  };

  // The `count` rows of the source that are read by one row of results, or by one band.
  struct Row {
    int count = 0;
    // The index of each source row's first pixel, or -1 if the row is padding.
    int64_t first_pixels[kMostDirectTaps];
    bool has_padding = false;
    // The offset of the first row of results in the target.
    int64_t to;
    double divisors[kBandSide];
  };

  bool HasBands() const {
    return loops_.band && w_.depth.window == 1 && w_.height.window == kBandSide &&
           w_.width.window == kBandSide && w_.height.stride == 1 && w_.width.stride == 1;
  }

  // The bytes that one column of a band reads and writes, for each channel. Each of its windows
  // reads the elements that no earlier window has read, and writes 1 result.
  int64_t BytesOfABand() const {
    const auto fresh = [](const Axis& a) { return std::min(a.window, a.stride); };
    return band_rows_ * (fresh(w_.depth) * fresh(w_.height) * fresh(w_.width) + 1) * bytes_;
  }

  Row FindRow(const Form& form, int64_t example, int64_t plane, int64_t first) const {
    const Axis &depth = w_.depth, &height = w_.height;
    Row row;
    for (int64_t z = plane * depth.stride - depth.low, end = z + depth.window; z < end; ++z) {
      for (int64_t y = first * height.stride - height.low, end = y + form.rows; y < end; ++y) {
        const bool is_inside = z >= 0 && z < depth.size && y >= 0 && y < height.size;
        row.first_pixels[row.count++] =
            is_inside ? ((example * depth.size + z) * height.size + y) * w_.width.size : -1;
        row.has_padding |= !is_inside;
      }
    }
    row.to = ((example * depth.out + plane) * height.out + first) * form.steps.to_row;
    for (int result = 0; result < form.results; ++result) {
      row.divisors[result] =
          SharedDivisor(operands_, w_) * depth_.Divisor(plane) * height_.Divisor(first + result);
    }
    return row;
  }

  // Cuts `columns` of a row into spans, and queues them. A window that reaches the left or the
  // right border is a span by itself.
  void PlanRow(const Form& form, const Row& row, Range columns, Range channels,
               Queue& queue) const {
    if (queue.form != &form) Flush(queue);
    queue.form = &form;
    const Range inner = width_.regular();
    for (int64_t column = columns.begin; column < columns.end;) {
      Span& span = queue.spans[queue.count];
      const bool is_inner = column >= inner.begin && column < inner.end;
      const uint32_t present = SetTaps(span, row, column, channels.begin);
      int64_t pixels = is_inner ? std::min(inner.end, columns.end) - column : 1;
      if (row.has_padding) pixels = std::min(pixels, padded_pixels_);

      // If the stride is 1 and this piece has all the channels, the span's pixels are consecutive
      // in memory, and form one stretch. A mask of pixels prevents that, since it is read pixel by
      // pixel.
      const bool is_one_stretch =
          form.steps.from_pixel == channels.size() && !MaskOfPixels(operands_);
      const int64_t leading_tap = column * w_.width.stride - w_.width.low + w_.width.window - 1;
      static_cast<Stretches&>(span) = lookahead_.For(
          is_one_stretch ? 1 : pixels, channels.size() * (is_one_stretch ? pixels : 1),
          leading_tap * w_.channels + channels.begin);
      span.to = row.to + column * w_.channels + channels.begin;
      if (operands_.mode == Mode::kMean) {
        for (int result = 0; result < form.results; ++result) {
          span.divisors[result] = row.divisors[result] * width_.Divisor(column);
        }
      }
      for (int result = 0; operands_.winner && result < form.results; ++result) {
        span.first_codes[result] = FirstCode(form.steps, present, result, form.results > 1);
      }

      column += pixels;
      if (++queue.count == kSpansAtOnce) Flush(queue);
    }
  }

  // Points the span at the taps of the window at `column`, and at their masks. It returns one bit
  // for each tap, which is set unless the tap is padding.
  uint32_t SetTaps(Span& span, const Row& row, int64_t column, int64_t channel) const {
    const int64_t start = column * w_.width.stride - w_.width.low;
    const int64_t side = w_.width.window, size = w_.width.size, channels = w_.channels;
    const char* const source = static_cast<const char*>(operands_.source);
    const uint8_t* const mask = static_cast<const uint8_t*>(operands_.mask.data);
    const uint8_t* const no_mask = reinterpret_cast<const uint8_t*>(no_mask_.data());
    const bool is_of_pixels = MaskOfPixels(operands_);
    uint32_t present = 0;
    for (int line = 0, tap = 0; line < row.count; ++line) {
      const int64_t first_pixel = row.first_pixels[line];
      for (int64_t x = start; x < start + side; ++x, ++tap) {
        const int64_t pixel = first_pixel + x, element = pixel * channels + channel;
        const bool is_inside = first_pixel >= 0 && x >= 0 && x < size;
        span.taps[tap] = is_inside ? source + element * bytes_ : identities_.data();
        if (mask) span.masks[tap] = is_inside ? mask + (is_of_pixels ? pixel : element) : no_mask;
        present |= uint32_t{is_inside} << tap;
      }
    }
    return present;
  }

  // Runs the queued spans, and runs them again with the careful loop if they may hold a NaN.
  void Flush(Queue& queue) const {
    if (queue.count == 0) return;
    const Form& form = *queue.form;
    if (!form.quick(operands_, form.steps, queue.spans, queue.count)) {
      form.careful(operands_, form.steps, queue.spans, queue.count);
    }
    queue.count = 0;
  }

  const Operands operands_;
  const Windows w_;
  const DirectLoops& loops_;
  const int64_t bytes_;
  const int band_rows_;
  const int64_t bands_;
  Form alone_, band_;
  const DirectTasks tasks_;
  const Lookahead lookahead_;
  const AxisTaps depth_, height_, width_;
  const int64_t padded_pixels_;
  const LineBuffer identities_, no_mask_;
};

}  // namespace

bool DirectTakes(const Operands& operands, const Windows& w, bool is_tuned) {
  if (operands.backward() || !ArePlain(operands, w) || operands.winner_bytes > 1) return false;
  for (const Axis* a : {&w.depth, &w.height, &w.width}) {
    if (a->window > kMostDirectTaps) return false;
  }
  if (Area(w) > kMostDirectTaps) return false;
  const DirectLoops& loops = LoopsFor(operands, w);
  return loops.by_taps[Area(w)] || (!is_tuned && loops.any_taps);
}

Job DirectJob(const Operands& operands, const Windows& w) {
  const auto plan = std::make_shared<const DirectPlan>(operands, w);
  return {plan->tasks(), [plan](Range tasks) { plan->Run(tasks); }};
}

}  // namespace jaxpool
