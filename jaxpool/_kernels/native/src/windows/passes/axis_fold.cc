// A pass for long windows that overlap little, over few channels.
//
// Vectors usually run across the channels, which would leave most lanes empty here. So they run
// along the window instead, and their lanes are folded together at the end, as a tree.
#include "axis_patch.h"

namespace jaxpool {
namespace {

class Folding : public AxisPatch {
 public:
  using AxisPatch::AxisPatch;

  // Pools the current patch, `t_`. That and the other inherited members are in axis_patch.h.
  void FoldAcross() {
    const auto same = [&](int64_t a, int64_t b) {
      const Range first = p_.windows.TapsInside(a), other = p_.windows.TapsInside(b);
      return first.begin == other.begin && first.end == other.end &&
             p_.windows.Divisor(a) == p_.windows.Divisor(b);
    };
    ForEachKind(t_.targets, same, [&](Range windows, double divisor) {
      const Rows from = InArray(a_.size, windows.begin * a_.stride - a_.low);
      const Rows to = InArray(a_.out, windows.begin);
      const Range taps = p_.windows.TapsInside(windows.begin);
      // One sweep can step through either the patch's lines or these windows, and a loop does the
      // other. The sweep gets the more numerous. Each pair holds the input's and the output's
      // layout.
      const Rows lines[2] = {{from.first, from.line_step, a_.stride * width_},
                             {to.first, to.line_step, width_}};
      const Rows along[2] = {{from.first, a_.stride * width_, from.line_step},
                             {to.first, width_, to.line_step}};
      if (windows.size() < t_.lines.size()) {
        FoldAlike(taps, lines[0], lines[1], t_.lines.size(), windows.size(), divisor);
      } else {
        FoldAlike(taps, along[0], along[1], windows.size(), t_.lines.size(), divisor);
      }
    });
  }

 private:
  // Folds `times` batches of `count` windows that all have the same `taps`. Within a batch the
  // windows lie `row_step` apart, and the batches `line_step` apart. A window is cut into spans of
  // neighbouring taps, each long enough to fill vectors. The spans are folded into one, element by
  // element. That one is then folded to a quarter of its length, again and again, until one row is
  // left.
  void FoldAlike(Range taps, Rows from, Rows to, int64_t count, int64_t times, double divisor) {
    // A span should fill one vector, or in a window of 64 vectors or more, from 4 to kLongestSpan.
    // `span` counts its taps, and is a power of two so that it can be quartered.
    const int64_t vectors = a_.window * width_ / loops_.lanes;
    const int64_t wanted =
        (vectors < 64 ? 1 : std::clamp<int64_t>(vectors / 64, 4, kLongestSpan)) * loops_.lanes;
    int64_t span = 1;
    while (span * width_ < wanted) span *= 2;
    // The taps from `begin` to `end` fill whole spans, and `taps_` gets the first of each span. The
    // taps before and after them go to `rest_`.
    const int64_t begin = std::min(RoundUp(taps.begin, span), taps.end);
    const int64_t end = std::max(taps.end / span * span, begin);
    taps_.clear(), rest_.clear();
    for (int64_t n = taps.begin; n < taps.end; n += n >= begin && n < end ? span : 1) {
      (n >= begin && n < end ? taps_ : rest_).push_back(p_.TapAt(n * width_, n));
    }
    // Each window has `slot` elements of scratch. One row holds the fold of `rest_`, the next
    // `span` rows hold the folded spans, and `span` more are enough for all their quartered
    // versions.
    const int64_t slot = (2 * span + 1) * width_;
    Reserve(count * slot);
    for (int64_t time = 0; time < times; ++time) {
      const int64_t source = from.first + time * from.line_step;
      Sweep spans{AllOf(taps_), source, width_, span * width_, count, from.row_step, slot};
      spans.from_ahead = kAheadBytes / loops_.source_bytes;
      p_.Load(spans, scratch_);
      if (!rest_.empty())
        p_.Load({AllOf(rest_), source, 0, width_, count, from.row_step, slot}, scratch_);
      int64_t at = width_, left = span;
      for (; left > kRadix; at += left * width_, left /= kRadix) {
        Tap parts[kRadix];
        for (int64_t n = 0; n < kRadix; ++n)
          parts[n] = p_.TapAt(n * left / kRadix * width_, n * left / kRadix);
        p_.Within({{parts, parts + kRadix},
                   at,
                   at + left * width_,
                   left / kRadix * width_,
                   count,
                   slot,
                   slot},
                  scratch_);
      }
      // The last fold takes the `left` rows that remain, and the row of `rest_` if there is one.
      Tap last[kRadix + 1];
      for (int64_t n = 0; n < left; ++n) last[n] = p_.TapAt(at + n * width_, n);
      last[left] = copy_[0];
      Sweep out{{last, last + left + !rest_.empty()},
                0,
                to.first + time * to.line_step,
                width_,
                count,
                slot,
                to.row_step};
      out.divisor = divisor;
      p_.Store(out, scratch_);
    }
  }

  // These lists are members only so that their memory is reused from call to call.
  Taps taps_, rest_;
};

}  // namespace

void FoldAcross(const AxisPass& pass, Range tasks) {
  Folding patch(pass);
  patch.ForEachPatch(tasks, [&] { patch.FoldAcross(); });
}

}  // namespace jaxpool
