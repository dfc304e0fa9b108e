// Unpooling: each value goes to the slot that its index names, and all other slots are 0. If two
// values name one slot, the later one stays.
//
// Zeroing the whole result first would send it through memory twice. Indices from a pooling mostly
// rise from row to row, so each slot is instead zeroed shortly before the values reach it, and is
// still in the cache when they do.
#include <cstring>
#include <utility>
#include <vector>

#include "../common/jobs.h"

namespace jaxpool {
namespace {

// The part of one example that a task moves. Values are only copied, so T can be any type of their
// size.
template <class T>
struct Strip {
  int64_t rows, slots, features;
  // How many of each row's `features` belong to this strip.
  int64_t width;
  const int32_t* indices;
  const T* source;
  T* target;
};

// Whether 0 <= slot < limit. The cast turns a negative slot into one that is too large.
bool Below(int64_t slot, int64_t limit) {
  return static_cast<uint64_t>(slot) < static_cast<uint64_t>(limit);
}

template <class T>
__attribute__((noinline)) void Clear(T* target, Range slots, int64_t width, int64_t features) {
  if (width == features) {
    std::memset(target + slots.begin * features, 0, slots.size() * features * sizeof(T));
    return;
  }
  for (int64_t slot = slots.begin; slot < slots.end; ++slot) {
    std::memset(target + slot * features, 0, width * sizeof(T));
  }
}

// Moves a strip's values to their slots. The slots below `cleared` have been zeroed. When a value
// names a later one, all slots up to that one are zeroed, and about 1,024 elements more.
template <class T>
__attribute__((noinline)) void Scatter(const Strip<T>& strip) {
  const auto [rows, slots, features, width, indices, source, target] = strip;
  const int64_t ahead = 1 + 1024 / width;
  int64_t cleared = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const int32_t* const row_indices = indices + row * features;
    const T* const values = source + row * features;
#pragma GCC unroll 4
    for (int64_t f = 0; f < width; ++f) {
      const int64_t slot = row_indices[f];
      if (__builtin_expect(!Below(slot, cleared), 0)) {
        if (!Below(slot, slots)) continue;
        const int64_t end = std::min(slot + ahead, slots);
        Clear(target, {std::exchange(cleared, end), end}, width, features);
      }
      target[slot * features + f] = values[f];
    }
  }
  Clear(target, {cleared, slots}, width, features);
}

// The gradient: each value takes the cotangent of its slot, unless a later value overwrote it. The
// rows are walked backwards, so the first value found to name a slot is the one that stayed.
// `taken` marks the slots that have been named, and must start as zeros.
template <class T>
__attribute__((noinline)) void Gather(const Strip<T>& strip, uint8_t* taken) {
  const auto [rows, slots, features, width, indices, source, target] = strip;
  for (int64_t row = rows; row-- > 0;) {
    const int32_t* const row_indices = indices + row * features;
    T* const values = target + row * features;
    for (int64_t f = 0; f < width; ++f) {
      const int64_t slot = row_indices[f];
      const bool stays = Below(slot, slots) && !std::exchange(taken[slot * width + f], 1);
      values[f] = __builtin_expect(stays, 1) ? source[slot * features + f] : T{};
    }
  }
}

template <class T>
Job MoveAs(const Operands& operands, const Placement& p) {
  // The bytes that one example reads and writes, and how many examples make a task.
  const int64_t plane_bytes = (p.rows + p.slots) * p.features * sizeof(T);
  const int64_t batches = CeilDiv(kTaskBytes, plane_bytes);
  // Large examples are split by features if there are fewer than four, so that several threads have
  // work. The pieces are multiples of 32 features, so that threads seldom write to the same cache
  // line.
  const int64_t pieces = std::clamp<int64_t>(plane_bytes / kTaskBytes, 1, CeilDiv(4, p.batch));
  const int64_t widest = std::min(RoundUp(CeilDiv(p.features, pieces), 32), p.features);
  const int64_t across = CeilDiv(p.features, widest);

  const auto run = [=](Range tasks) {
    const T* const source = static_cast<const T*>(operands.source);
    T* const target = static_cast<T*>(operands.target);
    std::vector<uint8_t> taken;
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      const int64_t feature = task % across * widest, first = task / across * batches;
      const int64_t width = std::min(widest, p.features - feature);
      for (int64_t batch = first; batch < std::min(first + batches, p.batch); ++batch) {
        const int64_t values = batch * p.rows * p.features + feature;
        const int64_t slots = batch * p.slots * p.features + feature;
        Strip<T> strip{p.rows, p.slots, p.features, width, p.indices + values};
        if (operands.backward()) {
          strip.source = source + slots, strip.target = target + values;
          taken.assign(p.slots * width, 0);
          Gather(strip, taken.data());
        } else {
          strip.source = source + values, strip.target = target + slots;
          Scatter(strip);
        }
      }
    }
  };
  return {CeilDiv(p.batch, batches) * across, run};
}

}  // namespace

Job PlacementJob(const Operands& operands, const Placement& placement) {
  switch (operands.type) {
    case Type::kF64:
      return MoveAs<uint64_t>(operands, placement);
    case Type::kF32:
      return MoveAs<uint32_t>(operands, placement);
    case Type::kBF16:
    case Type::kF16:
      return MoveAs<uint16_t>(operands, placement);
    default:
      return MoveAs<uint8_t>(operands, placement);
  }
}

}  // namespace jaxpool
