// Cuts the feature maps into patches that fit a core's cache, and lists the bins of boxes that fall
// in each patch. A bin is the part of a box that gives one pixel of the result.
#pragma once

#include <array>
#include <numeric>
#include <optional>

#include "bin_taps.h"

namespace jaxpool {

using Point = std::array<int64_t, kBoxAxes>;

inline int64_t Volume(const int64_t* size) { return size[0] * size[1] * size[2]; }

// The depth, height and width of the position whose flat index is `number`, in a grid of `size`.
inline Point Unravel(int64_t number, const int64_t* size) {
  const int64_t row = FloorDiv(number, size[2]), plane = FloorDiv(row, size[1]);
  return {plane, row - plane * size[1], number - row * size[2]};
}

class BoxPatches {
 public:
  struct Map {
    int level;
    // The map's index in its level, with the batch and image axes flattened.
    int64_t number;
  };
  struct Patch {
    Map map;
    Range pixels[kBoxAxes];
  };

  // For the forward pass, each bin is listed once, in the patch where it starts, so that bins that
  // read the same pixels run together. The bins of padding boxes, which read no map, come after the
  // last patch. For a gradient, a bin is listed in every patch that it touches.
  BoxPatches(const Operands& operands, const Boxes& boxes)
      : boxes_(boxes), is_double_(operands.type == Type::kF64) {
    for (int level = 0; level < boxes.level_count; ++level) {
      grids_[level] = Cut(boxes.levels[level].size, operands.step == Step::kRoute);
      grids_[level].first = count_;
      count_ += boxes.batch * boxes.images * Volume(grids_[level].patches.data());
    }
    std::vector<Entry> entries;
    entries.reserve(boxes.batch * boxes.count * Volume(boxes.bins));
    AxisPatches scratch[kBoxAxes];
    for (int64_t box = 0; box < boxes.batch * boxes.count; ++box) {
      List(box, operands.backward(), scratch, entries);
    }
    // A counting sort by patch keeps each patch's bins in their original order, which is the order
    // in which a gradient adds them. `ends_` has two extra entries: one for the padding boxes, and
    // one because each count is stored one place later to turn it into a start.
    ends_.resize(count_ + 2), bins_.resize(entries.size());
    for (const Entry& entry : entries) ++ends_[entry.patch + 1];
    std::partial_sum(ends_.begin(), ends_.end(), ends_.begin());
    for (const Entry& entry : entries) bins_[ends_[entry.patch]++] = entry.bin;
  }

  int64_t count() const { return count_; }
  // The bins of all patches, patch by patch. Each is given by its flat position in the result.
  const std::vector<int64_t>& bins() const { return bins_; }
  Range BinsOf(int64_t patch) const { return {patch ? ends_[patch - 1] : 0, ends_[patch]}; }
  // About how many samples the bins have in all.
  double samples() const { return samples_; }

  // The map that a box reads, or nothing for a padding box. `box` counts through all examples.
  std::optional<Map> MapOf(int64_t box) const {
    const int64_t map = boxes_.maps[box];
    if (map < 0 || map >= boxes_.level_count * boxes_.images) return std::nullopt;
    const int level = FloorDiv(map, boxes_.images);
    // `map` is `level * images + image`, so this number is `example * images + image`.
    return Map{level, (FloorDiv(box, boxes_.count) - level) * boxes_.images + map};
  }

  Patch PatchAt(int64_t number) const {
    int level = boxes_.level_count - 1;
    while (number < grids_[level].first) --level;
    const Grid& grid = grids_[level];
    const int64_t per_map = Volume(grid.patches.data()), own = number - grid.first;
    const Point at = Unravel(own % per_map, grid.patches.data());
    Patch patch{{level, own / per_map}, {}};
    for (int axis = 0; axis < kBoxAxes; ++axis) {
      const int64_t begin = at[axis] * grid.side[axis], size = boxes_.levels[level].size[axis];
      patch.pixels[axis] = {begin, std::min(begin + grid.side[axis], size)};
    }
    return patch;
  }

  AxisSampler Sampler(int64_t box, int level, int axis, int64_t bin) const {
    const int64_t* bins = boxes_.bins;
    const int64_t before[] = {0, bins[0], bins[0] + bins[1], bins[0] + bins[1] + bins[2]};
    const int64_t entry = box * before[kBoxAxes] + before[axis] + bin;
    return {boxes_, is_double_, entry, axis, boxes_.levels[level].size[axis]};
  }

 private:
  static constexpr int64_t kPatchElements = 64 << 10;
  // The most pixels of the map that the rows of a `FlatPatch` should span. It keeps the float32
  // division in `Route` (loops/boxes.cc) exact.
  static constexpr int64_t kMostFlatExtent = 1 << 20;

