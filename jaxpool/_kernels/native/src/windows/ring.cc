// The plan of the ring driver, which takes windows with a stride of 1. It pools one axis at a time,
// by van Herk's blocks (loops/ring.cc). With a window side of K, a block is K neighbouring results
// along one axis, and it reads 2K - 1 positions.
//
// A whole pass for each axis would send the array through memory several times. So the work is cut
// into patches of a few channels. Within a patch, each row is pooled along the width into a ring
// buffer that holds the last 2K - 1 rows. Whenever the ring holds all the rows that a block along
// the height reads, that block is pooled into the target. With three axes, those blocks go into a
// second ring, of planes, which is pooled along the depth. The width is pooled first, which makes
// the winner of a tie the first in row-major order.
//
// The gradient of a max takes the axes in reverse, and needs no ring. One block along the height
// gives K rows of cotangents, and each row is then sent to its winners along the width.
#include "ring.h"

#include <thread>
#include <vector>

#include "drivers.h"

namespace jaxpool {
namespace {

// A patch takes enough channels to fill this many bytes of scratch for each pixel, or half as many
// if its scratch would be too large or the patches too few. Narrower patches read and write in
// stretches too short for the hardware to prefetch, so they are the last resort.
constexpr int64_t kPatchPixelBytes = 2048;
// The most scratch that a patch should use, so that it stays in the cache. On a core with 512 KB of
// second-level cache, this limit was still faster than patches narrow enough to fit in 512 KB.
constexpr int64_t kRingBytes = 1 << 20;
// How far ahead, along a row, the blocks of the outermost pooled axis prefetch.
constexpr int64_t kRingAheadBytes = 1024;
// Patches are made smaller until there are kTasksPerCore for each core. But a patch keeps at least
// kFewestPatchBlocks blocks along an axis, since two neighbouring patches both pool the K - 1 rows
// that their windows share, and in short patches that repeated work would dominate.
constexpr int64_t kTasksPerCore = 4;
constexpr int64_t kFewestPatchBlocks = 3;

// How many tasks to aim for, given the bytes that the problem reads and writes. It is safe for this
// to depend on the machine. Patches start at multiples of the block's length, so however many there
// are, the blocks are the same and add their taps in the same order.
int64_t WantedTasks(int64_t traffic) {
  static const int64_t cores = std::max(std::thread::hardware_concurrency(), 1u);
  return std::min(traffic / (2 * kTaskBytes), kTasksPerCore * cores);
}

const RingLoops& LoopsFor(const Operands& operands, const Windows& w) {
  return Widest(&Width::ring_loops, operands, w.channels);
}

// The axes from the outermost pooled one to the width. Any axes before them act as batch axes.
std::vector<Axis> PooledAxes(const Windows& w) {
  if (!w.depth.is_identity()) return {w.depth, w.height, w.width};
  if (!w.height.is_identity()) return {w.height, w.width};
  return {w.width};
}

// One pooled axis. Its sources are what the step reads and its targets what it writes: elements and
// windows going forward, and the other way round for a gradient.
struct Level {
  Level(const Axis& axis, const Operands& operands, const Windows& w)
      : side(axis.window),
        sources(operands.backward() ? axis.out : axis.size),
        targets(operands.backward() ? axis.size : axis.out),
        low(operands.backward() ? axis.window - 1 - axis.low : axis.low),
        code_step(1 << axis.shift),
        counts(CountsAlong(axis, operands, w)) {}

  // Whether a source position lies in the array, and not in its padding.
  bool Has(int64_t source) const { return source >= 0 && source < sources; }
  // The source positions that the targets `own` read, without the padding.
  Range SourcesOf(Range own) const {
    return {std::max<int64_t>(own.begin - low, 0), std::min(own.end - low + side - 1, sources)};
  }

