// Which source positions each target position reads along one axis, forward or backward.
//
// Targets are what a step writes, and sources are what it reads. Going forward they are windows and
// elements. For a gradient they swap: each element gathers from the windows that hold it, so it is
// written once and threads never add to the same place.
#pragma once

#include <cmath>
#include <vector>

#include "../common/loops.h"

namespace jaxpool {

using Taps = std::vector<Tap>;
// A list of taps starts with room for this many, since reallocating it as it grows takes a
// noticeable part of a small problem's time.
constexpr size_t kUsualTaps = 16;

inline TapRange AllOf(const Taps& taps) { return {taps.data(), taps.data() + taps.size()}; }

// Whether this is a mean that divides each window by its own count of taps, not by a fixed number.
inline bool DividesByCount(const Operands& operands, const Windows& windows) {
  return operands.mode == Mode::kMean && windows.divisor == 0;
}

// The taps along one axis. With `backward` they are those of the gradient. With `counted`, each
// window is divided by the number of its taps that a mean counts.
class AxisTaps {
 public:
  AxisTaps(const Axis& axis, bool backward, bool counted)
      : a_(axis), backward_(backward), counted_(counted), regular_(FindRegular()) {}

  int64_t sources() const { return backward_ ? a_.out : a_.size; }
  int64_t targets() const { return backward_ ? a_.size : a_.out; }
  // An upper bound on the number of sources that one target reads.
  int64_t most_taps() const {
    if (a_.adaptive) return CeilDiv(sources(), targets()) + 1;
    return std::min(backward_ ? std::min(a_.window, CeilDiv(extent(), a_.stride)) : a_.window,
                    sources());
  }
  // Away from the borders the taps repeat: moving `target_step` targets on shifts them by
  // `source_step` sources.
  int64_t target_step() const { return backward_ ? a_.stride : 1; }
  int64_t source_step() const { return backward_ ? 1 : a_.stride; }

  // The targets whose taps are not affected by either end of the axis.
  Range regular() const { return regular_; }

  // Two targets are of one kind if their taps differ only by a shift. Each target near a border has
  // a kind of its own, and the regular ones cycle through `target_step` kinds.
  struct Kind {
    // The kind's index, from 0 to `kinds() - 1`.
    int64_t number;
    // The first target of this kind.
    int64_t first;
    // How much further on this target's sources lie than those of `first`.
    int64_t shift;
  };
  int64_t kinds() const { return targets() - repeats(); }
  Kind KindOf(int64_t target) const {
    if (repeats() == 0 || target < regular_.begin) return {target, target, 0};
    if (target >= regular_.end) return {target - repeats(), target, 0};
    const int64_t steps = FloorDiv(target - regular_.begin, target_step());
    const int64_t first = target - steps * target_step();
    return {first, first, steps * source_step()};
  }

  // What the result at `target` is divided by. For a gradient this is 1, since `Append` puts each
  // window's divisor into the weight of the tap that reads that window.
  double Divisor(int64_t target) const { return backward_ ? 1 : Count(target); }

  // The numbers of the taps of window `target` that read an element, or a boundary's copy of one,
  // and not padding. `target` is always a window here, so a gradient's targets must not be passed.
  Range TapsInside(int64_t target) const {
    if (has_boundary())
      return {TapsBefore(target, a_.count_begin), TapsBefore(target, a_.count_end)};
    return {TapsBefore(target, 0), TapsBefore(target, a_.stop)};
  }
  // The number, along this axis, of the tap that the winner `code` names.
  int64_t TapIn(int64_t code) const { return (code & a_.field) >> a_.shift; }
  int64_t window() const { return a_.window; }
  // Whether neighbouring targets may read sources that lie far apart.
  bool scatters() const { return a_.dilation > 1 || a_.boundary == Boundary::kWrap; }

  // Appends the taps of `target` to `taps`. Their offsets are source positions along this axis.
  void Append(int64_t target, Taps& taps) const {
    taps.reserve(std::max<size_t>(kUsualTaps, most_taps()));
    const auto add = [&](int64_t source, int64_t tap) {
      // A tap is fresh, and so worth prefetching, if the previous target did not reach its source.
      // Forward, that is the last stride of a window. Backward, it is a window that starts here.
      const bool fresh =
          backward_ ? tap == 0 : a_.adaptive || tap * a_.dilation + a_.stride >= extent();
      // Filled in place, since building a tap and then copying it stalls the processor.
      Tap& own = taps.emplace_back();
      own.offset = source, own.code = tap << a_.shift, own.field = a_.field, own.fresh = fresh;
      own.SetWeight(backward_ ? Coefficient(tap) / Count(source) : Coefficient(tap));
    };
    if (!backward_) {
      const Range inside = TapsInside(target);
      for (int64_t tap = inside.begin, start = Start(target); tap < inside.end; ++tap) {
        add(Source(start + tap * a_.dilation), tap);
      }
      return;
    }
    // Adds a tap for each window that reads `position`.
    const auto add_windows_over = [&](int64_t position) {
      const Range windows = Covering(position);
      // A dilated window spans many positions that it does not read. If more windows span this
      // position than a window has taps, it is quicker to try each tap than each window.
      if (windows.size() > a_.window && !a_.adaptive) {
        for (int64_t tap = a_.window - 1; tap >= 0; --tap) {
          const int64_t at = FloorDiv(position + a_.low - tap * a_.dilation, a_.stride);
          if (at >= 0 && at < a_.out && Start(at) + tap * a_.dilation == position) add(at, tap);
        }
        return;
      }
      for (int64_t at = windows.begin; at < windows.end; ++at) {
        const int64_t distance = position - Start(at), tap = FloorDiv(distance, a_.dilation);
        if (tap * a_.dilation == distance) add(at, tap);
      }
    };
    if (target < a_.stop) add_windows_over(target);
    if (!has_boundary()) return;
    // The element also gets the gradient of each copy of it that the boundary puts beyond the ends.
    for (const Range side : {Range{a_.count_begin, 0}, Range{a_.size, a_.count_end}}) {
      for (int64_t position = side.begin; position < side.end; ++position) {
        if (Source(position) == target) add_windows_over(position);
      }
    }
  }

