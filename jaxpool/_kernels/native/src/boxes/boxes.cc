// Pooling over boxes (RoI Pool, and the RoI Align of He et al.), and its gradients.
//
// A bilinear sample's weights are a product of one factor for each axis, and a bin's samples form a
// grid. So a bin is a weighted sum with one short list of pixels for each axis. That reads each
// pixel once, where sampling point by point would read it several times.
//
// Boxes overlap, so threads that shared out the boxes would race to add to the same gradient. They
// share out patches of the map instead. Each patch adds up its own bins in a fixed order, which
// needs no locks and gives the same digits every time.
#include <cstring>
#include <memory>

#include "gradient_patches.h"

namespace jaxpool {
namespace {

// One thread's work: pooling bins, or filling patches of a gradient. In position-sensitive pooling
// each bin reads its own group of channels, and the loops are given each such group as if it were a
// pixel.
class BoxWorker {
 public:
  BoxWorker(const Operands& operands, const Boxes& boxes, const BoxPatches& patches)
      : operands_(operands),
        boxes_(boxes),
        patches_(patches),
        loops_(Widest(&Width::box_loops, operands.type, boxes.channels)),
        bins_(Volume(boxes.bins)),
        pixel_bytes_(boxes.channels * loops_.element_bytes) {}

  // Writes one bin's result. A bin that reads no pixel gets 0, and -1 as its winners.
  void Pool(int64_t bin) {
    void* const to = static_cast<char*>(operands_.target) + bin * pixel_bytes_;
    int32_t* const winners = Winners(bin);
    if (const auto map = patches_.MapOf(FloorDiv(bin, bins_))) {
      const int64_t* size = boxes_.levels[map->level].size;
      if (const auto taps = TapsOf(bin, {*map, {{0, size[0]}, {0, size[1]}, {0, size[2]}}})) {
        const void* const from = Pixel(*map, 0) + Group(bin) * pixel_bytes_;
        if (operands_.mode == Mode::kMean) return loops_.mean(from, *taps, boxes_.channels, to);
        return loops_.max(from, *taps, boxes_.channels, to, winners);
      }
    }
    std::memset(to, 0, pixel_bytes_);
    if (winners) std::fill_n(winners, boxes_.channels, -1);
  }

  // Writes one patch of the gradient. It adds up the patch's bins in a buffer, and then copies that
  // to the map.
  void FillPatch(int64_t number) {
    const BoxPatches::Patch patch = patches_.PatchAt(number);
    const auto& [planes, rows, columns] = patch.pixels;
    const Range listed = patches_.BinsOf(number);
    // The bytes that one pixel takes in the buffer, where its channels are padded to whole vectors.
    const int64_t pitch = RoundUp(boxes_.channels, loops_.lanes) * loops_.lane_bytes;
    const int64_t row = columns.size() * boxes_.groups;
    const int64_t pixels = planes.size() * rows.size() * row;
    // The extra pixel is where `route` adds the cotangents whose winners lie outside the patch.
    char* const sums = listed.size() ? Zeros((pixels + 1) * pitch) : nullptr;
    for (int64_t at = listed.begin; at < listed.end; ++at) {
      if (at + 1 < listed.end) PrefetchBin(patches_.bins()[at + 1]);
      Add(patches_.bins()[at], patch, sums + Group(patches_.bins()[at]) * pitch);
    }

    int64_t done = 0;
    for (int64_t z = planes.begin; z < planes.end; ++z) {
      for (int64_t y = rows.begin; y < rows.end; ++y, done += row) {
        void* const to = Pixel(patch.map, Number(patch.map, z, y, columns.begin));
        if (sums) {
          loops_.write(sums + done * pitch, row, boxes_.channels, to);
        } else {
          std::memset(to, 0, row * pixel_bytes_);
        }
      }
    }
  }

 private:
  static constexpr size_t kLine = 64;

  int64_t Number(BoxPatches::Map map, int64_t z, int64_t y, int64_t x) const {
    const int64_t* size = boxes_.levels[map.level].size;
    return (z * size[1] + y) * size[2] + x;
  }

  // The group of channels that a bin reads. In position-sensitive pooling that is the bin's number
  // within its box.
  int64_t Group(int64_t bin) const { return boxes_.groups == 1 ? 0 : bin % bins_; }

  char* Pixel(BoxPatches::Map map, int64_t number) const {
    const Boxes::Level& level = boxes_.levels[map.level];
    const int64_t pixel = map.number * Volume(level.size) + number;
    return static_cast<char*>(level.data) + pixel * boxes_.groups * pixel_bytes_;
  }