  int side;
  int64_t sources, targets, low;
  int32_t code_step;
  AxisTaps counts;
  // How this axis's targets are cut into patches.
  Pieces patches;
  // The distance in pixels between neighbours along this axis, in the source and in the target.
  int64_t source_step, target_step;
  // This axis's ring in scratch has `slots` entries. Each holds the row or plane at one position of
  // the axis, already pooled along the later axes. `slot_length` is an entry's length and
  // `first_slot` the ring's offset in scratch, both in lanes. The last axis has no ring.
  int64_t slots = 0, slot_length = 0, first_slot = 0;
};

// What all threads share: the pooled axes, their patches, and the layout of a thread's scratch.
struct RingPlan {
  RingPlan(const Operands& operands, const Windows& w)
      : operands(operands),
        loops(LoopsFor(operands, w)),
        channels(w.channels),
        bytes(ElementBytes(operands.type)),
        divisor(SharedDivisor(operands, w)),
        examples(w.batch * w.depth.size * w.height.size * w.width.size) {
    for (const Axis& axis : PooledAxes(w)) {
      levels.emplace_back(axis, operands, w);
      examples /= axis.size;
    }
    int64_t source_step = 1, target_step = 1;
    for (auto level = levels.rbegin(); level != levels.rend(); ++level) {
      level->source_step = source_step, level->target_step = target_step;
      source_step *= level->sources, target_step *= level->targets;
    }
    ChoosePatches(examples * (source_step + target_step) * channels * bytes);
    if (!routes()) identities = IdentityRow(operands, channel_patches.largest());
    if (MaskOfElements(operands)) {
      no_mask = LineBuffer(channel_patches.largest());
      std::memset(no_mask.data(), 0, channel_patches.largest());
    }
  }

  // Whether this is the gradient of a max or a min.
  bool routes() const { return operands.step == Step::kRoute; }
  int last() const { return static_cast<int>(levels.size()) - 1; }
  int64_t scratch_bytes() const { return codes_at * (1 + loops.has_codes) * loops.lane_bytes; }
  int64_t patches() const {
    int64_t count = examples * channel_patches.count();
    for (const Level& level : levels) count *= level.patches.count();
    return count;
  }

  // Starts from patches that span every axis, and shrinks them: first until their scratch fits the
  // cache, and then until there are enough for the threads. `traffic` is the bytes read and
  // written.
  void ChoosePatches(int64_t traffic) {
    const auto cut_channels = [&](int64_t pixel_bytes) {
      channel_patches = Pieces(channels, pixel_bytes / loops.lane_bytes, kLineBytes / bytes);
      LayOutScratch();
    };
    // Halves the patches along an axis and returns true, unless that would leave them shorter than
    // `fewest_blocks` blocks.
    const auto halve = [&](Level& level, int64_t fewest_blocks) {
      const int64_t size = level.targets / level.patches.count() / 2;
      if (size < fewest_blocks * level.side) return false;
      // `size` was rounded down, so without the 1 the remainder could become an extra patch.
      level.patches = Pieces(level.targets, size + 1, level.side);
      LayOutScratch();
      return true;
    };
    for (Level& level : levels) level.patches = Pieces(level.targets, level.targets);
    const int64_t wanted = WantedTasks(traffic);
    cut_channels(kPatchPixelBytes);
    if (scratch_bytes() > kRingBytes || patches() < wanted) cut_channels(kPatchPixelBytes / 2);
    // Going forward, the last axis is pooled straight from the source, so patches that meet along
    // it have no partial results that both must make. They may therefore be shorter.
    const int64_t fewest_along_last = routes() ? kFewestPatchBlocks : 2;
    const auto halve_an_inner_axis = [&] {
      return last() > 0 && (halve(levels[last()], fewest_along_last) ||
                            (last() == 2 && halve(levels[1], kFewestPatchBlocks)));
    };
    while (scratch_bytes() > kRingBytes && halve_an_inner_axis()) continue;
    for (int64_t pixel_bytes = kPatchPixelBytes / 4;
         pixel_bytes >= kLineBytes && scratch_bytes() > 2 * kRingBytes; pixel_bytes /= 2) {
      cut_channels(pixel_bytes);
    }
    while (patches() < wanted && (halve(levels[0], kFewestPatchBlocks) || halve_an_inner_axis()))
      continue;
    patches_in_a_task = std::max<int64_t>(kTaskBytes / CeilDiv(traffic, patches()), 1);
  }

