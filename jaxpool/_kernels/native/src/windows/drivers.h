// The three drivers, and what their plans share. A driver is a fast method for one kind of common
// window: direct, ring or flat. The inner loops of all three use the join of loops/join.h, and
// methods.cc chooses among the drivers.
//
// Each driver has a `Takes` function, which says whether it can do a problem at all, and a `Job`
// function, which makes the job.
#pragma once

#include <cstring>
#include <memory>
#include <optional>

#include "../common/jobs.h"
#include "../common/line_buffer.h"
#include "taps.h"

namespace jaxpool {

// The direct driver takes small windows with any stride. With `is_tuned`, it accepts them only if
// an unrolled loop was compiled for their number of taps.
bool DirectTakes(const Operands&, const Windows&, bool is_tuned);
Job DirectJob(const Operands&, const Windows&);

// The direct driver also takes the gradient of windows that along each axis are either disjoint, or
// have a side of 3 and a stride of 2.
bool DirectGradientTakes(const Operands&, const Windows&);
Job DirectGradientJob(const Operands&, const Windows&);

// The ring driver takes windows with a stride of 1, and their gradients. With `is_tuned`, it
// declines on CPUs for which only its slow loops were compiled.
bool RingTakes(const Operands&, const Windows&, bool is_tuned);
Job RingJob(const Operands&, const Windows&);

// The flat driver takes 3x3 windows with a stride of 1 over few channels, and the gradient of their
// max or min.
bool FlatTakes(const Operands&, const Windows&);
Job FlatJob(const Operands&, const Windows&);

// The flat driver also takes windows over one channel whose width is 2 or 3 with a stride of 2, and
// their gradients. Such windows halve each row, which gives these functions their name.
bool HalvingTakes(const Operands&, const Windows&);
Job HalvingJob(const Operands&, const Windows&);

inline int64_t ElementBytes(Type type) {
  if (type == Type::kF64) return 8;
  if (type == Type::kF32) return 4;
  return type == Type::kS8 || type == Type::kU8 ? 1 : 2;
}

// The number of taps in a window.
inline int64_t Area(const Windows& w) { return w.depth.window * w.height.window * w.width.window; }

// Whether these are plain windows, the only kind that the drivers take: no bins, tap weights,
// boundary, dilation, cropping or footprint, and no variance or weighted mean.
inline bool ArePlain(const Operands& operands, const Windows& w) {
  for (const Axis* a : {&w.depth, &w.height, &w.width}) {
    if (a->adaptive || a->binomial || a->boundary != Boundary::kNone) return false;
    if (a->dilation != 1 || a->stop != a->size) return false;
  }
  return w.footprint.empty() && operands.moment.name == Moment::kNone;
}

// A mean's divisor is `SharedDivisor` times one factor for each axis, which is the `Divisor` of
// `CountsAlong` that axis. If the caller fixed a divisor, it is the shared one and the axes give 1.
// Otherwise the shared one is 1, and each axis gives the number of taps that count along it.
inline double SharedDivisor(const Operands& operands, const Windows& w) {
  return operands.mode == Mode::kMean && w.divisor != 0 ? w.divisor : 1;
}
inline AxisTaps CountsAlong(const Axis& axis, const Operands& operands, const Windows& w) {
  return {axis, /*backward=*/false, DividesByCount(operands, w)};
}

// The divisor of all windows, or nothing if those at a border count fewer taps than the others.
inline std::optional<double> OneDivisor(const Operands& operands, const Windows& w) {
  if (!DividesByCount(operands, w)) return SharedDivisor(operands, w);
  double taps = 1;
  for (const Axis* a : {&w.depth, &w.height, &w.width}) {
    // The position just after the last window. The first window starts at `-low`.
    const int64_t reach = (a->out - 1) * a->stride - a->low + a->extent();
    if (a->count_begin > -a->low || a->count_end < reach) return std::nullopt;
    taps *= a->window;
  }
  return taps;
}

// Cuts the range from 0 to `total` into pieces of about `wanted_size`, each of which starts at a
// multiple of `unit`.
class Pieces {
 public:
  Pieces() = default;
  Pieces(int64_t total, int64_t wanted_size, int64_t unit = 1)
      : total_(total),
        unit_(unit),
        units_(std::max<int64_t>(total / unit, 1)),
        count_(std::min(CeilDiv(total, std::max<int64_t>(wanted_size, 1)), units_)) {}

