// The FFI entry points. They check everything that the kernels rely on, and trust no caller.
#include "attributes.h"
#include "schedule.h"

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
bool Selects(Mode mode) { return mode == Mode::kMax || mode == Mode::kMin; }

// Operands keep the caller's shapes, since XLA copies bfloat16 arrays to reshape them. Attributes
// say how to view them.
void RequireView(size_t elements, Shape view, const char* what) {
  int64_t count = 1;
  bool fits = true;
  for (const int64_t size : view) fits &= size >= 0 && !__builtin_mul_overflow(count, size, &count);
  Require(fits && static_cast<size_t>(count) == elements, what);
}

// The winners that a handler reads or writes, and the one step that does so.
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

// Checks what all problems share. `pooled` is the winners' shape too.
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
  // A large gradient, written while its cotangent and winners are read, evicts itself anyway.
  const size_t pixel_bytes = input.end()[-1] * ffi::ByteWidth(target.element_type());
  o.streams = o.backward() && target.size_bytes() >= 8 << 20 &&
              (reinterpret_cast<uintptr_t>(o.target) | pixel_bytes) % 64 == 0;
  return o;
}

Axis ReadAxis(Attributes fields) {
  const auto read = [&](std::string_view name, int64_t least) {
    const int64_t value = fields.Integer(name);
    if (value < least || value > kMaxIndex) Refuse("a size is out of range: ", name);
    return value;
  };
  Axis a;
  a.adaptive = fields.Flag("adaptive");
  a.count_begin = read("count_begin", -kMaxIndex);
  a.count_end = read("count_end", -kMaxIndex);
  a.dilation = read("dilation", 1);
  a.field = read("field", 0);
  a.low = read("low", -kMaxIndex);
  a.out = read("out", 1);
  a.shift = read("shift", 0);
  a.size = read("size", 1);
  a.stop = read("stop", 0);
  a.stride = read("stride", 1);
  a.window = read("window", 1);
  fields.RequireAllRead();
  Require(a.stop <= a.size, "windows may not read past the input");
  Require(a.shift < 31 && (a.window - 1) << a.shift <= a.field,
          "the winner's bits cannot hold the window");
  Require(!a.adaptive || (a.stride == 1 && a.dilation == 1 && a.low == 0 && a.stop == a.size),
          "adaptive bins take no stride, dilation or padding");
  return a;
}

Job CheckWindows(Attributes& attributes, const Arrays& arrays) {
  Windows w;
  w.batch = attributes.Integer("batch");
  w.channels = attributes.Integer("channels");
  w.depth = ReadAxis(attributes.Dictionary("depth"));
  w.height = ReadAxis(attributes.Dictionary("height"));
  w.width = ReadAxis(attributes.Dictionary("width"));
  w.divisor = attributes.Real("divisor");
  const Operands o = ReadOperands(attributes, arrays,
                                  {w.batch, w.depth.size, w.height.size, w.width.size, w.channels},
                                  {w.batch, w.depth.out, w.height.out, w.width.out, w.channels});
  const int64_t winner_bits = w.depth.field | w.height.field | w.width.field;
  Require(!arrays.winners || winner_bits >> 8 * o.winner_bytes == 0,
          "the winner's type cannot hold the window");
  Require((Selects(o.mode) || o.mode == Mode::kSum || o.mode == Mode::kMean) && w.divisor >= 0,
          "unsupported mode or divisor");
  Require(!IsByte(o.type) || !o.backward(), "integers have no gradient");
  const bool widens = IsByte(o.type) && o.mode == Mode::kSum;
  Require(arrays.target.element_type() == (widens ? ffi::S32 : arrays.source.element_type()),
          "the result has the wrong type");
  return WindowJob(o, w);
}

Operands ReadRowOperands(Attributes& attributes, const Arrays& arrays, int64_t batch, int64_t rows,
                         int64_t groups, int64_t features) {
  Require(rows <= kMaxIndex && groups <= kMaxIndex, "more rows than an index can hold");
  Require(arrays.source.element_type() == arrays.target.element_type(),
          "the result has the wrong type");
  return ReadOperands(attributes, arrays, {batch, rows, features}, {batch, groups, features});
}