  // How one level's maps are cut: a patch's size and the number of patches along each axis, and the
  // number of the level's first patch.
  struct Grid {
    Point side, patches;
    int64_t first;
  };
  struct Entry {
    int64_t patch, bin;
  };
  // For each of a box's bins along one axis, this lists the patches along that axis that the bin is
  // in. `Of(bin)` is the bin's range in `patches`, and `taps` is scratch.
  struct AxisPatches {
    std::vector<int64_t> patches, ends;
    std::vector<SideTap> taps;
    Range Of(int64_t bin) const { return {bin ? ends[bin - 1] : 0, ends[bin]}; }
  };

  // Chooses the shape of a map's patches, as near to a cube as the map allows. It doubles the sides
  // in turn, for as long as a patch stays within kPatchElements. With `flat`, which the gradient of
  // a max needs, patches are one pixel deep and their height is limited by kMostFlatExtent.
  Grid Cut(const int64_t* size, bool flat) const {
    const int64_t most[] = {flat ? 1 : size[0],
                            flat ? std::min(size[1], kMostFlatExtent / size[2]) : size[1], size[2]};
    Grid grid{{1, 1, 1}, {}, 0};
    for (int64_t before = 0; before != Volume(grid.side.data());) {
      before = Volume(grid.side.data());
      for (int axis = kBoxAxes - 1; axis >= 0; --axis) {
        if (Volume(grid.side.data()) * boxes_.groups * boxes_.channels > kPatchElements / 2) {
          break;
        }
        if (grid.side[axis] < most[axis]) grid.side[axis] *= 2;
      }
    }
    for (int axis = 0; axis < kBoxAxes; ++axis) {
      grid.patches[axis] = CeilDiv(size[axis], grid.side[axis]);
    }
    return grid;
  }

  // Fills `found` for one axis of a box, and returns the box's number of samples along that axis.
  // With `every_patch` a bin gets all the patches that it touches, and otherwise the one where it
  // starts.
  int64_t ListAxis(int64_t box, int level, int axis, bool every_patch, AxisPatches& found) const {
    const int64_t side = grids_[level].side[axis], size = boxes_.levels[level].size[axis];
    int64_t samples = 0;
    found.patches.clear(), found.ends.clear();
    for (int64_t bin = 0; bin < boxes_.bins[axis]; ++bin) {
      const AxisSampler sampler = Sampler(box, level, axis, bin);
      samples += sampler.count();
      if (every_patch) {
        int64_t listed_until = 0;
        for (const SideTap& tap : sampler.Taps({0, size}, 1, found.taps)) {
          if (tap.offset < listed_until) continue;
          found.patches.push_back(FloorDiv(tap.offset, side));
          listed_until = (found.patches.back() + 1) * side;
        }
      } else {
        found.patches.push_back(FloorDiv(sampler.Start(), side));
      }
      found.ends.push_back(found.patches.size());
    }
    return samples;
  }

  // Appends pairs of patch and bin for this box to `entries`. Forward, a bin is paired with the
  // patch where it starts; backward, with every patch that it touches.
  void List(int64_t box, bool backward, AxisPatches* axes, std::vector<Entry>& entries) {
    const int64_t bins = Volume(boxes_.bins);
    const std::optional<Map> map = MapOf(box);
    if (!map) {
      for (int64_t bin = 0; bin < bins && !backward; ++bin) {
        entries.push_back({count_, box * bins + bin});
      }
      return;
    }
    double samples = 1;
    for (int axis = 0; axis < kBoxAxes; ++axis) {
      samples *= ListAxis(box, map->level, axis, backward, axes[axis]);
    }
    samples_ += samples;
    const Grid& grid = grids_[map->level];
    const int64_t first = grid.first + map->number * Volume(grid.patches.data());
    for (int64_t bin = 0; bin < bins; ++bin) {
      const Point at = Unravel(bin, boxes_.bins);
      const Range planes = axes[0].Of(at[0]), rows = axes[1].Of(at[1]), columns = axes[2].Of(at[2]);
      for (int64_t z = planes.begin; z < planes.end; ++z) {
        for (int64_t y = rows.begin; y < rows.end; ++y) {
          const int64_t row =
              (axes[0].patches[z] * grid.patches[1] + axes[1].patches[y]) * grid.patches[2];
          for (int64_t x = columns.begin; x < columns.end; ++x) {
            entries.push_back({first + row + axes[2].patches[x], box * bins + bin});
          }
        }
      }
    }
  }

  const Boxes boxes_;
  const bool is_double_;
  Grid grids_[kMostLevels];
  int64_t count_ = 0;
  double samples_ = 0;
  std::vector<int64_t> bins_, ends_;
};

}  // namespace jaxpool
