// Which source positions each target position reads along one axis, forward or backward.
#pragma once

#include <vector>

#include "loops.h"

namespace jaxpool {

using Taps = std::vector<Tap>;
// Lists start with room for this many, since growing them shows in the time of a small problem.
constexpr size_t kUsualTaps = 16;

inline TapRange AllOf(const Taps& taps) { return {taps.data(), taps.data() + taps.size()}; }

class AxisTaps {
 public:
  AxisTaps(const Axis& axis, bool backward, bool counted)
      : a_(axis), backward_(backward), counted_(counted), regular_(FindRegular()) {}

  int64_t sources() const { return backward_ ? a_.out : a_.size; }
  int64_t targets() const { return backward_ ? a_.size : a_.out; }
  int64_t most_taps() const {
    if (a_.adaptive) return CeilDiv(sources(), targets()) + 1;
    return std::min(backward_ ? std::min(a_.window, CeilDiv(extent(), a_.stride)) : a_.window,
                    sources());
  }
  // Targets this far apart have taps `source_step` apart, where both are regular.
  int64_t target_step() const { return backward_ ? a_.stride : 1; }
  int64_t source_step() const { return backward_ ? 1 : a_.stride; }

  // The targets that no border affects.
  Range regular() const { return regular_; }

  // Targets are of one kind if their taps differ only by a shift. Each target at a border has a
  // kind to itself, and the regular ones take turns at `target_step` kinds.
  struct Kind {
    int64_t number;  // below `kinds()`
    int64_t first;   // the first target of this kind
    int64_t shift;   // from the source positions that `first` reads
  };
  int64_t kinds() const { return targets() - repeats(); }
  Kind KindOf(int64_t target) const {
    if (repeats() == 0 || target < regular_.begin) return {target, target, 0};
    if (target >= regular_.end) return {target - repeats(), target, 0};
    const int64_t steps = FloorDiv(target - regular_.begin, target_step());
    const int64_t first = target - steps * target_step();
    return {first, first, steps * source_step()};
  }

  // What the result at `target` is divided by. Backward, that is in the taps' weights.
  double Divisor(int64_t target) const { return backward_ ? 1 : Count(target); }

  // Appends the taps of `target`, by rising source position.
  void Append(int64_t target, Taps& taps) const {
    taps.reserve(kUsualTaps);
    const auto add = [&](int64_t source, int64_t tap) {
      const double weight = backward_ && counted_ ? 1 / Count(source) : 1;
      const bool fresh =
          backward_ ? tap == 0 : a_.adaptive || tap * a_.dilation + a_.stride >= extent();
      taps.push_back({source, static_cast<int32_t>(tap << a_.shift), static_cast<int32_t>(a_.field),
                      weight, static_cast<float>(weight), fresh});
    };
    if (!backward_) {
      const int64_t start = Start(target), end = TapsBefore(target, a_.stop);
      for (int64_t tap = TapsBefore(target, 0); tap < end; ++tap)
        add(start + tap * a_.dilation, tap);
    } else if (target < a_.stop) {
      const Range windows = Covering(target);
      for (int64_t at = windows.begin; at < windows.end; ++at) {
        const int64_t distance = target - Start(at), tap = FloorDiv(distance, a_.dilation);
        if (tap * a_.dilation == distance) add(at, tap);
      }
    }
  }

 private:
  Range FindRegular() const {
    if (a_.adaptive) return {0, 0};
    const int64_t begin = std::max<int64_t>(CeilDiv(a_.low, a_.stride), 0);
    const int64_t end = std::min(FloorDiv(a_.stop + a_.low - extent(), a_.stride) + 1, a_.out);
    if (!backward_) return {std::min(begin, a_.out), end};
    return {std::max<int64_t>(Start(begin - 1) + extent(), 0), std::min(Start(end), a_.stop)};
  }
  // How many targets are not the first of their kind.
  int64_t repeats() const { return std::max<int64_t>(regular_.size() - target_step(), 0); }
  int64_t extent() const { return (a_.window - 1) * a_.dilation + 1; }
  int64_t Start(int64_t at) const {
    return a_.adaptive ? at * a_.size / a_.out : at * a_.stride - a_.low;
  }
  int64_t TapsBefore(int64_t at, int64_t bound) const {
    const int64_t taps = a_.adaptive ? CeilDiv((at + 1) * a_.size, a_.out) - Start(at) : a_.window;
    return std::clamp<int64_t>(CeilDiv(bound - Start(at), a_.dilation), 0, taps);
  }
  double Count(int64_t at) const {
    if (!counted_) return 1;
    return std::max<int64_t>(TapsBefore(at, a_.count_end) - TapsBefore(at, a_.count_begin), 1);
  }
  Range Covering(int64_t element) const {
    if (a_.adaptive) return {element * a_.out / a_.size, CeilDiv((element + 1) * a_.out, a_.size)};
    return {std::max<int64_t>(FloorDiv(element + a_.low - extent(), a_.stride) + 1, 0),
            std::min(FloorDiv(element + a_.low, a_.stride) + 1, a_.out)};
  }

  Axis a_;
  bool backward_, counted_;
  Range regular_;
};

// A stretch of an axis's targets, as runs that each share their taps.
struct Runs {
  struct Run {
    int64_t target, count;
    size_t first_tap, last_tap;
    double divisor;
  };

  Runs(const AxisTaps& axis, Range targets) : sources{axis.sources(), 0} {
    const Range all = axis.regular();
    const Range regular{std::max(all.begin, targets.begin), std::min(all.end, targets.end)};
    for (int64_t at = targets.begin; at < targets.end; ++at) {
      const bool repeats = regular.begin <= at && at < regular.end;
      if (repeats && at == regular.begin + axis.target_step()) {
        at = regular.end - 1;
        continue;
      }
      const int64_t count = repeats ? CeilDiv(regular.end - at, axis.target_step()) : 1;
      const size_t first = taps.size();
      axis.Append(at, taps);
      runs.push_back({at, count, first, taps.size(), axis.Divisor(at)});
      if (first == taps.size()) continue;
      sources.begin = std::min(sources.begin, taps[first].offset);
      sources.end =
          std::max(sources.end, taps.back().offset + (count - 1) * axis.source_step() + 1);
    }
    if (taps.empty()) sources = {0, 0};
  }

  TapRange TapsOf(const Run& run) const {
    return {taps.data() + run.first_tap, taps.data() + run.last_tap};
  }

  std::vector<Run> runs;
  Taps taps;
  Range sources;  // all that the runs read
};

// Every pairing of an outer tap with an inner one, in row-major order.
inline void AppendProduct(const Taps& outer, TapRange inner, Taps& pairs) {
  pairs.reserve(kUsualTaps);
  for (const Tap& a : outer) {
    for (const Tap* b = inner.first; b != inner.last; ++b) {
      const double weight = a.weight * b->weight;
      pairs.push_back({a.offset + b->offset, a.code | b->code, a.field | b->field, weight,
                       static_cast<float>(weight), a.fresh && b->fresh});
    }
  }
}

}  // namespace jaxpool