  // Places the rings in scratch for the current size of patch. Going forward, one slot of
  // identities follows them, which is read in place of a row or plane of padding.
  void LayOutScratch() {
    const int64_t line = kLineBytes / loops.lane_bytes;
    int64_t length = channel_patches.largest(), used = 0;
    for (int at = last() - 1; at >= 0; --at) {
      Level& level = levels[at];
      const Level& next = levels[at + 1];
      length *= routes() ? std::min(next.patches.largest() + next.side - 1, next.sources)
                         : next.patches.largest();
      level.slots = routes() ? level.side : std::min<int64_t>(2 * level.side - 1, level.sources);
      // A slot is made an odd number of cache lines long. If its length were a power of two, the
      // same place in every slot would fall in the same few sets of the cache, and they would evict
      // each other.
      level.slot_length = (CeilDiv(length, line) | 1) * line;
      level.first_slot = used;
      used += level.slots * level.slot_length;
    }
    absent_slot = used;
    codes_at = used + (routes() ? 0 : levels[0].slot_length);
  }

  const Operands operands;
  const RingLoops& loops;
  const int64_t channels, bytes;
  const double divisor;
  int64_t examples;
  std::vector<Level> levels;
  Pieces channel_patches;
  int64_t patches_in_a_task;
  // Two offsets into scratch, in lanes. `absent_slot` is the slot of identities that is read in
  // place of padding. `codes_at` is where the values end and their codes begin.
  int64_t absent_slot, codes_at;
  // What a tap on padding reads along the last axis: one pixel of identities, and a mask of zeros.
  LineBuffer identities, no_mask;
};

// One thread's work on patches. In its functions, `at` is an index into the plan's `levels`.
// `pixel` is where the current row, plane or volume starts: in the source going forward, and in the
// target for the gradient of a max.
class RingPatches {
 public:
  explicit RingPatches(const RingPlan& plan)
      : plan_(plan), operands_(plan.operands), last_(plan.last()), scratch_(plan.scratch_bytes()) {
    block_.scratch = scratch_.data();
    block_.codes_at = plan.codes_at;
    if (!plan.routes()) {
      plan.loops.fill_absent(InScratch(plan.absent_slot), plan.codes_at,
                             plan.levels[0].slot_length);
    }
  }

  void Run(int64_t patch) {
    channels_ = plan_.channel_patches[TakeDigit(patch, plan_.channel_patches.count())];
    for (int at = last_; at >= 0; --at) {
      const Pieces& patches = plan_.levels[at].patches;
      own_[at] = patches[TakeDigit(patch, patches.count())];
    }
    const Level& first = plan_.levels[0];
    // `TakeDigit` has removed the channels and the axes from `patch`, which leaves the example.
    source_pixel_ = patch * first.sources * first.source_step;
    target_pixel_ = patch * first.targets * first.target_step;
    if (plan_.routes()) return Route(0, 0, target_pixel_);

    pixel_divisors_.clear();
    if (Divides() && last_ > 0) {
      for (int64_t x = own_[last_].begin; x < own_[last_].end; ++x) {
        pixel_divisors_.push_back(CountAt(last_, x));
      }
    }
    // The patch is pooled with the quick join, and again with the careful one if a loop asks for
    // it.
    is_careful_ = false, needs_care_ = false;
    Pool(0, source_pixel_, 0);
    if (!needs_care_) return;
    is_careful_ = true, needs_care_ = false;
    Pool(0, source_pixel_, 0);
  }

 private:
  char* InScratch(int64_t lane) const { return scratch_.data() + lane * plan_.loops.lane_bytes; }
  int64_t Element(int64_t pixel) const { return pixel * plan_.channels + channels_.begin; }
  const char* InSource(int64_t pixel) const {
    return static_cast<const char*>(operands_.source) + Element(pixel) * plan_.bytes;
  }

  // A mean divides by each window's count of taps. Going forward, `CountAt` gives that count along
  // one axis, to divide a result by. In a gradient, `WeightAt` gives its reciprocal, to multiply a
  // cotangent by. Each gives 1 in the other direction.
  bool Divides() const { return operands_.mode == Mode::kMean; }
  double CountAt(int at, int64_t target) const {
    return operands_.backward() ? 1 : plan_.levels[at].counts.Divisor(target);
  }
  double WeightAt(int at, int64_t source) const {
    const Level& level = plan_.levels[at];
    return operands_.backward() && Divides() && level.Has(source) ? 1 / level.counts.Divisor(source)
                                                                  : 1;
  }

