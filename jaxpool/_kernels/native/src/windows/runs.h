// Groups the results along one axis into runs. The results of a run read the same taps, each
// shifted by a constant step, so one list of taps and one call of a loop serve them all.
#pragma once

#include "taps.h"

namespace jaxpool {

struct Runs {
  struct Run {
    int64_t target, count;
    size_t first_tap, last_tap;
    double divisor;
  };

  // Lists the runs of `targets`. Their taps' offsets count from `first_source`. With `packed`, they
  // also skip the gaps between the ranges in `sources`, as a copy of just those ranges does.
  Runs(const AxisTaps& axis, Range targets, bool packed) {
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
    }
    ListSources(axis.source_step(), packed && axis.scatters());
    for (Tap& tap : taps) tap.offset = Packed(tap.offset);
  }

  TapRange TapsOf(const Run& run) const {
    return {taps.data() + run.first_tap, taps.data() + run.last_tap};
  }

  std::vector<Run> runs;
  Taps taps;
  // The source positions that the runs read, as sorted ranges that do not touch.
  std::vector<Range> sources;
  int64_t first_source = 0, source_count = 0;

 private:
  // A gap between two ranges of sources is read anyway if it is narrower than this, since skipping
  // it would cost more.
  static constexpr int64_t kLeastGap = 16;

  void ListSources(int64_t step, bool with_gaps) {
    for (const Run& run : runs) {
      for (size_t tap = run.first_tap; tap < run.last_tap; ++tap) {
        const Range read{taps[tap].offset, taps[tap].offset + (run.count - 1) * step + 1};
        if (with_gaps || sources.empty()) sources.push_back(read);
        Range& last = sources.back();
        last = {std::min(last.begin, read.begin), std::max(last.end, read.end)};
      }
    }
    if (sources.empty()) return;
    std::sort(sources.begin(), sources.end(), [](Range a, Range b) { return a.begin < b.begin; });
    size_t last = 0;
    for (const Range read : sources) {
      if (read.begin >= sources[last].end + kLeastGap) sources[++last] = read;
      sources[last].end = std::max(sources[last].end, read.end);
    }
    sources.resize(last + 1);
    first_source = sources[0].begin;
    for (const Range read : sources) source_count += read.size();
  }

  int64_t Packed(int64_t position) const {
    int64_t before = 0;
    for (const Range read : sources) {
      if (position < read.end) return before + position - read.begin;
      before += read.size();
    }
    return before;
  }
};

}  // namespace jaxpool