  const char* Cotangent(int64_t bin) const {
    return static_cast<const char*>(operands_.source) + bin * pixel_bytes_;
  }

  int32_t* Winners(int64_t bin) const {
    auto* const all = static_cast<int32_t*>(operands_.winner);
    return all ? all + bin * boxes_.channels : nullptr;
  }

  // Prefetches a bin's cotangent and winners. A patch's bins are scattered through those arrays, so
  // the CPU cannot predict the next one.
  void PrefetchBin(int64_t bin) const {
    const auto prefetch = [](const void* from, int64_t bytes) {
      for (int64_t at = 0; at < std::min(bytes, kAheadBytes); at += kLine) {
        __builtin_prefetch(static_cast<const char*>(from) + at, 0, 2);
      }
    };
    prefetch(Cotangent(bin), pixel_bytes_);
    if (operands_.winner) prefetch(Winners(bin), boxes_.channels * sizeof(int32_t));
  }

  // Lists the taps of a bin that lie in `patch`, with offsets counted from the patch's first pixel.
  // It returns nothing if the bin misses the patch.
  std::optional<BinTaps> TapsOf(int64_t bin, const BoxPatches::Patch& patch) {
    const int64_t box = FloorDiv(bin, bins_);
    const Point at = Unravel(bin - box * bins_, boxes_.bins);
    SideTaps found[kBoxAxes];
    int64_t stride = boxes_.groups;
    for (int axis = kBoxAxes - 1; axis >= 0; stride *= patch.pixels[axis--].size()) {
      const AxisSampler sampler = patches_.Sampler(box, patch.map.level, axis, at[axis]);
      found[axis] = sampler.Taps(patch.pixels[axis], stride, taps_[axis]);
      if (taps_[axis].empty()) return std::nullopt;
    }
    return BinTaps{found[0], found[1], found[2]};
  }

  void Add(int64_t bin, const BoxPatches::Patch& patch, void* sums) {
    if (operands_.step == Step::kRoute) {
      const auto& [planes, rows, columns] = patch.pixels;
      const FlatPatch place{int32_t(Number(patch.map, planes.begin, rows.begin, columns.begin)),
                            int32_t(rows.size()), int32_t(columns.size()),
                            int32_t(boxes_.levels[patch.map.level].size[2])};
      loops_.route(Cotangent(bin), Winners(bin), place, boxes_.channels, sums);
    } else if (const auto taps = TapsOf(bin, patch)) {
      loops_.spread(Cotangent(bin), *taps, boxes_.channels, sums);
    }
  }

  // Returns `bytes` of zeros that start at a cache line. Each call reuses the memory of the last.
  char* Zeros(size_t bytes) {
    size_t room = bytes + kLine;
    if (room > sums_.size()) sums_.resize(room);
    void* start = sums_.data();
    return static_cast<char*>(std::memset(std::align(kLine, bytes, start, room), 0, bytes));
  }

  const Operands& operands_;
  const Boxes& boxes_;
  const BoxPatches& patches_;
  const BoxLoops& loops_;
  const int64_t bins_, pixel_bytes_;
  std::vector<SideTap> taps_[kBoxAxes];
  std::vector<char> sums_;
};

}  // namespace

Job BoxJob(const Operands& operands, const Boxes& boxes) {
  const auto patches = std::make_shared<const BoxPatches>(operands, boxes);
  const int64_t items = operands.backward() ? patches->count() : patches->bins().size();
  // `pixels` estimates how many pixels the job reads and writes, which decides the number of tasks.
  double pixels = patches->samples() + patches->bins().size();
  for (int level = 0; level < boxes.level_count && operands.backward(); ++level) {
    pixels += boxes.batch * boxes.images * Volume(boxes.levels[level].size) * boxes.groups;
  }
  const double worthwhile = pixels * boxes.channels * sizeof(float) / kTaskBytes;
  const int64_t per_task = CeilDiv(items, std::clamp<double>(worthwhile, 1, items));
  const auto run = [=](Range tasks) {
    BoxWorker worker(operands, boxes, *patches);
    for (int64_t at = tasks.begin * per_task; at < std::min(tasks.end * per_task, items); ++at) {
      operands.backward() ? worker.FillPatch(at) : worker.Pool(patches->bins()[at]);
    }
  };
  return {CeilDiv(items, per_task), run};
}

}  // namespace jaxpool
