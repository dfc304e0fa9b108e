// Pooling over boxes: the problem, and the table of its inner loops.
#pragma once

#include "../common/jobs.h"
#include "../common/widths.h"

namespace jaxpool {

constexpr int kRegionAxes = 3;
constexpr int kMostLevels = 16;

// One bin's samples along one axis. Sample i lies at first + i * spacing, and weighs
// weight + i * weight_step.
template <class Real>
struct Samples {
  Real first, spacing, weight, weight_step;
};

// Levels [batch, images, depth, height, width, groups, channels] to
// [batch, boxes, *bins, channels]
struct Regions {
  struct Level {
    int64_t size[kRegionAxes];
    void* data;
  };

  int64_t batch, images, boxes, channels;
  int64_t bins[kRegionAxes];
  int64_t groups;            // 1, or one for each bin of a box
  bool slopes[kRegionAxes];  // a sample is the slope between its two pixels, not their blend
  int level_count;
  Level levels[kMostLevels];
  // Both [batch, boxes, the bins of each axis in turn]. Samples are double for double, else float.
  const void* samples;
  const int32_t* counts;
  const int32_t* maps;  // [batch, boxes]: level * images + image, or anything else for padding
};

Job RegionJob(const Operands&, const Regions&);

// A pixel along one axis. The offsets of three of them add up to a pixel's number.
struct AxisTap {
  int64_t offset;
  double weight;
};

struct AxisTaps {
  const AxisTap *first, *last;
  const AxisTap* begin() const { return first; }
  const AxisTap* end() const { return last; }
};

struct BinTaps {
  AxisTaps depth, height, width;
};

// A patch that is one pixel deep, among the pixel numbers of its map.
struct FlatPatch {
  int32_t first, height, width, map_width;
};

// Each loop does all the channels of one bin, of which there are at least `lanes`. Gradients add
// up in a patch, whose pixels hold whole vectors of float or double.
struct RegionLoops {
  int lanes, element_bytes, lane_bytes;
  void (*mean)(const void* map, const BinTaps&, int64_t channels, void* pooled);
  // Needs a tap on every axis. `winners` may be null.
  void (*max)(const void* map, const BinTaps&, int64_t channels, void* pooled, int32_t* winners);
  void (*spread)(const void* cotangent, const BinTaps&, int64_t channels, void* patch);
  // Winners outside the patch go to a spare pixel after it.
  void (*route)(const void* cotangent, const int32_t* winners, FlatPatch, int64_t channels,
                void* patch);
  void (*write)(const void* patch, int64_t pixels, int64_t channels, void* map);
};

}  // namespace jaxpool
