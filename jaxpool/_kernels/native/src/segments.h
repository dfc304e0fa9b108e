// Pooling of groups of rows, given by offsets or by ids, and its gradients.
#pragma once

#include <cmath>
#include <numeric>

#include "folds.h"

namespace jaxpool {

// The rows of all batches, listed group by group. Each batch ends with one more group, its padding.
class Groups {
 public:
  explicit Groups(const Segments& s) : per_batch_(s.groups + 1), bounds_(s.batch * per_batch_ + 1) {
    s.by_offsets ? FromOffsets(s) : FromIds(s);
  }

  int64_t size() const { return bounds_.size() - 1; }
  int64_t per_batch() const { return per_batch_; }
  int64_t Begin(int64_t group) const { return bounds_[group]; }
  // The row, within its batch, at a place in the list.
  int64_t Row(int64_t batch, int64_t place, int64_t rows) const {
    if (order_) return order_[place];
    const int64_t row = place - batch * rows + first_row_[batch];
    return row < rows ? row : row - rows;
  }
  // The first group with `work` before it, where a group and a row each count as 1.
  int64_t After(int64_t work) const {
    const auto before = [&](const int64_t& bound) {
      return bound + (&bound - bounds_.data()) < work;
    };
    return std::partition_point(bounds_.begin(), bounds_.end() - 1, before) - bounds_.begin();
  }

 private:
  // Offsets that fall or leave the rows are clamped. Rows before the first wrap round to the end.
  void FromOffsets(const Segments& s) {
    for (int64_t batch = 0; batch < s.batch; ++batch) {
      const int32_t* offsets = s.guide + batch * per_batch_;
      int64_t offset = first_row_.emplace_back(std::clamp<int64_t>(offsets[0], 0, s.rows));
      for (int64_t group = 0; group < per_batch_; ++group) {
        offset = std::clamp<int64_t>(offsets[group], offset, s.rows);
        bounds_[batch * per_batch_ + group] = batch * s.rows + offset - first_row_[batch];
      }
    }
    bounds_.back() = s.batch * s.rows;
  }

  // A stable counting sort.
  void FromIds(const Segments& s) {
    const auto group = [&](int64_t batch, int64_t row) {
      const int64_t id = s.guide[batch * s.rows + row];
      return batch * per_batch_ + (id >= 0 && id < s.groups ? id : s.groups);
    };
    for (int64_t batch = 0; batch < s.batch; ++batch) {
      for (int64_t row = 0; row < s.rows; ++row) ++bounds_[group(batch, row)];
    }
    std::partial_sum(bounds_.begin(), bounds_.end(), bounds_.begin());
    order_.reset(new int32_t[s.batch * s.rows]);
    for (int64_t batch = 0; batch < s.batch; ++batch) {
      for (int64_t row = s.rows; row-- > 0;) order_[--bounds_[group(batch, row)]] = row;
    }
  }

  int64_t per_batch_;
  std::vector<int64_t> bounds_, first_row_;
  std::unique_ptr<int32_t[]> order_;
};

template <class Fold>
class SegmentKernel {
  using A = typename Fold::Lane;
  static constexpr int N = kLanes<A>;
  static constexpr int64_t kChunk = 16;  // rows read side by side

 public:
  SegmentKernel(const Operands& operands, const Segments& segments)
      : fold_(operands),
        mode_(operands.mode),
        backward_(operands.backward()),
        s_(segments),
        groups_(std::make_shared<Groups>(segments)),
        task_work_(CeilDiv(kTaskBytes, s_.features * Fold::kInBytes)) {}

  int64_t tasks() const { return CeilDiv(s_.batch * s_.rows + groups_->size(), task_work_); }

