// The three ways to make a tile of a pass: sliding, folding across, and scattering.
#include "axis_pass.h"

#include <cstring>
#include <numeric>

namespace jaxpool {
namespace {

constexpr int64_t kRadix = 4;

class TileMaker {
 public:
  explicit TileMaker(const AxisPass& pass)
      : p_(pass), a_(pass.a), loops_(pass.dispatch->widest()), copy_{pass.TapAt(0, 0)} {}

  void Run(const AxisPass::Tile& tile) {
    t_ = tile, width_ = tile.inner.size();
    if (p_.dispatch->operands().step == Step::kRoute) return Scatter();
    if (p_.folds_across()) return FoldAcross();
    SlideAlong();
  }

 private:
  // Where some of a tile's rows lie, on either side of a sweep.
  struct Rows {
    int64_t first, row_step, line_step;
  };

  Rows InArray(int64_t size, int64_t row) const {
    return {(t_.lines.begin * size + row) * p_.inner + t_.inner.begin, p_.inner, size * p_.inner};
  }

  void Reserve(int64_t elements) {
    if (elements > reserved_) scratch_ = ScratchBuffer(loops_, reserved_ = elements);
  }

  // Calls `run` with sweeps that cover `count` rows of all the lines.
  template <class Run>
  void Cover(const Taps& taps, Rows from, Rows to, int64_t count, double divisor, Run run) const {
    Sweep sweep{AllOf(taps), from.first, to.first, width_};
    sweep.divisor = divisor;
    if (count == 1 || (from.row_step == width_ && to.row_step == width_)) {
      sweep.length *= count;
      sweep.count = t_.lines.size(), sweep.from_step = from.line_step, sweep.to_step = to.line_step;
      return run(sweep);
    }
    sweep.count = count, sweep.from_step = from.row_step, sweep.to_step = to.row_step;
    for (int64_t line = 0; line < t_.lines.size(); ++line) {
      run(sweep);
      sweep.from += from.line_step, sweep.to += to.line_step;
    }
  }
  void Load(Rows from, Rows to, int64_t count, double divisor = 1) const {
    Cover(copy_, from, to, count, divisor, [&](const Sweep& s) { p_.Load(s, scratch_); });
  }
  void Store(const Taps& taps, Rows from, Range targets, double divisor = 1) const {
    Cover(taps, from, InArray(p_.targets(), targets.begin), targets.size(), divisor,
          [&](const Sweep& s) { p_.Store(s, scratch_); });
  }
  void Blank(Rows rows, int64_t count) const {
    Cover({}, rows, rows, count, 1, [&](const Sweep& s) { p_.Within(s, scratch_); });
  }

  // Cuts `windows` into stretches that `same` tells apart. All the regular ones are alike.
  template <class Same, class Visit>
  void ForEachKind(Range windows, Same same, Visit visit) const {
    const Range regular = p_.windows.regular();
    for (int64_t first = windows.begin, end; first < windows.end; first = end) {
      for (end = first; end < windows.end && same(first, end);) {
        end = end >= regular.begin && end < regular.end ? regular.end : end + 1;
      }
      end = std::min(end, windows.end);
      visit(Range{first, end}, p_.divisor * p_.windows.Divisor(first));
    }
  }
  template <class Visit>
  void ForEachDivisor(Range windows, Visit visit) const {
    const auto& all = p_.windows;
    ForEachKind(
        windows, [&](int64_t a, int64_t b) { return all.Divisor(a) == all.Divisor(b); }, visit);
  }

  // The windows that reach the tile's elements.
  Range Covering() const {
    return {std::max<int64_t>(FloorDiv(t_.targets.begin + a_.low - a_.extent(), a_.stride) + 1, 0),
            std::min(FloorDiv(t_.targets.end - 1 + a_.low, a_.stride) + 1, a_.out)};
  }
  // Stores the gradient. Elements that were cropped have none.
  void StoreElements(const Taps& taps, int64_t line_step) const {
    const int64_t stop = std::clamp(a_.stop, t_.targets.begin, t_.targets.end);
    Store(taps, {0, width_, line_step}, {t_.targets.begin, stop});
    Store({}, {0, width_, line_step}, {stop, t_.targets.end});
  }

