// Unpooling: values go to the rows that their indices name, and the later of two stays.
#include <cstring>
#include <utility>
#include <vector>

#include "jobs.h"

namespace jaxpool {
namespace {

// Values are only moved, so T is any type of their size.
template <class T>
Job MoveAs(const Operands& operands, const Placement& p) {
  const int64_t plane_bytes = (p.rows + p.slots) * p.features * sizeof(T);
  const int64_t batches = CeilDiv(kTaskBytes, plane_bytes);
  // A small batch is split by features, in whole cache lines.
  const int64_t pieces = std::clamp<int64_t>(plane_bytes / kTaskBytes, 1, CeilDiv(4, p.batch));
  const int64_t width = std::min(CeilDiv(p.features, pieces * 32) * 32, p.features);
  const int64_t across = CeilDiv(p.features, width);

  const auto run = [=](int64_t task) {
    const int64_t begin = task % across * width, count = std::min(width, p.features - begin);
    const int64_t features = p.features, first = task / across * batches;
    std::vector<uint8_t> taken;
    for (int64_t batch = first; batch < std::min(first + batches, p.batch); ++batch) {
      const int64_t values = batch * p.rows * features + begin,
                    slots = batch * p.slots * features + begin;
      const T* const source =
          static_cast<const T*>(operands.source) + (operands.backward() ? slots : values);
      T* const target = static_cast<T*>(operands.target) + (operands.backward() ? values : slots);
      const int32_t* const indices = p.indices + values;
      const auto in_range = [limit = static_cast<uint64_t>(p.slots)](int64_t slot) {
        return static_cast<uint64_t>(slot) < limit;
      };
      if (operands.backward()) {
        taken.assign(p.slots * count, 0);
        uint8_t* const marks = taken.data();
        for (int64_t row = p.rows; row-- > 0;) {
          for (int64_t f = 0; f < count; ++f) {
            const int64_t slot = indices[row * features + f];
            const bool stays = in_range(slot) && !std::exchange(marks[slot * count + f], 1);
            target[row * features + f] = stays ? source[slot * features + f] : T{};
          }
        }
        continue;
      }
      // Slots are cleared just ahead of the values that land in them, while they are in cache.
      int64_t cleared = 0;
      const auto clear_to = [&](int64_t end) {
        if (count == features)
          std::memset(target + cleared * features, 0, (end - cleared) * features * sizeof(T));
        for (; count < features && cleared < end; ++cleared)
          std::memset(target + cleared * features, 0, count * sizeof(T));
        cleared = end;
      };
      for (int64_t row = 0; row < p.rows; ++row) {
        for (int64_t f = 0; f < count; ++f) {
          const int64_t slot = indices[row * features + f];
          if (__builtin_expect(static_cast<uint64_t>(slot) >= static_cast<uint64_t>(cleared), 0)) {
            if (!in_range(slot)) continue;
            clear_to(std::min(slot + 1 + 1024 / count, p.slots));
          }
          target[slot * features + f] = source[row * features + f];
        }
      }
      clear_to(p.slots);
    }
  };
  return {CeilDiv(p.batch, batches) * across, [run](Range tasks) {
            for (int64_t task = tasks.begin; task < tasks.end; ++task) run(task);
          }};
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