  void operator()(int64_t task) const {
    const int64_t begin = groups_->After(task * task_work_),
                  end = groups_->After((task + 1) * task_work_);
    Arena arena;
    Scratch<Fold> partials;
    int64_t batch = begin / groups_->per_batch(), id = begin % groups_->per_batch();
    for (int64_t group = begin; group < end; ++group) {
      const int64_t first = groups_->Begin(group), last = groups_->Begin(group + 1);
      Range used{first, id == s_.groups ? first : last};
      if (mode_ == Mode::kFirst) used.end = std::min(used.end, first + 1);
      if (mode_ == Mode::kLast) used.begin = std::max(used.end - 1, first);
      const double count = std::max<int64_t>(used.size(), 1);
      const double divisor = mode_ == Mode::kMean   ? count
                             : mode_ == Mode::kSqrt ? std::sqrt(count)
                                                    : 1;
      const int64_t pooled = (batch * s_.groups + id) * s_.features;
      if (backward_) {
        s_.features >= N ? Back<N>(batch, {first, last}, used, pooled, 1 / divisor)
                         : Back<1>(batch, {first, last}, used, pooled, 1 / divisor);
      } else if (id < s_.groups) {
        if (used.size() > kChunk && !partials.values)
          partials = arena.Take<Fold>((kChunk + 1) * s_.features);
        Reduce(batch, used, pooled, divisor, partials);
      }
      if (++id == groups_->per_batch()) id = 0, ++batch;
    }
  }

 private:
  Tap* List(int64_t batch, int64_t begin, int64_t end, Tap* tap) const {
    for (int64_t place = begin; place < end; ++place) {
      const int64_t row = groups_->Row(batch, place, s_.rows);
      *tap++ = {(batch * s_.rows + row) * s_.features, static_cast<int32_t>(row), -1, 1};
    }
    return tap;
  }

  void Reduce(int64_t batch, Range places, int64_t pooled, double divisor,
              Scratch<Fold> partials) const {
    const int64_t features = s_.features;
    Tap taps[kChunk], held[kChunk + 1];
    if (places.size() == 0) {
      for (int64_t at = 0; at < features; ++at)
        fold_.Put(pooled + at, fold_.template None<1>(true));
      return;
    }
    if (places.size() <= kChunk) {
      return Combine(fold_, fold_, fold_, {0, pooled, features}, taps,
                     List(batch, places.begin, places.end, taps), divisor);
    }
    for (int64_t slot = 0; slot <= kChunk; ++slot) held[slot] = {slot * features, 0, 0, 1};
    int64_t count = 0;
    for (int64_t place = places.begin; place < places.end; place += kChunk) {
      if (count == kChunk) {
        Combine(fold_, partials, partials, {0, held[kChunk].offset, features}, held, held + kChunk);
        std::swap(held[0], held[kChunk]);
        count = 1;
      }
      const Tap* last = List(batch, place, std::min(place + kChunk, places.end), taps);
      Combine(fold_, fold_, partials, {0, held[count++].offset, features}, taps, last);
    }
    Combine(fold_, partials, fold_, {0, pooled, features}, held, held + count, divisor);
  }

  template <int kWidth>
  void Back(int64_t batch, Range places, Range used, int64_t pooled, double weight) const {
    const Fold fold = fold_;
    const int64_t features = s_.features;
    for (int64_t place = places.begin; place < places.end; ++place) {
      Tap tap;
      List(batch, place, place + 1, &tap);
      tap.weight = weight;
      const bool is_used = used.begin <= place && place < used.end;
      for (int64_t next = 0; next < features; next += kWidth) {
        const int64_t at = std::min(next, features - kWidth);
        State<A, kWidth> state = {};
        if (is_used) state = fold.template Get<kWidth>(pooled + at), fold.Weigh(state, tap);
        fold.Put(tap.offset + at, state);
      }
    }
  }

  Fold fold_;
  Mode mode_;
  bool backward_;
  Segments s_;
  std::shared_ptr<const Groups> groups_;
  int64_t task_work_;
};

}  // namespace jaxpool
