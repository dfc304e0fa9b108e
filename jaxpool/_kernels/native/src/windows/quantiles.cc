// Sliding quantiles, such as the median.
//
// To select within each window would cost its area for every result. Here a patch's elements are
// sorted once and replaced by their ranks, and a window is a set of ranks, one bit for each. Moving
// the window changes only the ranks at its edges, as in Huang's sliding histogram, and the new
// quantile lies a few members of the set away from the previous one. So a result costs the window's
// side, and not its area.
#include <array>
#include <numeric>
#include <vector>

#include "../common/jobs.h"

namespace jaxpool {
namespace {

// One number for each of the depth, the height and the width.
using Triple = std::array<int64_t, 3>;

// The ranks that a window holds, one bit each. `cursor_` is the rank that was last selected, and
// `below_` counts the ranks in the set that are less than it.
class RankSet {
 public:
  void Reset(int64_t ranks) { words_.assign(ranks / 64 + 1, 0), cursor_ = below_ = 0; }
  // Adds a rank to the set if `sign` is 1, and removes it if `sign` is -1.
  void Flip(int32_t rank, int sign) {
    words_[rank >> 6] ^= uint64_t{1} << (rank & 63), below_ += rank < cursor_ ? sign : 0;
  }
  // Returns the least rank in the set that is at least `rank`. There must be one.
  int32_t From(int32_t rank) const {
    uint64_t word = words_[rank >> 6] >> (rank & 63);
    while (!word) rank = (rank | 63) + 1, word = words_[rank >> 6];
    return rank + __builtin_ctzll(word);
  }
  // Returns the rank in the set that has `place` others below it, by stepping the cursor there.
  int32_t Select(int32_t place) {
    for (; below_ > place; --below_) cursor_ = UpTo(cursor_ - 1);
    for (cursor_ = From(cursor_); below_ < place; ++below_) cursor_ = From(cursor_ + 1);
    return cursor_;
  }

 private:
  // Returns the greatest rank in the set that is at most `rank`. There must be one.
  int32_t UpTo(int32_t rank) const {
    uint64_t word = words_[rank >> 6] << (63 - (rank & 63));
    while (!word) rank = (rank & ~63) - 1, word = words_[rank >> 6];
    return rank - __builtin_clzll(word);
  }

  std::vector<uint64_t> words_;
  int32_t cursor_, below_;
};

// The geometry that all patches share. The elements that a patch reads form a box, and offsets are
// row-major positions in that box.
struct Layout {
  // The elements that a window loses and gains when it moves by one stride, as offsets from where
  // it started.
  struct Move {
    std::vector<int32_t> left, entered;
  };

  // Where the quantile lies among a window's sorted elements: at index `below`, or if `is_between`,
  // between that element and the next.
  struct Place {
    int32_t below;
    bool is_between;
  };

  Layout(const Windows& w, int64_t quantile) : axes{w.depth, w.height, w.width} {
    for (int at = 0; at < 3; ++at) {
      const Axis& a = axes[at];
      // Two neighbouring patches both sort the elements that they share, so a patch spans at least
      // twice that overlap. It also aims for at least 1,024 results: 32 by 32, or 1 by 1,024 if
      // windows are one row high. Along the depth it always has one result.
      const int64_t least = at == 0 ? 1 : w.height.window > 1 ? 32 : at == 1 ? 1 : 1024;
      const int64_t wanted = at == 0 ? 1 : std::max(2 * (a.extent() - 1) / a.stride, least);
      patches[at] = CeilDiv(a.out, wanted), results[at] = CeilDiv(a.out, patches[at]);
      box[at] = (results[at] - 1) * a.stride + a.extent();
    }
    for (int64_t number = 0; number < w.depth.window * w.height.window * w.width.window; ++number) {
      const int64_t row = number / w.width.window;
      if (!w.footprint.empty() && w.footprint[number] != '1') continue;
      taps.push_back(Offset({row / w.height.window * w.depth.dilation,
                             row % w.height.window * w.height.dilation,
                             number % w.width.window * w.width.dilation}));
    }
    // The quantile of n elements lies at position (n - 1) * quantile / kScale. That is built up one
    // element at a time, with a remainder, since the product could overflow.
    places.resize(taps.size() + 1);
    for (int64_t count = 2, rest = 0; count < static_cast<int64_t>(places.size()); ++count) {
      const bool moves_on = (rest += quantile) >= Quantiles::kScale;
      rest -= moves_on * Quantiles::kScale;
      places[count] = {places[count - 1].below + moves_on, rest != 0};
    }
    across = results[2] > 1 ? MoveBy(w.width.stride) : Move{};
    down = results[1] > 1 ? MoveBy(w.height.stride * box[2]) : Move{};
  }