  // Writes the lines out with their padding, and folds the window that starts at every row. The
  // gradient of a sum is a sum too: of the cotangents, with zeros between them.
  void SlideAlong() {
    const int64_t step = p_.backward() ? 1 : a_.stride;
    const int64_t rows = (t_.targets.size() - 1) * step + a_.extent(), line = rows * width_;
    // Each level has a region, with room for a slide to read whole rows.
    const int64_t all = t_.lines.size() * line;
    int64_t levels = 0;
    for (int64_t span = 1; Widens(span); span *= kRadix) ++levels;
    const int64_t region = all + (std::min(a_.dilation, rows) * width_ << 2 * levels);
    Reserve((levels + 2) * region);

    if (p_.backward()) {
      Blank({0, width_, line}, rows);
      const int64_t origin = t_.targets.begin + a_.low - a_.extent() + 1;
      ForEachDivisor(Covering(), [&](Range windows, double divisor) {
        const Rows to{(windows.begin * a_.stride - origin) * width_, a_.stride * width_, line};
        Load(InArray(a_.out, windows.begin), to, windows.size(), divisor);
      });
      return StoreElements(FoldAtEveryRow(all, region), line);
    }
    const int64_t origin = t_.targets.begin * a_.stride - a_.low;
    const int64_t begin = std::clamp<int64_t>(-origin, 0, rows);
    const int64_t end = std::clamp(a_.stop - origin, begin, rows);
    Blank({0, width_, line}, begin);
    Load(InArray(a_.size, origin + begin), {begin * width_, width_, line}, end - begin);
    Blank({end * width_, width_, line}, rows - end);
    const Taps& taps = FoldAtEveryRow(all, region);
    ForEachDivisor(t_.targets, [&](Range windows, double divisor) {
      const int64_t first = (windows.begin - t_.targets.begin) * step * width_;
      Store(taps, {first, step * width_, line}, windows, divisor);
    });
  }

  // Whether taps that each stand for `span` still lie too close for a vector between them.
  bool Widens(int64_t span) const {
    return span * a_.dilation * width_ < loops_.lanes && a_.window / span > kRadix;
  }

  // Returns a few taps that together make the window at any row. Results go to the next region.
  const Taps& FoldAtEveryRow(int64_t length, int64_t region) {
    int64_t span = 1, at = 0;
    const auto tap = [&](int64_t number) {
      return p_.TapAt(at + number * span * a_.dilation * width_, number * span);
    };
    taps_.clear();
    for (; Widens(span); span *= kRadix, at += region) {
      const int64_t count = a_.window / span;
      for (int64_t rest = count / kRadix * kRadix; rest < count; ++rest) taps_.push_back(tap(rest));
      const Tap group[kRadix] = {tap(0), tap(1), tap(2), tap(3)};
      length -= group[kRadix - 1].offset - at;
      p_.Within({{group, group + kRadix}, 0, at + region, length}, scratch_);
    }
    const int64_t count = a_.window / span, row = span * a_.dilation * width_;
    if (count <= kRadix) {
      for (int64_t number = 0; number < count; ++number) taps_.push_back(tap(number));
      return taps_;
    }
    const int64_t rows = CeilDiv(length, row);
    p_.Within({{}, 0, at + length, rows * row - length}, scratch_);
    const Slide slide{scratch_, at, at + region, rows - count + 1, row, count, tap(1).code};
    loops_.slide(p_.dispatch->operands(), slide);
    taps_.push_back(p_.TapAt(at + region, 0));
    return taps_;
  }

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

