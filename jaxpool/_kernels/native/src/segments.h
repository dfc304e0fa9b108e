// Pooling of groups of rows, and its gradients.
#pragma once

#include <cmath>

#include "loops/sweep.h"
#include "groups.h"

namespace jaxpool {

// The taps of some places in a list of `Groups`, made as they are needed.
struct RowTaps {
  INLINE Tap At(int64_t place) const {
    const int64_t row = order ? order[place] : place + shift;
    return {start + row * features, static_cast<int32_t>(row), -1, 1, 1, true};
  }
  INLINE Tap front() const { return At(places.begin); }
  template <class Visit>
  INLINE void Rest(Visit visit) const {
    for (int64_t place = places.begin + 1; place < places.end; ++place) visit(At(place));
  }
  Range places;
  const int32_t* order;
  int64_t shift, start, features;
};

template <class Fold>
class SegmentKernel {
  using A = typename Fold::Lane;
  using T = std::remove_pointer_t<decltype(Fold::target)>;
  static constexpr int64_t kChunk = 16;  // rows read side by side

 public:
  SegmentKernel(const Operands& operands, const Segments& segments)
      : fold_(operands),
        mode_(operands.mode),
        backward_(operands.backward()),
        s_(segments),
        groups_(std::make_shared<Groups>(segments)),
        task_work_(CeilDiv(kTaskBytes, s_.features * Fold::kInBytes)),
        ahead_(std::max(kAheadBytes / Fold::kInBytes, kChunk * s_.features)) {}

  int64_t tasks() const { return CeilDiv(s_.batch * s_.rows + groups_->size(), task_work_); }

  void operator()(Range tasks) const {
    const Range work{tasks.begin * task_work_, tasks.end * task_work_};
    s_.features >= kLanes<A> ? Run<kLanes<A>>(work) : Run<1>(work);
  }

 private:
  template <int N>
  void Run(Range work) const {
    const Fold fold = fold_;
    const Groups& groups = *groups_;
    // Backward, tasks share a long group's rows; forward, it belongs to the task where it starts.
    const int64_t begin = std::max<int64_t>(groups.After(work.begin) - backward_, 0);
    const int64_t end = groups.After(work.end), features = s_.features;
    Arena arena;
    Scratch<Fold> partials;
    int64_t batch = begin / groups.per_batch(), id = begin % groups.per_batch();
    for (int64_t group = begin; group < end; ++group) {
      const int64_t first = groups.Begin(group), last = groups.Begin(group + 1);
      Range used{first, id == s_.groups ? first : last};
      if (mode_ == Mode::kFirst) used.end = std::min(used.end, first + 1);
      if (mode_ == Mode::kLast) used.begin = std::max(used.end - 1, first);
      const A count = static_cast<A>(std::max<int64_t>(used.size(), 1));
      const A divisor = mode_ == Mode::kMean ? count : mode_ == Mode::kSqrt ? std::sqrt(count) : 1;
      const int64_t pooled = (batch * s_.groups + id) * features;
      const RowTaps taps{used, groups.order(), groups.Shift(batch, s_.rows),
                         batch * s_.rows * features, features};
      if (backward_) {
        const Range own{std::max(first, work.begin - group), std::min(last, work.end - group)};
        if constexpr (std::is_base_of_v<Linear<T, T>, Fold>)
          Back<N>(fold, taps, own, pooled, 1 / divisor);
      } else if (used.size() > kChunk) {
        if (!partials.values) partials = arena.Take<Fold>((kChunk + 1) * features);
        ReduceLong<N>(fold, taps, pooled, divisor, partials);
      } else if (used.size() > 0) {
        Reduce<N>(fold, taps, fold, pooled, divisor);
      } else if (id < s_.groups) {
        for (int64_t at = 0; at < features; ++at)
          fold.Put(pooled + at, fold.template None<1>(true));
      }
      if (++id == groups.per_batch()) id = 0, ++batch;
    }
  }

  template <int N, class To>
  INLINE void Reduce(const Fold& fold, const RowTaps& taps, const To& to, int64_t target,
                     double divisor) const {
    const int64_t spare = std::max<int64_t>(taps.features - kSlots * N, 0);
    int64_t lags[kSlots];
    EACH_SLOT(lags[slot] = std::min<int64_t>(slot * N, taps.features - N));
    for (int64_t next = 0; next < taps.features; next += kSlots * N) {
      const int64_t at = std::min(next, spare);
      State<A, N> states[kSlots];
      fold.Reduce(states, Reader<N, Fold, RowTaps>{fold, at, ahead_, lags, taps}, taps);
      if constexpr (Fold::kDivides) {
        if (divisor != 1) EACH_SLOT(fold.Divide(states[slot], Splat<A, N>(divisor)));
      }
      EACH_SLOT(to.Put(target + at + lags[slot], states[slot]));
    }
  }

  // Chunks reduce into partial results, and those into one whenever they fill the scratch.
  template <int N>
  void ReduceLong(const Fold fold, RowTaps taps, int64_t pooled, double divisor,
                  Scratch<Fold> partials) const {
    const int64_t features = taps.features, end = taps.places.end;
    Tap held[kChunk + 1];
    for (int64_t slot = 0; slot <= kChunk; ++slot)
      held[slot] = {slot * features, 0, 0, 1, 1, false};
    int64_t count = 0;
    for (int64_t place = taps.places.begin; place < end; place += kChunk) {
      if (count == kChunk) {
        Combine(fold, partials, partials, {0, held[kChunk].offset, features}, held, held + kChunk);
        std::swap(held[0], held[kChunk]);
        count = 1;
      }
      taps.places = {place, std::min(place + kChunk, end)};
      Reduce<N>(fold, taps, partials, held[count++].offset, 1);
    }
    Combine(fold, partials, fold, {0, pooled, features}, held, held + count, divisor);
  }

  template <int N>
  INLINE void Back(const Fold& fold, const RowTaps& taps, Range places, int64_t pooled,
                   double weight) const {
    const int64_t features = taps.features;
    const bool all_used = taps.places.begin <= places.begin && places.end <= taps.places.end;
    if (all_used && places.size() > 0 && features <= 2 * N) {
      // Short rows: the cotangent stays in registers.
      const State<A, N> head = fold.template Get<N>(pooled),
                        tail = fold.template Get<N>(pooled + features - N);
      for (int64_t place = places.begin; place < places.end; ++place) {
        Tap tap = taps.At(place);
        tap.SetWeight(weight);
        fold.Put(tap.offset, fold.Weighed(head, tap));
        fold.Put(tap.offset + features - N, fold.Weighed(tail, tap));
      }
      return;
    }
    for (int64_t place = places.begin; place < places.end; ++place) {
      Tap tap = taps.At(place);
      tap.SetWeight(weight);
      // Rows before the first offset are listed after the last row.
      if (tap.offset >= taps.start + s_.rows * features) tap.offset -= s_.rows * features;
      const bool is_used = taps.places.begin <= place && place < taps.places.end;
      for (int64_t next = 0; next < features; next += N) {
        const int64_t at = std::min(next, features - N);
        State<A, N> state{Vec<A, N>{}};
        if (is_used) state = fold.Weighed(fold.template Get<N>(pooled + at), tap);
        fold.template WillPut<1>(tap.offset + at + kAheadBytes / Fold::kInBytes);
        fold.Put(tap.offset + at, state);
      }
    }
  }

  Fold fold_;
  Mode mode_;
  bool backward_;
  Segments s_;
  std::shared_ptr<const Groups> groups_;
  int64_t task_work_, ahead_;
};

}  // namespace jaxpool