  // Sets the fields that all blocks need, for the block whose first result is `first`. It returns
  // the source position of that block's first tap.
  int64_t StartBlock(int at, int64_t first) {
    const Level& level = plan_.levels[at];
    block_.side = level.side;
    block_.results = static_cast<int>(std::min<int64_t>(level.side, own_[at].end - first));
    block_.code_step = level.code_step;
    block_.pixels = 1, block_.length = channels_.size();
    block_.pixel_divisors = nullptr;
    return first - level.low;
  }
  int taps() const { return block_.side + block_.results - 1; }

  void RunBlock(bool from_source, bool to_target) {
    const RingLoops& loops = plan_.loops;
    const bool is_compiled = block_.side <= kLongestCompiledSide && block_.results == block_.side &&
                             operands_.winner_bytes <= 1 &&
                             loops.by_side[block_.side].between[0][0];
    const BlockLoops& chosen = is_careful_   ? loops.careful
                               : is_compiled ? loops.by_side[block_.side]
                                             : loops.any_side;
    needs_care_ |= !chosen.between[from_source][to_target](operands_, block_);
  }

  // How many consecutive blocks along the last axis, from the result `first` on, can share one call
  // of the loop. To share it, a block must have all its `side` results, and all its taps must lie
  // in the source positions `inner`. The answer is at least 1, since any block can run alone.
  int64_t BlocksAlike(int64_t first, Range inner) const {
    const Level& level = plan_.levels[last_];
    if (first - level.low < inner.begin) return 1;
    const int64_t end = std::min(own_[last_].end, inner.end + level.low - (level.side - 1));
    return std::max<int64_t>(FloorDiv(end - first, level.side), 1);
  }

  // How far ahead to prefetch: to the same pixel of the next row, or a fixed distance along the row
  // if only one axis is pooled.
  int64_t Ahead(int64_t row_pixels) const {
    const int64_t pixels = CeilDiv(kAheadBytes, channels_.size() * plan_.bytes) + block_.side;
    return (last_ > 0 ? row_pixels : pixels) * plan_.channels;
  }

  // Pools the axes from `at` on. The results go to the target if `at` is 0, and otherwise to the
  // offset `to` in scratch.
  void Pool(int at, int64_t pixel, int64_t to) {
    if (at == last_) return PoolLine(pixel, to);
    const Level& level = plan_.levels[at];
    const auto slot = [&](int64_t source) {
      return level.first_slot +
             (source - FloorDiv(source, level.slots) * level.slots) * level.slot_length;
    };
    int64_t length = channels_.size();
    for (int inner = at + 1; inner <= last_; ++inner) length *= own_[inner].size();

    // The first source position along this axis that has not yet been pooled into the ring.
    int64_t made = level.SourcesOf(own_[at]).begin;
    for (int64_t first = own_[at].begin; first < own_[at].end && !needs_care_;
         first += level.side) {
      const Range needed = level.SourcesOf({first, std::min(first + level.side, own_[at].end)});
      for (; made < needed.end; ++made) Pool(at + 1, pixel + made * level.source_step, slot(made));

      const int64_t start = StartBlock(at, first);
      for (int tap = 0; tap < taps(); ++tap) {
        block_.taps[tap] =
            InScratch(level.Has(start + tap) ? slot(start + tap) : plan_.absent_slot);
        block_.codes[tap] = tap * level.code_step;
        block_.weights[tap] = WeightAt(at, start + tap);
      }
      if (at == 0) {
        PoolIntoTarget(first);
      } else {
        block_.length = block_.to_result = length;
        block_.to = to + (first - own_[at].begin) * length;
        RunBlock(false, false);
      }
    }
  }

  // Runs the block of the outermost axis that starts at the result `first`, and writes the target.
  // The caller has pointed its taps at the ring. With three axes, it runs once for each row of the
  // patch.
  void PoolIntoTarget(int64_t first) {
    const Level& level = plan_.levels[0];
    const Range rows = last_ == 2 ? own_[1] : Range{0, 1}, columns = own_[last_];
    block_.pixels = columns.size();
    block_.from_pixel = channels_.size(), block_.to_pixel = plan_.channels;
    block_.to_result = level.target_step * plan_.channels;
    block_.to_ahead = CeilDiv(kRingAheadBytes, channels_.size() * plan_.bytes) * plan_.channels;
    block_.pixel_divisors = pixel_divisors_.data();
    for (int64_t y = rows.begin; y < rows.end; ++y) {
      for (int result = 0; Divides() && result < block_.results; ++result) {
        block_.divisors[result] =
            plan_.divisor * CountAt(0, first + result) * (last_ == 2 ? CountAt(1, y) : 1);
      }
      block_.to = Element(target_pixel_ + first * level.target_step +
                          y * plan_.levels[last_].targets + columns.begin);
      RunBlock(false, true);
      SkipInScratch(columns.size() * channels_.size());
    }
  }