  // Folds `times` batches of `count` windows. Each is cut into spans that fill vectors; the spans
  // are folded onto one another, and then that span onto itself.
  void FoldAlike(Range taps, Rows from, Rows to, int64_t count, int64_t times, double divisor) {
    const int64_t wanted = (a_.window * width_ >= 64 * loops_.lanes ? 4 : 1) * loops_.lanes;
    int64_t span = 1;
    while (span * width_ < wanted) span *= 2;
    const int64_t begin = std::min(RoundUp(taps.begin, span), taps.end);
    const int64_t end = std::max(taps.end / span * span, begin);
    taps_.clear(), rest_.clear();
    for (int64_t n = taps.begin; n < taps.end; n += n >= begin && n < end ? span : 1) {
      (n >= begin && n < end ? taps_ : rest_).push_back(p_.TapAt(n * width_, n));
    }
    // A window's slot holds the taps that are left over, and then each ever shorter span.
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

  // The gradient of max and min: each window adds its cotangent at its winner.
  void Scatter() {
    const Range windows = Covering();
    const int64_t line = t_.targets.size() * width_, all = t_.lines.size() * line;
    Reserve(all + t_.lines.size() * windows.size() * width_);
    Load(InArray(a_.out, windows.begin), {all, width_, windows.size() * width_}, windows.size());
    loops_.lane_bytes == 8 ? AddAtWinners<double, int64_t>(windows, all)
                           : AddAtWinners<float, int32_t>(windows, all);
    StoreElements(copy_, line);
  }

  // Among windows that share elements, the winner never moves back. So each element's windows
  // follow one another, and their total can stay in a register, where it is wider than a float.
  // They agree on the other axes' taps, which go on to the next pass. What no window chose in
  // the last pass has the code 0.
  template <class Lane, class Code>
  void AddAtWinners(Range windows, int64_t all) const {
    Lane* const values = static_cast<Lane*>(scratch_.values);
    Code* const codes = static_cast<Code*>(scratch_.codes);
    std::memset(values, 0, all * sizeof(Lane)), std::memset(codes, 0, all * sizeof(Code));
    const uint64_t rows = t_.targets.size(), window = a_.window;
    const int64_t width = width_, field = a_.field, shift = a_.shift, dilation = a_.dilation;
    const int64_t apart = std::min(dilation / std::gcd(dilation, a_.stride), windows.size());
    const int64_t step = apart * a_.stride, size = windows.size() * width;
    for (int64_t line = 0; line < t_.lines.size(); ++line) {
      const int64_t from = all + line * size;
      for (int64_t first = 0; first < apart; ++first) {
        for (int64_t lane = 0; lane < width; ++lane) {
          int64_t start = (windows.begin + first) * a_.stride - a_.low - t_.targets.begin;
          uint64_t latest = rows;
          double total = 0;
          const int64_t to = line * rows * width + lane;
          for (int64_t at = from + first * width + lane; at < from + size;
               at += apart * width, start += step) {
            const uint64_t tap = (codes[at] & field) >> shift, row = start + tap * dilation;
            if (row != latest) {
              if (tap >= window || row >= rows) continue;
              if (latest < rows) values[to + latest * width] += total;
              latest = row, total = 0;
            }
            total += values[at];
            codes[to + row * width] |= codes[at];
          }
          if (latest < rows) values[to + latest * width] += total;
        }
      }
    }
  }

  const AxisPass& p_;
  const Axis& a_;
  const Loops& loops_;
  const Taps copy_;

  AxisPass::Tile t_{};
  int64_t width_ = 0;

  // Members only to keep their memory.
  ScratchBuffer scratch_;
  int64_t reserved_ = 0;
  Taps taps_, rest_;
};

}  // namespace

void RunAxisPass(const AxisPass& pass, Range tasks) {
  TileMaker maker(pass);
  for (int64_t task = tasks.begin; task < tasks.end; ++task) maker.Run(pass.TileOf(task));
}

}  // namespace jaxpool
