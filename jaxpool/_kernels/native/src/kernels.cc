// Chooses the fold for a step and a type. Compiled once per instruction set.
#include "segments.h"
#include "windows.h"

namespace jaxpool {
namespace {

template <class Kernel>
Job AsJob(Kernel kernel) {
  return {kernel.tasks(), [kernel](Range tasks) { kernel(tasks), FinishStreams(); }};
}

// Only the commonest case gets a copy of its own, which keeps the build short.
template <template <class> class Kernel, class T, bool kWinner, class Shape>
Job ForExtreme(const Operands& o, const Shape& shape) {
  if constexpr (std::is_same_v<T, float> && std::is_same_v<Shape, Windows>) {
    if (o.mode == Mode::kMax) return AsJob(Kernel<Extreme<T, kWinner, false>>(o, shape));
  }
  return AsJob(Kernel<Extreme<T, kWinner>>(o, shape));
}

template <template <class> class Kernel, class T, class Shape>
Job ForFloat(const Operands& o, const Shape& shape) {
  switch (o.step) {
    case Step::kExtreme:
      return ForExtreme<Kernel, T, false>(o, shape);
    case Step::kExtremeAndWinner:
      return ForExtreme<Kernel, T, true>(o, shape);
    case Step::kRoute:
      return AsJob(Kernel<Route<T>>(o, shape));
    default:
      return AsJob(Kernel<Linear<T, T>>(o, shape));
  }
}

template <template <class> class Kernel, class Shape>
Job ForFloats(const Operands& o, const Shape& shape) {
  switch (o.type) {
    case Type::kF64:
      return ForFloat<Kernel, double>(o, shape);
    case Type::kBF16:
      return ForFloat<Kernel, BF16>(o, shape);
    case Type::kF16:
      return ForFloat<Kernel, F16>(o, shape);
    default:
      return ForFloat<Kernel, float>(o, shape);
  }
}

template <class T>
Job ForBytes(const Operands& o, const Windows& windows) {
  if (o.step == Step::kExtreme) return AsJob(WindowKernel<Extreme<int8_t, false>>(o, windows));
  if (o.step == Step::kExtremeAndWinner)
    return AsJob(WindowKernel<Extreme<int8_t, true>>(o, windows));
  if (o.mode == Mode::kSum) return AsJob(WindowKernel<Linear<T, int32_t>>(o, windows));
  return AsJob(WindowKernel<Linear<T, T>>(o, windows));
}

}  // namespace

Job WindowJob(const Operands& operands, const Windows& windows) {
  if (operands.type == Type::kS8) return ForBytes<int8_t>(operands, windows);
  if (operands.type == Type::kU8) return ForBytes<uint8_t>(operands, windows);
  return ForFloats<WindowKernel>(operands, windows);
}

Job SegmentJob(const Operands& operands, const Segments& segments) {
  return ForFloats<SegmentKernel>(operands, segments);
}

}  // namespace jaxpool