  void SkipInScratch(int64_t lanes) {
    for (int tap = 0; tap < taps(); ++tap) {
      block_.taps[tap] =
          static_cast<const char*>(block_.taps[tap]) + lanes * plan_.loops.lane_bytes;
    }
  }

  // Pools one row of the source along the last axis, into the scratch at `to`. If that is the only
  // pooled axis, it writes the target instead.
  void PoolLine(int64_t pixel, int64_t to) {
    const Level& level = plan_.levels[last_];
    const bool to_target = last_ == 0;
    const uint8_t* const of_pixels = MaskOfPixels(operands_);
    const uint8_t* const of_elements = MaskOfElements(operands_);
    // In the gradient of a mean, windows at the borders may have counted fewer taps, and so need
    // weights of their own.
    const bool has_weights = operands_.backward() && Divides();
    const Range inner = has_weights ? level.counts.regular() : Range{0, level.sources};

    for (int64_t first = own_[last_].begin; first < own_[last_].end && !needs_care_;
         first += block_.pixels * level.side) {
      const int64_t start = StartBlock(last_, first);
      block_.pixels = BlocksAlike(first, inner);
      // A masked pixel needs its tap pointed at the identities, so blocks share a call only up to
      // the first such pixel. n blocks read `(n + 1) * side - 1` pixels.
      if (of_pixels && block_.pixels > 1) {
        const uint8_t* const mask = of_pixels + pixel + start;
        const int64_t present =
            std::find(mask, mask + (block_.pixels + 1) * level.side - 1, 0) - mask;
        block_.pixels = BlocksAlike(first, {start, start + present});
      }
      for (int tap = 0; tap < taps(); ++tap) {
        const int64_t source = pixel + start + tap;
        const bool is_inside = level.Has(start + tap);
        // The tap's address is picked by indexing, since a branch on a random mask would often be
        // mispredicted.
        const bool is_present = is_inside && of_pixels ? of_pixels[source] != 0 : is_inside;
        const char* const choices[] = {plan_.identities.data(), InSource(is_inside ? source : 0)};
        block_.taps[tap] = choices[is_present];
        block_.codes[tap] = tap * level.code_step + kAbsentCode * !is_present;
        block_.weights[tap] = has_weights ? WeightAt(last_, start + tap) : 1;
        if (of_elements) {
          block_.beside[tap] = is_inside ? static_cast<const void*>(of_elements + Element(source))
                                         : plan_.no_mask.data();
        }
      }
      for (int result = 0; to_target && Divides() && result < block_.results; ++result) {
        block_.divisors[result] = plan_.divisor * CountAt(0, first + result);
      }
      block_.ahead = block_.to_ahead = Ahead(level.sources);
      block_.to_result = to_target ? plan_.channels : channels_.size();
      block_.from_pixel = level.side * plan_.channels;
      block_.to_pixel = level.side * block_.to_result;
      block_.to = to_target ? Element(target_pixel_ + first)
                            : to + (first - own_[last_].begin) * channels_.size();
      RunBlock(true, to_target);
    }
  }

  // Sends the cotangents of a max or a min to their winners, along the axes from `at` on. The first
  // axis reads them from the source, and the others from the scratch at `from`.
  void Route(int at, int64_t from, int64_t pixel) {
    if (at == last_) return RouteLine(from, pixel);
    const Level& level = plan_.levels[at];
    const Range columns = WindowsOf(last_), rows = at + 1 < last_ ? WindowsOf(1) : Range{0, 1};
    const int64_t row_length = columns.size() * channels_.size();

    for (int64_t first = own_[at].begin; first < own_[at].end; first += level.side) {
      const int64_t start = StartBlock(at, first);
      const int results = block_.results;
      block_.to_result = level.slot_length;
      if (at == 0) {
        block_.pixels = columns.size();
        block_.from_pixel = plan_.channels, block_.to_pixel = channels_.size();
        block_.ahead = CeilDiv(kRingAheadBytes, channels_.size() * plan_.bytes) * plan_.channels;
      } else {
        block_.length = row_length;
      }
      for (int64_t y = rows.begin; y < rows.end; ++y) {
        SetWindows(at, start, from, row_length, y * plan_.levels[last_].sources + columns.begin);
        block_.to = level.first_slot + (y - rows.begin) * row_length;
        RunBlock(at == 0, false);
      }
      for (int result = 0; result < results; ++result) {
        Route(at + 1, level.first_slot + result * level.slot_length,
              pixel + (first + result) * level.target_step);
      }
    }
  }

