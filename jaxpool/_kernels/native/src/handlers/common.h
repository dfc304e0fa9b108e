// What all entry points share: the checks of steps, types and sizes, and the scheduling.
#pragma once

#include "attributes.h"
#include "../common/schedule.h"

extern "C" const char* jaxpool_source_digest();

namespace jaxpool {
namespace {

using Buffer = ffi::AnyBuffer;
using Int32s = ffi::Buffer<ffi::S32>;
using Shape = std::initializer_list<int64_t>;
template <class T>
using Result = ffi::Result<T>;

constexpr int64_t kMaxIndex = INT32_MAX;

template <class Enum>
using Names = std::initializer_list<std::pair<std::string_view, Enum>>;

// The value that `names` pairs with `name`. An unknown name is refused with the message
// `otherwise`.
template <class Enum>
Enum Named(std::string_view name, const char* otherwise, Names<Enum> names) {
  for (const auto& [known, value] : names) {
    if (name == known) return value;
  }
  Refuse(otherwise, name);
}

Step ReadStep(Attributes& attributes) {
  return Named<Step>(attributes.Text("step"), "unknown step: ",
                     {{"total", Step::kTotal},
                      {"spread", Step::kSpread},
                      {"extreme", Step::kExtreme},
                      {"extreme_and_winner", Step::kExtremeAndWinner},
                      {"route", Step::kRoute}});
}

Mode ReadMode(Attributes& attributes) {
  return Named<Mode>(attributes.Text("mode"), "unknown mode: ",
                     {{"max", Mode::kMax},
                      {"min", Mode::kMin},
                      {"sum", Mode::kSum},
                      {"mean", Mode::kMean},
                      {"sqrt", Mode::kSqrt},
                      {"first", Mode::kFirst},
                      {"last", Mode::kLast}});
}

Type TypeOf(const Buffer& buffer) {
  constexpr std::pair<ffi::DataType, Type> kTypes[] = {
      {ffi::F32, Type::kF32}, {ffi::F64, Type::kF64}, {ffi::BF16, Type::kBF16},
      {ffi::F16, Type::kF16}, {ffi::S8, Type::kS8},   {ffi::U8, Type::kU8}};
  for (const auto& [theirs, ours] : kTypes) {
    if (buffer.element_type() == theirs) return ours;
  }
  Refuse("unsupported element type");
}

bool IsByte(Type type) { return type == Type::kS8 || type == Type::kU8; }

// Checks that an array has as many elements as the shape `view`. Python passes shapes as attributes
// and does not reshape the arrays, since XLA would copy a bfloat16 array to do so.
void RequireView(size_t elements, Shape view, const char* what) {
  int64_t count = 1;
  bool fits = true;
  for (const int64_t size : view) fits &= size >= 0 && !__builtin_mul_overflow(count, size, &count);
  Require(fits && static_cast<size_t>(count) == elements, what);
}

// A handler's array of winners. `step` is the only step that this handler may be asked to run.
struct Winners {
  template <class AnyOrTyped>
  Winners(Step step, const AnyOrTyped& buffer)
      : step(step),
        data(buffer.untyped_data()),
        count(buffer.element_count()),
        bytes(ffi::ByteWidth(buffer.element_type())) {}

  Step step;
  void* data;
  size_t count;
  int bytes;
};

struct Arrays {
  Buffer source, target;
  std::optional<Winners> winners = std::nullopt;
};

// Reads and checks the step, the mode and the arrays, which all problems have. `input` and `pooled`
// are the shapes before and after pooling. Any winners have the shape `pooled`.
Operands ReadOperands(Attributes& attributes, const Arrays& arrays, Shape input, Shape pooled) {
  const auto& [source, target, winners] = arrays;
  Operands o{};
  o.step = ReadStep(attributes), o.mode = ReadMode(attributes), o.type = TypeOf(source);
  o.source = source.untyped_data(), o.target = target.untyped_data();
  const bool linear = o.step == Step::kTotal || o.step == Step::kSpread;
  Require(linear != Selects(o.mode), "the step does not fit the mode");
  Require(winners ? o.step == winners->step : linear || o.step == Step::kExtreme,
          "the step does not fit the operands");
  RequireView((o.backward() ? target : source).element_count(), input,
              "the shapes do not match the input");
  RequireView((o.backward() ? source : target).element_count(), pooled,
              "the shapes do not match the result");
  if (winners) {
    RequireView(winners->count, pooled, "the shapes do not match the winners");
    o.winner = winners->data, o.winner_bytes = winners->bytes;
    Require(o.winner_bytes == 1 || o.winner_bytes == 2 || o.winner_bytes == 4,
            "unsupported winner type");
  }
  // A gradient of 8 MiB or more would not stay in the cache anyway, so it is written with stores
  // that bypass it. Those need every pixel to start at a cache line. A pixel is the input's last
  // axis.
  const size_t pixel_bytes = input.end()[-1] * ffi::ByteWidth(target.element_type());
  o.streams = o.backward() && target.size_bytes() >= 8 << 20 &&
              (reinterpret_cast<uintptr_t>(o.target) | pixel_bytes) % 64 == 0;
  return o;
}

// The body of every handler. It calls `check`, which validates the call and returns a job. It then
// schedules that job, and turns any exception into an error for XLA.
template <class Check, class... More>
ffi::Future Run(ffi::ThreadPool& pool, Check check, Attributes& attributes, const Arrays& arrays,
                const More&... more) {
  try {
    Require(attributes.Has("digest") && attributes.Text("digest") == jaxpool_source_digest(),
            "this program was compiled for another version of the native kernels; compile it "
            "again, or install the version of jaxpool that made it");
    if (arrays.target.element_count() == 0) return Finished(ffi::Error::Success());
    Job job = check(attributes, arrays, more...);
    attributes.RequireAllRead();
    PreferHugePages(arrays.target.untyped_data(), arrays.target.size_bytes());
    return Schedule(pool, std::move(job));
  } catch (const std::invalid_argument& error) {
    return Finished(ffi::Error::InvalidArgument(error.what()));
  } catch (const std::exception&) {
    return Finished(OutOfMemory());
  }
}

// Binds the arguments that every handler starts with: the thread pool, the attributes and the
// source.
auto Bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attrs<Attributes>().Arg<Buffer>(); }

}  // namespace
}  // namespace jaxpool
