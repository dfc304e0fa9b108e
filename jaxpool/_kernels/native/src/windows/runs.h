// Groups the results along one axis into runs. The results of a run read the same taps, each
// shifted by a constant step, so one list of taps and one call of a loop serve them all.
#pragma once

#include "taps.h"

namespace jaxpool {

struct Runs {
  struct Run {
    // The run has `count` results. The first is `target`, and they lie `target_step()` apart.
    int64_t target, count;
    // The range of `taps` that the first result reads.
    size_t first_tap, last_tap;
    double divisor;
  };

  // Lists the runs that make the results `targets`. A tap's offset is its source position minus
  // `first_source`. Pass `packed` if the taps will read a copy that holds only the ranges in
  // `sources`, end to end. The offsets are then positions in that copy.
  Runs(const AxisTaps& axis, Range targets, bool packed) {
    const Range all = axis.regular();
    const Range regular{std::max(all.begin, targets.begin), std::min(all.end, targets.end)};
    for (int64_t at = targets.begin; at < targets.end; ++at) {
      const bool repeats = regular.begin <= at && at < regular.end;
      // The first `target_step()` regular results each start a run, and those runs hold all the
      // rest.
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

  // Fills `sources`, `first_source` and `source_count`. Without `with_gaps`, `sources` is a single
  // range that covers everything read.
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

  // Where a source position lies once the ranges in `sources` are put end to end.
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
