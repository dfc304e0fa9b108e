// The FFI entry points. They check everything that the kernels rely on, and trust no caller.
#include <optional>
#include <stdexcept>
#include <string>

#include "placement.h"
#include "schedule.h"

namespace jaxpool {
namespace {

using Buffer = ffi::AnyBuffer;
using Shape = std::vector<int64_t>;
using Sizes = ffi::Span<const int64_t>;
constexpr int64_t kMaxIndex = INT32_MAX;

void Require(bool holds, const char* what) {
  if (!holds) throw std::invalid_argument(std::string("jaxpool: ") + what);
}

// Operands keep the caller's shapes, since XLA copies bfloat16 arrays to reshape them. Attributes
// say how to view them.
void RequireView(const Buffer& buffer, const Shape& view, const char* what) {
  int64_t count = 1;
  bool fits = true;
  for (const int64_t size : view) fits &= size >= 0 && !__builtin_mul_overflow(count, size, &count);
  Require(fits && static_cast<size_t>(count) == buffer.element_count(), what);
}

Type TypeOf(const Buffer& buffer) {
  constexpr ffi::DataType kTypes[] = {ffi::F32, ffi::F64, ffi::BF16, ffi::F16, ffi::S8, ffi::U8};
  const auto found = std::find(std::begin(kTypes), std::end(kTypes), buffer.element_type());
  Require(found != std::end(kTypes), "unsupported element type");
  return static_cast<Type>(found - kTypes);
}

// Operands are: data, [winner], guides. Results are: data, [winner].
struct Call {
  Call(ffi::RemainingArgs args, ffi::RemainingRets rets, int64_t step_number, int64_t mode_number,
       size_t guides) {
    Require(step_number >= 0 && step_number <= static_cast<int>(Step::kRoute), "unknown step");
    Require(mode_number >= 0 && mode_number <= static_cast<int>(Mode::kLast), "unknown mode");
    const auto step = static_cast<Step>(step_number);
    const auto mode = static_cast<Mode>(mode_number);
    Require((step >= Step::kExtreme) == (mode <= Mode::kMin), "the step does not fit the mode");
    const bool reads_winner = step == Step::kRoute, writes_winner = step == Step::kExtremeAndWinner;
    Require(args.size() == 1 + reads_winner + guides && rets.size() == 1u + writes_winner,
            "wrong number of operands or results");
    const auto buffer = [](auto found) {
      Require(found.has_value(), "an operand is not a buffer");
      return *found;
    };
    source = buffer(args.get<Buffer>(0));
    target = *buffer(rets.get<Buffer>(0));
    if (reads_winner) winner = buffer(args.get<Buffer>(1));
    if (writes_winner) winner = *buffer(rets.get<Buffer>(1));
    if (guides) guide = buffer(args.get<Buffer>(args.size() - 1));
    Require(!guide || guide->element_type() == ffi::S32, "ids, offsets and indices must be int32");
    operands = {step,
                mode,
                Type::kF32,
                source->untyped_data(),
                target->untyped_data(),
                winner ? winner->untyped_data() : nullptr,
                winner ? static_cast<int>(ffi::ByteWidth(winner->element_type())) : 0};
  }

  // `pooled` also serves for the winners.
  void View(const Shape& input, const Shape& pooled) {
    const bool backward = operands.backward();
    RequireView(backward ? *target : *source, input, "the shapes do not match the input");
    RequireView(backward ? *source : *target, pooled, "the shapes do not match the result");
    if (winner) RequireView(*winner, pooled, "the shapes do not match the winners");
    // A large gradient, written while its cotangent and winners are read, evicts itself anyway.
    const size_t pixel = input.back() * ffi::ByteWidth(target->element_type());
    operands.streams = backward && target->size_bytes() >= 8 << 20 &&
                       (reinterpret_cast<uintptr_t>(operands.target) | pixel) % 64 == 0;
  }
  const int32_t* guide_data() const { return static_cast<const int32_t*>(guide->untyped_data()); }