Job CheckSegments(Attributes& attributes, const Arrays& arrays, const Int32s& ids_or_offsets) {
  Segments s;
  s.batch = attributes.Integer("batch");
  s.rows = attributes.Integer("rows");
  s.groups = attributes.Integer("groups");
  s.features = attributes.Integer("features");
  s.by_offsets = attributes.Flag("by_offsets");
  s.ids_or_offsets = ids_or_offsets.typed_data();
  const Operands o = ReadRowOperands(attributes, arrays, s.batch, s.rows, s.groups, s.features);
  RequireView(ids_or_offsets.element_count(), {s.batch, s.by_offsets ? s.groups + 1 : s.rows},
              "the ids or offsets have the wrong shape");
  Require(!IsByte(o.type), "unsupported element type");
  return SegmentJob(o, s);
}

Job CheckPlacement(Attributes& attributes, const Arrays& arrays, const Int32s& indices) {
  Placement p;
  p.batch = attributes.Integer("batch");
  p.rows = attributes.Integer("rows");
  p.slots = attributes.Integer("groups");
  p.features = attributes.Integer("features");
  p.indices = indices.typed_data();
  const Operands o = ReadRowOperands(attributes, arrays, p.batch, p.rows, p.slots, p.features);
  Require(o.mode == Mode::kLast, "unsupported mode");
  RequireView(indices.element_count(), {p.batch, p.rows, p.features},
              "there must be one index per value");
  return PlacementJob(o, p);
}

// `check` is one of the three functions above, and `more` its last argument, if it has one.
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

ffi::Future PoolWindows(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                        Result<Buffer> target) {
  return Run(pool, CheckWindows, attributes, {source, *target});
}

ffi::Future FindWindowWinners(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                              Result<Buffer> target, Result<Buffer> winners) {
  return Run(pool, CheckWindows, attributes,
             {source, *target, Winners(Step::kExtremeAndWinner, *winners)});
}

ffi::Future RouteWindows(ffi::ThreadPool pool, Attributes attributes, Buffer source, Buffer winners,
                         Result<Buffer> target) {
  return Run(pool, CheckWindows, attributes, {source, *target, Winners(Step::kRoute, winners)});
}

ffi::Future PoolSegments(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                         Int32s ids_or_offsets, Result<Buffer> target) {
  return Run(pool, CheckSegments, attributes, {source, *target}, ids_or_offsets);
}

ffi::Future FindSegmentWinners(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                               Int32s ids_or_offsets, Result<Buffer> target,
                               Result<Int32s> winners) {
  return Run(pool, CheckSegments, attributes,
             {source, *target, Winners(Step::kExtremeAndWinner, *winners)}, ids_or_offsets);
}

ffi::Future RouteSegments(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                          Int32s winners, Int32s ids_or_offsets, Result<Buffer> target) {
  return Run(pool, CheckSegments, attributes, {source, *target, Winners(Step::kRoute, winners)},
             ids_or_offsets);
}

ffi::Future Place(ffi::ThreadPool pool, Attributes attributes, Buffer source, Int32s indices,
                  Result<Buffer> target) {
  return Run(pool, CheckPlacement, attributes, {source, *target}, indices);
}

// Every handler takes these first.
auto Bind() { return ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attrs<Attributes>().Arg<Buffer>(); }

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_windows, PoolWindows, Bind().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_windows_winners, FindWindowWinners,
                              Bind().Ret<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_windows_route, RouteWindows,
                              Bind().Arg<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_segments, PoolSegments, Bind().Arg<Int32s>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_segments_winners, FindSegmentWinners,
                              Bind().Arg<Int32s>().Ret<Buffer>().Ret<Int32s>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_segments_route, RouteSegments,
                              Bind().Arg<Int32s>().Arg<Int32s>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_placement, Place, Bind().Arg<Int32s>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace jaxpool