 private:
  bool has_boundary() const { return a_.boundary != Boundary::kNone; }
  // The element that a position reads. Beyond the ends of the axis, the boundary decides that.
  int64_t Source(int64_t position) const {
    if (position >= 0 && position < a_.size) return position;
    if (a_.boundary == Boundary::kEdge) return position < 0 ? 0 : a_.size - 1;
    if (a_.boundary == Boundary::kWrap) return position - FloorDiv(position, a_.size) * a_.size;
    // A mirrored axis repeats after going there and back. The symmetric boundary holds each end
    // twice in that period (a b c c b a), and the reflecting one only once (a b c b).
    const int64_t repeats_ends = a_.boundary == Boundary::kSymmetric;
    const int64_t period = std::max<int64_t>(2 * (a_.size - 1 + repeats_ends), 1);
    const int64_t phase = position - FloorDiv(position, period) * period;
    return std::min(phase, period - repeats_ends - phase);
  }
  // A tap's weight. For a blur it is (window - 1 choose tap) / 2^(window - 1), so the weights sum
  // to 1.
  double Coefficient(int64_t tap) const {
    if (!a_.binomial) return 1;
    double ways = 1;
    for (int64_t n = 1; n <= tap; ++n) ways = ways * (a_.window - n) / n;
    return std::ldexp(ways, 1 - a_.window);
  }
  Range FindRegular() const {
    if (a_.adaptive) return {0, 0};
    // The windows from `begin` to `end` lie wholly on elements.
    const int64_t begin = std::max<int64_t>(CeilDiv(a_.low, a_.stride), 0);
    const int64_t end = std::min(FloorDiv(a_.stop + a_.low - extent(), a_.stride) + 1, a_.out);
    if (!backward_) return {std::min(begin, a_.out), end};
    // An element is regular if only those windows reach it, and the boundary makes no copy of it.
    // Up to `copied` elements at each end have copies. The 1 is for reflection, which skips the end
    // itself.
    const int64_t copied =
        has_boundary() ? std::max(-a_.count_begin, a_.count_end - a_.size) + 1 : 0;
    return {std::max<int64_t>({Start(begin - 1) + extent(), copied, 0}),
            std::min({Start(end), a_.stop, a_.size - copied})};
  }
  // How many targets are not the first of their kind.
  int64_t repeats() const { return std::max<int64_t>(regular_.size() - target_step(), 0); }
  int64_t extent() const { return a_.extent(); }
  // The position of the first tap of window `at`. It is negative in the padding before the axis.
  int64_t Start(int64_t at) const {
    return a_.adaptive ? at * a_.size / a_.out : at * a_.stride - a_.low;
  }
  // How many taps of window `at` lie at positions below `bound`.
  int64_t TapsBefore(int64_t at, int64_t bound) const {
    const int64_t taps = a_.adaptive ? CeilDiv((at + 1) * a_.size, a_.out) - Start(at) : a_.window;
    return std::clamp<int64_t>(CeilDiv(bound - Start(at), a_.dilation), 0, taps);
  }
  // What window `at` is divided by along this axis. It is at least 1, even for an empty window.
  double Count(int64_t at) const {
    if (!counted_) return 1;
    return std::max<int64_t>(TapsBefore(at, a_.count_end) - TapsBefore(at, a_.count_begin), 1);
  }
  // The windows whose extent includes `element`. With dilation, some of them do not read it.
  Range Covering(int64_t element) const {
    if (a_.adaptive) return {element * a_.out / a_.size, CeilDiv((element + 1) * a_.out, a_.size)};
    return {std::max<int64_t>(FloorDiv(element + a_.low - extent(), a_.stride) + 1, 0),
            std::min(FloorDiv(element + a_.low, a_.stride) + 1, a_.out)};
  }

  Axis a_;
  bool backward_, counted_;
  Range regular_;
};

// Combines the taps along an outer axis with those along an inner one. It appends to `pairs` one
// tap for every pairing of the two, in row-major order.
inline void AppendProduct(const Taps& outer, TapRange inner, Taps& pairs) {
  pairs.reserve(std::max<size_t>(kUsualTaps, outer.size() * inner.size()));
  for (const Tap& a : outer) {
    for (const Tap* b = inner.first; b != inner.last; ++b) {
      Tap& pair = pairs.emplace_back(*b);
      pair.offset += a.offset, pair.code |= a.code, pair.field |= a.field, pair.fresh &= a.fresh;
      pair.SetWeight(a.weight * b->weight);
    }
  }
}

}  // namespace jaxpool