  int64_t count() const { return count_; }
  // No piece is longer than this.
  int64_t largest() const {
    return std::min(CeilDiv(units_, count_) * unit_ + total_ % unit_, total_);
  }
  // What is left over after the last whole unit goes to the last piece.
  Range operator[](int64_t piece) const {
    return {Start(piece), piece + 1 == count_ ? total_ : Start(piece + 1)};
  }

 private:
  int64_t Start(int64_t piece) const { return FloorDiv(piece * units_, count_) * unit_; }

  int64_t total_ = 1, unit_ = 1, units_ = 1, count_ = 1;
};

// Returns `number % base`, and divides `number` by `base`. Repeated calls turn a flat index into
// one index for each axis, last axis first.
inline int64_t TakeDigit(int64_t& number, int64_t base) {
  const int64_t rest = FloorDiv(number, base), digit = number - rest * base;
  number = rest;
  return digit;
}

// Lets a loop read the elements `read` of an array of `size` elements, even if that range reaches
// beyond the array's ends. `data()` points at element `read.begin`: in the array itself if the
// whole range lies inside it, and otherwise in a copy that has zeros for the elements outside.
class Readable {
 public:
  Readable(const void* array, int64_t size, int64_t element_bytes, Range read) {
    const Range inside{std::max<int64_t>(read.begin, 0), std::min(read.end, size)};
    data_ = static_cast<const uint8_t*>(array) + inside.begin * element_bytes;
    if (inside.size() == read.size()) return;
    const int64_t all = read.size() * element_bytes, copied = inside.size() * element_bytes;
    const int64_t before = (inside.begin - read.begin) * element_bytes;
    copy_.reset(new uint8_t[all]);
    std::memset(copy_.get(), 0, before);
    std::memcpy(copy_.get() + before, data_, copied);
    std::memset(copy_.get() + before + copied, 0, all - before - copied);
    data_ = copy_.get();
  }

  const uint8_t* data() const { return data_; }

 private:
  const uint8_t* data_;
  std::unique_ptr<uint8_t[]> copy_;
};

// `count` elements that change no result: zeros for a sum or a gradient, the lowest value for a
// max, and the highest for a min. A tap that is absent reads these.
inline LineBuffer IdentityRow(const Operands& operands, int64_t count) {
  const LineBuffer row(count * ElementBytes(operands.type));
  const auto fill = [&](auto for_max, auto for_min) {
    using Bits = decltype(for_max);
    const bool is_zero = !Selects(operands.mode) || operands.backward();
    const Bits bits = is_zero ? 0 : operands.mode == Mode::kMax ? for_max : for_min;
    // One element is written, and the filled part is then copied after itself until the row is
    // full. That runs at the speed of memcpy, whether or not the compiler vectorises loops.
    std::memcpy(row.data(), &bits, sizeof bits);
    for (int64_t done = 1; done < count; done *= 2) {
      std::memcpy(row.data() + done * sizeof bits, row.data(),
                  std::min(done, count - done) * sizeof bits);
    }
  };
  // These are the bits of -inf and inf in each float type, and of the extremes of each byte type.
  if (operands.type == Type::kF64) fill(uint64_t{0xFFF0} << 48, uint64_t{0x7FF0} << 48);
  if (operands.type == Type::kF32) fill(uint32_t{0xFF800000}, uint32_t{0x7F800000});
  if (operands.type == Type::kBF16) fill(uint16_t{0xFF80}, uint16_t{0x7F80});
  if (operands.type == Type::kF16) fill(uint16_t{0xFC00}, uint16_t{0x7C00});
  if (operands.type == Type::kS8) fill(uint8_t{0x80}, uint8_t{0x7F});
  if (operands.type == Type::kU8) fill(uint8_t{0}, uint8_t{0xFF});
  return row;
}

// `MaskOfPixels` returns the mask if it has one entry for each pixel, and `MaskOfElements` if it
// has one for each element. Otherwise they return null.
inline const uint8_t* MaskOfPixels(const Operands& o) {
  return o.mask.sharing > 1 ? static_cast<const uint8_t*>(o.mask.data) : nullptr;
}
inline const uint8_t* MaskOfElements(const Operands& o) {
  return o.mask.sharing == 1 ? static_cast<const uint8_t*>(o.mask.data) : nullptr;
}

}  // namespace jaxpool
