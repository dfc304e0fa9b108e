// The boundary between handlers.cc, which checks and schedules, and kernels.cc, which computes.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>

namespace jaxpool {

enum class Type { kF32, kF64, kBF16, kF16, kS8, kU8 };
enum class Step { kTotal, kSpread, kExtreme, kExtremeAndWinner, kRoute };
enum class Mode { kMax, kMin, kSum, kMean, kSqrt, kFirst, kLast };

struct Operands {
  Step step;
  Mode mode;
  Type type;  // of `source`; also of `target`, except that bytes sum to int32
  const void* source;
  void* target;
  void* winner;
  int winner_bytes;
  bool streams = false;  // the target is too large to stay in cache, and its pixels are whole lines

  bool backward() const { return step == Step::kSpread || step == Step::kRoute; }
};

// The fields are in the order that the Python side sends them.
struct Axis {
  int64_t size, out, window, stride, dilation, low, stop;
  int64_t count_begin, count_end;  // the taps that a mean counts
  int64_t shift, field;            // this axis's bits in a winner
  int64_t adaptive;                // bins from floor to ceil rather than windows
};

// [batch, depth, height, width, channels]
struct Windows {
  int64_t batch, channels;
  std::array<Axis, 3> axes;
  double divisor;  // 0: each window's count
};

// [batch, rows, features] to [batch, groups, features]
struct Segments {
  int64_t batch, rows, groups, features;
  const int32_t* guide;
  bool by_offsets;
};

struct Range {
  int64_t begin, end;
  int64_t size() const { return std::max<int64_t>(end - begin, 0); }
};

// Independent tasks. Their results do not depend on which of them run together.
struct Job {
  int64_t tasks;
  std::function<void(Range)> run;
};

Job WindowJob(const Operands&, const Windows&);
Job SegmentJob(const Operands&, const Segments&);

// The bytes of traffic that are worth handing to another thread.
constexpr int64_t kTaskBytes = 256 << 10;
// How far ahead to prefetch, at least.
constexpr int64_t kAheadBytes = 4 << 10;

inline int64_t FloorDiv(int64_t a, int64_t b) { return b == 1 ? a : a / b - (a % b < 0); }
inline int64_t CeilDiv(int64_t a, int64_t b) { return -FloorDiv(-a, b); }

}  // namespace jaxpool