  int64_t Offset(Triple at) const { return (at[0] * box[1] + at[1]) * box[2] + at[2]; }

  // The `Move` of a window whose start advances by `step` offsets in the box.
  Move MoveBy(int32_t step) const {
    Move move;
    for (const int32_t tap : taps) {
      if (!std::binary_search(taps.begin(), taps.end(), tap - step)) move.left.push_back(tap);
      if (!std::binary_search(taps.begin(), taps.end(), tap + step))
        move.entered.push_back(tap + step);
    }
    return move;
  }

  // The winner that names the tap at `offset` from a window's start.
  int32_t Winner(int32_t offset) const {
    int32_t winner = 0;
    for (int at = 2; at >= 0; offset /= box[at--]) {
      winner |= offset % box[at] / axes[at].dilation << axes[at].shift;
    }
    return winner;
  }

  std::array<Axis, 3> axes;
  // Along each axis: the number of patches, the results in a patch, and the positions that it
  // reads.
  Triple patches, results, box;
  // The offsets of a window's taps from its start, in increasing order.
  std::vector<int32_t> taps;
  // Entry n is the quantile's place in a window that has n elements present.
  std::vector<Place> places;
  Move across, down;
};

class Patch {
 public:
  Patch(const Layout& layout, const Quantiles& quantiles, int64_t channels)
      : l_(layout), m_(quantiles), channels_(channels) {}

  // Finds the quantiles of one channel of the patch whose first result is at `first`. The window
  // snakes along the rows in alternate directions, so its set of ranks is built only once.
  void Run(int64_t sample, int64_t channel, Triple first) {
    const auto& [depth, height, width] = l_.axes;
    const int64_t rows = std::min(l_.results[1], height.out - first[1]);
    const int64_t columns = std::min(l_.results[2], width.out - first[2]);
    if (rows <= 0 || columns <= 0) return;
    Load(m_.keys + sample * depth.size * height.size * width.size * channels_ + channel, first);
    Rank();
    int64_t x = 0, at = 0;
    Flip(l_.taps, at, 1);
    for (int64_t y = 0, way = 1;; way = -way) {
      const int64_t row = (sample * depth.out + first[0]) * height.out + first[1] + y;
      for (int64_t done = 1;; ++done, x += way) {
        Write((row * width.out + first[2] + x) * channels_ + channel, at);
        if (done == columns) break;
        // A move to the left undoes the move to the right that starts one stride further left.
        const int64_t from = way > 0 ? at : at - width.stride;
        Flip(l_.across.left, from, -way), Flip(l_.across.entered, from, way);
        at += way * width.stride;
      }
      if (++y == rows) break;
      Flip(l_.down.left, at, -1), Flip(l_.down.entered, at, 1);
      at += height.stride * l_.box[2];
    }
  }

 private:
  struct Element {
    int32_t key, offset;
  };

  // Fills `sorted_`, not yet in order, with the key and the offset of each position in the patch's
  // box. Padding gets the key kAbsent.
  void Load(const int32_t* keys, Triple first) {
    const auto source = [&](int at, int64_t step) {
      const int64_t position = first[at] * l_.axes[at].stride - l_.axes[at].low + step;
      return position < l_.axes[at].stop ? position : -1;
    };
    sorted_.resize(l_.box[0] * l_.box[1] * l_.box[2]);
    int32_t offset = 0;
    for (int64_t row = 0; row < l_.box[0] * l_.box[1]; ++row) {
      const int64_t z = source(0, row / l_.box[1]), y = source(1, row % l_.box[1]);
      const int64_t start = (z * l_.axes[1].size + y) * l_.axes[2].size;
      for (int64_t column = 0; column < l_.box[2]; ++column, ++offset) {
        const int64_t x = source(2, column);
        sorted_[offset] = {(z | y | x) < 0 ? Quantiles::kAbsent : keys[(start + x) * channels_],
                           offset};
      }
    }
  }