  std::optional<Buffer> source, target, winner, guide;
  Operands operands;
};

template <class MakeJob>
ffi::Future Run(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::RemainingRets rets,
                int64_t step, int64_t mode, size_t guides, MakeJob make_job) {
  try {
    Call call(args, rets, step, mode, guides);
    if (call.target->element_count() == 0) return Finished(ffi::Error::Success());
    Job job = make_job(call);
    PreferHugePages(call.target->untyped_data(), call.target->size_bytes());
    return Schedule(pool, std::move(job));
  } catch (const std::invalid_argument& error) {
    return Finished(ffi::Error::InvalidArgument(error.what()));
  } catch (const std::exception&) {
    return Finished(OutOfMemory());
  }
}

void Check(const Axis& a, int winner_bytes) {
  const auto within = [](int64_t value, int64_t low) { return low <= value && value <= kMaxIndex; };
  Require(within(a.size, 1) && within(a.out, 1) && within(a.window, 1) && within(a.stride, 1) &&
              within(a.dilation, 1) && within(a.low, -kMaxIndex) &&
              within(a.count_begin, -kMaxIndex) && within(a.count_end, -kMaxIndex) &&
              within(a.field, 0),
          "a size is out of range");
  Require(a.stop >= 0 && a.stop <= a.size, "windows may not read past the input");
  Require(a.shift >= 0 && a.shift < 31 && (a.window - 1) << a.shift <= a.field &&
              (winner_bytes == 0 || a.field >> 8 * winner_bytes == 0),
          "the winner's type cannot hold the window");
  Require(!a.adaptive || (a.stride == 1 && a.dilation == 1 && a.low == 0 && a.stop == a.size),
          "adaptive bins take no stride, dilation or padding");
}

ffi::Future PoolWindows(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::RemainingRets rets,
                        int64_t step, int64_t mode, Sizes view, Sizes axes, double divisor) {
  return Run(pool, args, rets, step, mode, 0, [&](Call& call) {
    Operands& o = call.operands;
    Require(view.size() == 2, "expected a batch and channels");
    Windows w{view[0], view[1], {}, divisor};
    Require(axes.size() * sizeof(int64_t) == sizeof w.axes, "expected three axes");
    std::memcpy(w.axes.data(), axes.begin(), sizeof w.axes);
    for (const Axis& axis : w.axes) Check(axis, o.winner_bytes);
    call.View({w.batch, w.axes[0].size, w.axes[1].size, w.axes[2].size, w.channels},
              {w.batch, w.axes[0].out, w.axes[1].out, w.axes[2].out, w.channels});
    Require(o.mode <= Mode::kMean && divisor >= 0, "unsupported mode or divisor");
    Require(o.winner_bytes <= 4 && (!call.winner || o.winner_bytes > 0), "unsupported winner type");
    o.type = TypeOf(*call.source);
    const bool bytes = o.type >= Type::kS8;
    Require(!bytes || !o.backward(), "integers have no gradient");
    Require(call.target->element_type() ==
                (bytes && o.mode == Mode::kSum ? ffi::S32 : call.source->element_type()),
            "the result has the wrong type");
    return WindowJob(o, w);
  });
}

// The view is: batch, rows, groups, features.
void ViewRows(Call& call, Sizes view) {
  Require(view.size() == 4, "expected a batch, rows, groups and features");
  Require(view[1] <= kMaxIndex && view[2] <= kMaxIndex, "more rows than an index can hold");
  call.View({view[0], view[1], view[3]}, {view[0], view[2], view[3]});
  Require(call.source->element_type() == call.target->element_type(),
          "the result has the wrong type");
}

ffi::Future PoolSegments(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::RemainingRets rets,
                         int64_t step, int64_t mode, Sizes view, bool by_offsets) {
  return Run(pool, args, rets, step, mode, 1, [&](Call& call) {
    ViewRows(call, view);
    const Segments s{view[0], view[1], view[2], view[3], call.guide_data(), by_offsets};
    RequireView(*call.guide, {s.batch, by_offsets ? s.groups + 1 : s.rows},
                "the ids or offsets have the wrong shape");
    Require(!call.winner || call.winner->element_type() == ffi::S32, "winners must be int32");
    call.operands.type = TypeOf(*call.source);
    Require(call.operands.type < Type::kS8, "unsupported element type");
    return SegmentJob(call.operands, s);
  });
}

ffi::Future Place(ffi::ThreadPool pool, ffi::RemainingArgs args, ffi::RemainingRets rets,
                  int64_t step, int64_t mode, Sizes view) {
  return Run(pool, args, rets, step, mode, 1, [&](Call& call) {
    ViewRows(call, view);
    Require(call.operands.mode == Mode::kLast, "unsupported mode");
    RequireView(*call.guide, {view[0], view[1], view[3]}, "there must be one index per value");
    const Placement p{view[0], view[1], view[2], view[3], call.guide_data()};
    switch (TypeOf(*call.source)) {
      case Type::kF64:
        return PlacementJob<uint64_t>(call.operands, p);
      case Type::kF32:
        return PlacementJob<uint32_t>(call.operands, p);
      case Type::kBF16:
      case Type::kF16:
        return PlacementJob<uint16_t>(call.operands, p);
      default:
        return PlacementJob<uint8_t>(call.operands, p);
    }
  });
}

auto Common() {
  return ffi::Ffi::Bind()
      .Ctx<ffi::ThreadPool>()
      .RemainingArgs()
      .RemainingRets()
      .Attr<int64_t>("step")
      .Attr<int64_t>("mode")
      .Attr<Sizes>("view");
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_windows, PoolWindows,
                              Common().Attr<Sizes>("axes").Attr<double>("divisor"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_segments, PoolSegments, Common().Attr<bool>("by_offsets"));
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_placement, Place, Common());

// 0 for the baseline, 1 for AVX2, 2 for AVX-512.
extern "C" int jaxpool_instruction_level() {
#ifdef __x86_64__
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return 0;
  return 1 + (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
              __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"));
#else
  return 0;
#endif
}

#pragma GCC visibility pop

}  // namespace jaxpool