  // `Route` for the last axis, which writes one row of the target.
  void RouteLine(int64_t from, int64_t pixel) {
    const Level& level = plan_.levels[last_];
    for (int64_t first = own_[last_].begin; first < own_[last_].end;
         first += block_.pixels * level.side) {
      const int64_t start = StartBlock(last_, first);
      block_.pixels = BlocksAlike(first, {0, level.sources});
      SetWindows(last_, start, from, channels_.size(), 0);
      block_.ahead = block_.to_ahead = Ahead(level.targets);
      block_.from_pixel = level.side * (last_ == 0 ? plan_.channels : channels_.size());
      block_.to_result = plan_.channels;
      block_.to_pixel = level.side * plan_.channels;
      block_.to = Element(pixel + first);
      RunBlock(last_ == 0, true);
    }
  }

  // In a gradient, the windows along an axis that reach the patch's elements.
  Range WindowsOf(int at) const { return plan_.levels[at].SourcesOf(own_[at]); }

  // For the gradient of a max, points a block's taps at the cotangents of the windows from `start`
  // on. For the outermost axis they lie in the source, `inner_pixel` pixels into their row or
  // plane. For the other axes they lie `step` apart in the scratch at `from`. The tap of a window
  // that does not exist is pointed at the nearest one that does, and gets kAbsentCode so that it
  // adds nothing.
  void SetWindows(int at, int64_t start, int64_t from, int64_t step, int64_t inner_pixel) {
    const Level& level = plan_.levels[at];
    const Range windows = WindowsOf(at);
    for (int tap = 0; tap < taps(); ++tap) {
      const int64_t window = std::clamp(start + tap, windows.begin, windows.end - 1);
      block_.codes[tap] = window == start + tap ? 0 : kAbsentCode;
      if (at > 0) {
        block_.taps[tap] = InScratch(from + (window - windows.begin) * step);
        continue;
      }
      const int64_t pixel = source_pixel_ + window * level.source_step + inner_pixel;
      block_.taps[tap] = InSource(pixel);
      block_.beside[tap] =
          static_cast<const char*>(operands_.winner) + Element(pixel) * operands_.winner_bytes;
    }
  }

  const RingPlan& plan_;
  const Operands& operands_;
  const int last_;
  const LineBuffer scratch_;
  Block block_{};

  // The current patch: its channels, its targets along each axis, and where its example starts.
  Range channels_, own_[3];
  int64_t source_pixel_, target_pixel_;
  std::vector<double> pixel_divisors_;
  bool is_careful_ = false, needs_care_ = false;
};

}  // namespace

bool RingTakes(const Operands& operands, const Windows& w, bool is_tuned) {
  if (!ArePlain(operands, w) || operands.winner_bytes > 2) return false;
  for (const Axis& a : PooledAxes(w)) {
    // The padding after the last element, as `low` is the padding before the first.
    const int64_t high = a.out + a.window - 1 - a.size - a.low;
    if (a.stride != 1 || a.window < 2 || a.window > kLongestRingSide || a.shift > 15) return false;
    if (a.low < 0 || a.low >= a.window || high < 0 || high >= a.window) return false;
  }
  const RingLoops& loops = LoopsFor(operands, w);
  return loops.any_side.between[0][0] && (loops.is_tuned || !is_tuned);
}

Job RingJob(const Operands& operands, const Windows& w) {
  const auto plan = std::make_shared<const RingPlan>(operands, w);
  return {CeilDiv(plan->patches(), plan->patches_in_a_task), [plan](Range tasks) {
            RingPatches patches(*plan);
            const int64_t end = std::min(tasks.end * plan->patches_in_a_task, plan->patches());
            for (int64_t patch = tasks.begin * plan->patches_in_a_task; patch < end; ++patch) {
              patches.Run(patch);
            }
          }};
}

}  // namespace jaxpool