  // Ranks the patch's elements with a radix sort. That is stable, so the first of several equal
  // elements gets the lowest rank.
  void Rank() {
    // One byte of a key. Flipping the sign bit makes signed keys sort as unsigned ones.
    const auto digit = [](Element e, int place) {
      return (e.key ^ 0x80000000u) >> 8 * place & 255;
    };
    const int32_t size = sorted_.size();
    int32_t starts[4][256] = {};
    for (const Element e : sorted_) {
      for (int place = 0; place < 4; ++place) ++starts[place][digit(e, place)];
    }
    spare_.resize(size), ranks_.resize(size);
    for (int place = 0; place < 4; ++place) {
      int32_t* const next = starts[place];
      // If all keys have the same byte here, this round would move nothing.
      if (next[digit(sorted_[0], place)] == size) continue;
      std::exclusive_scan(next, next + 256, next, 0);
      for (const Element e : sorted_) spare_[next[digit(e, place)]++] = e;
      sorted_.swap(spare_);
    }
    for (int32_t rank = 0; rank < size; ++rank) ranks_[sorted_[rank].offset] = rank;
    numbers_ = {FirstWith(Quantiles::kAbsent + 1), FirstWith(Quantiles::kNaN)};
    window_.Reset(size), absent_ = nans_ = 0;
  }

  // The lowest rank whose key is at least `key`.
  int32_t FirstWith(int32_t key) const {
    const auto is_less = [key](Element e) { return e.key < key; };
    return std::partition_point(sorted_.begin(), sorted_.end(), is_less) - sorted_.begin();
  }

  // Adds the elements at `taps` from the offset `at` to the window if `sign` is 1, and removes them
  // if it is -1.
  void Flip(const std::vector<int32_t>& taps, int64_t at, int sign) {
    const int32_t* const ranks = ranks_.data() + at;
    for (const int32_t tap : taps) window_.Flip(ranks[tap], sign);
    if (numbers_.size() == static_cast<int64_t>(ranks_.size())) return;
    int32_t absent = 0, nans = 0;
    for (const int32_t tap : taps) {
      absent += ranks[tap] < numbers_.begin, nans += ranks[tap] >= numbers_.end;
    }
    absent_ += sign * absent, nans_ += sign * nans;
  }

  // Writes the two keys that the quantile lies between, and their winners, for the window that
  // starts at the offset `at` in the box. If the window holds a NaN, both are that NaN.
  void Write(int64_t to, int32_t at) {
    const int32_t count = l_.taps.size() - absent_;
    int32_t rank = 0;
    const Layout::Place place = l_.places[count];
    // Absent elements are in the set too, below all others, so the selection skips them.
    if (count) rank = nans_ ? window_.From(numbers_.end) : window_.Select(absent_ + place.below);
    for (int half = 0; half < 2; ++half) {
      if (half && place.is_between && !nans_) rank = window_.From(rank + 1);
      const int32_t key = m_.middles[half][to] = count ? sorted_[rank].key : 0;
      if (!m_.winners[half]) continue;
      // Among equal elements the winner is the window's first, which has the lowest rank.
      const bool may_tie = count && rank > 0 && sorted_[rank - 1].key == key;
      const int32_t first = may_tie ? window_.From(FirstWith(key)) : rank;
      m_.winners[half][to] = count ? l_.Winner(sorted_[first].offset - at) : -1;
    }
  }

  const Layout& l_;
  const Quantiles& m_;
  const int64_t channels_;
  std::vector<Element> sorted_, spare_;
  // The rank of the element at each offset.
  std::vector<int32_t> ranks_;
  // The ranks of ordinary numbers. Absent elements rank below these, and NaN above.
  Range numbers_;
  RankSet window_;
  // How many of the current window's taps are absent, and how many are NaN.
  int32_t absent_, nans_;
};

}  // namespace

Job QuantileJob(const Windows& w, const Quantiles& quantiles) {
  const Layout layout(w, quantiles.quantile);
  const int64_t channels = w.channels;
  const auto run = [=](Range tasks) {
    Patch patch(layout, quantiles, channels);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      Triple first;
      int64_t rest = task / channels;
      for (int at = 2; at >= 0; rest /= layout.patches[at--]) {
        first[at] = rest % layout.patches[at] * layout.results[at];
      }
      patch.Run(rest, task % channels, first);
    }
  };
  return {w.batch * layout.patches[0] * layout.patches[1] * layout.patches[2] * channels, run};
}

}  // namespace jaxpool
