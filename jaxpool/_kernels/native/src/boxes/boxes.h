// Pooling over boxes: the problem, and the table of its inner loops.
#pragma once

#include "../common/jobs.h"
#include "../common/widths.h"

namespace jaxpool {

constexpr int kBoxAxes = 3;
constexpr int kMostLevels = 16;

// One bin's samples along one axis. Sample i lies at the position `first + i * spacing`, and its
// weight is `weight + i * weight_step`.
template <class Real>
struct Samples {
  Real first, spacing, weight, weight_step;
};

// Pooling of boxes from one or more levels of feature maps, each of shape [batch, images, depth,
// height, width, groups, channels], to [batch, boxes, *bins, channels].
struct Boxes {
  struct Level {
    int64_t size[kBoxAxes];
    void* data;
  };

  // `count` is the number of boxes in each example.
  int64_t batch, images, count, channels;
  int64_t bins[kBoxAxes];
  // The number of groups of channels: 1, or in position-sensitive pooling one for each bin of a
  // box.
  int64_t groups;
  // Along an axis where this is set, a sample is the difference of its two pixels, and not their
  // blend. That gives the derivative with respect to the sample's position.
  bool slopes[kBoxAxes];
  int level_count;
  Level levels[kMostLevels];
  // The `Samples` of each bin along each axis, and how many samples each stands for. Both have the
  // shape [batch, boxes, depth bins + height bins + width bins]. The `Samples` hold doubles if the
  // maps are float64, and otherwise floats.
  const void* samples;
  const int32_t* counts;
  // For each box, the map that it reads, as `level * images + image`. A value out of range marks a
  // padding box, which reads nothing.
  const int32_t* maps;
};

Job BoxJob(const Operands&, const Boxes&);

// A position that a bin reads along one axis. Adding the offsets of a depth, a height and a width
// tap gives the index of a pixel.
struct SideTap {
  int64_t offset;
  double weight;
};

struct SideTaps {
  const SideTap *first, *last;
  const SideTap* begin() const { return first; }
  const SideTap* end() const { return last; }
};

struct BinTaps {
  SideTaps depth, height, width;
};

// A patch that is one pixel deep. `first` is the flat index of its first pixel in the map.
struct FlatPatch {
  int32_t first, height, width, map_width;
};

// The inner loops for boxes. Each call but `write` handles one bin, with all its channels, of which
// there must be at least `lanes`. Gradients are added up in a buffer for one patch, which `write`
// then copies to the map.
struct BoxLoops {
  int lanes, element_bytes, lane_bytes;
  void (*mean)(const void* map, const BinTaps&, int64_t channels, void* pooled);
  // The bin must have at least one tap along every axis. `winners` may be null.
  void (*max)(const void* map, const BinTaps&, int64_t channels, void* pooled, int32_t* winners);
  // The gradient of `mean`: adds a bin's cotangent, times each tap's weight, to the patch's buffer.
  void (*spread)(const void* cotangent, const BinTaps&, int64_t channels, void* patch);
  // The gradient of `max`: adds a bin's cotangent at its winners. To avoid a branch, a cotangent
  // whose winner is outside the patch is added to a spare pixel after the patch's end.
  void (*route)(const void* cotangent, const int32_t* winners, FlatPatch, int64_t channels,
                void* patch);
  void (*write)(const void* patch, int64_t pixels, int64_t channels, void* map);
};

}  // namespace jaxpool
