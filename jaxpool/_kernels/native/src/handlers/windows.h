// The entry points for windows.
#pragma once

#include "common.h"

namespace jaxpool {
namespace {

// The most positions that a boundary may add at each end of an axis. For each element near an end,
// the gradient searches all those positions for copies of it, so its cost grows with the square of
// this.
constexpr int64_t kWidestBoundary = 64;
// The most taps that a binomial filter (`blur_pool`) may have along one axis.
constexpr int64_t kLongestFilter = 64;
// The limit on the size of a quantile's window, which is measured as the product over the axes of
// its extent or its stride, whichever is larger. The limit lets offsets within a patch fit in 32
// bits.
constexpr int64_t kWidestQuantile = 1 << 20;

// The highest power to which any float32 can be raised, and the results added up, without overflow
// in float64.
constexpr int64_t kHighestPower = 7;
// If a pixel's channels share one weight, there must be at least this many of them, so that a
// vector of float64 never spans more than two pixels.
constexpr int64_t kFewestSharing = 8;

using Floats = ffi::Buffer<ffi::F32>;
using Bytes = ffi::Buffer<ffi::U8>;
using Mask = ffi::Buffer<ffi::PRED>;

Axis ReadAxis(Attributes fields) {
  const auto read = [&](std::string_view name, int64_t least) {
    const int64_t value = fields.Integer(name);
    if (value < least || value > kMaxIndex) Refuse("a size is out of range: ", name);
    return value;
  };
  Axis a;
  a.adaptive = fields.Flag("adaptive");
  a.binomial = fields.Flag("binomial");
  a.boundary = Named<Boundary>(fields.Text("boundary"), "unknown boundary: ",
                               {{"none", Boundary::kNone},
                                {"wrap", Boundary::kWrap},
                                {"reflect", Boundary::kReflect},
                                {"symmetric", Boundary::kSymmetric},
                                {"edge", Boundary::kEdge}});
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
  Require(a.boundary == Boundary::kNone || (!a.adaptive && a.count_begin >= -kWidestBoundary &&
                                            a.count_end <= a.size + kWidestBoundary),
          "the boundary is too wide");
  Require(!a.binomial || (!a.adaptive && a.window <= kLongestFilter), "the filter is too long");
  return a;
}

Windows ReadWindows(Attributes& attributes) {
  Windows w;
  w.batch = attributes.Integer("batch");
  w.channels = attributes.Integer("channels");
  w.depth = ReadAxis(attributes.Dictionary("depth"));
  w.height = ReadAxis(attributes.Dictionary("height"));
  w.width = ReadAxis(attributes.Dictionary("width"));
  w.divisor = attributes.Real("divisor");
  w.footprint = attributes.Text("footprint");
  if (!w.footprint.empty()) {
    RequireView(w.footprint.size(), {w.depth.window, w.height.window, w.width.window},
                "the footprint does not match the window");
    Require(!w.depth.adaptive && !w.height.adaptive && !w.width.adaptive,
            "a footprint takes no bins");
  }
  return w;
}

// Checks the sizes of the input, and of a result that has `each` elements for every window.
void RequireViews(const Windows& w, size_t input, size_t result, int64_t each) {
  RequireView(input, {w.batch, w.depth.size, w.height.size, w.width.size, w.channels},
              "the shapes do not match the input");
  RequireView(result, {each, w.batch, w.depth.out, w.height.out, w.width.out, w.channels},
              "the shapes do not match the result");
}

// A mask has an entry for each element or for each pixel.
Weights ReadMask(const Mask& mask, const Operands& o, const Windows& w, size_t elements) {
  Require(Selects(o.mode), "only a max or a min takes a mask");
  const int64_t sharing = mask.element_count() == elements ? 1 : w.channels;
  Require(mask.element_count() * sharing == elements, "the mask has the wrong shape");
  return {mask.untyped_data(), /*is_mask=*/true, sharing};
}

Job CheckWindows(Attributes& attributes, const Arrays& arrays, const Mask* mask) {
  const Windows w = ReadWindows(attributes);
  Operands o = ReadOperands(attributes, arrays,
                            {w.batch, w.depth.size, w.height.size, w.width.size, w.channels},
                            {w.batch, w.depth.out, w.height.out, w.width.out, w.channels});
  Require(w.footprint.empty() || o.mode != Mode::kMean, "a footprint takes no mean");
  const int64_t winner_bits = w.depth.field | w.height.field | w.width.field;
  Require(!arrays.winners || winner_bits >> 8 * o.winner_bytes == 0,
          "the winner's type cannot hold the window");
  Require((Selects(o.mode) || o.mode == Mode::kSum || o.mode == Mode::kMean) && w.divisor >= 0,
          "unsupported mode or divisor");
  Require(!IsByte(o.type) || !o.backward(), "integers have no gradient");
  const bool widens = IsByte(o.type) && o.mode == Mode::kSum;
  Require(arrays.target.element_type() == (widens ? ffi::S32 : arrays.source.element_type()),
          "the result has the wrong type");
  if (mask) o.mask = ReadMask(*mask, o, w, arrays.source.element_count());
  return WindowJob(o, w);
}

// Checks a weighted mean, a variance or its gradient. Operands that a call does not use are empty.
// The float64 `slopes` (see `Moment`) are passed as bytes, since JAX may have float64 off.
Job CheckMoments(Attributes& attributes, const Arrays& arrays, const Buffer& weights,
                 const Floats& elements, const Bytes& slopes) {
  const Windows w = ReadWindows(attributes);
  Moment m{};
  m.name = Named<Moment::Name>(
      attributes.Text("moment"), "unknown moment: ",
      {{"mean", Moment::kMean}, {"var", Moment::kVariance}, {"std", Moment::kDeviation}});
  m.gradient = Named<Moment::Gradient>(attributes.Text("gradient"), "unknown gradient: ",
                                       {{"none", Moment::kNoGradient},
                                        {"slopes", Moment::kSlopes},
                                        {"of_slopes", Moment::kOfSlopes}});
  m.ddof = attributes.Real("ddof"), m.eps = attributes.Real("eps");
  m.power = attributes.Integer("power"), m.by_weights = attributes.Flag("by_weights");
  Require(m.power >= 0 && m.power <= (m.name == Moment::kMean ? kHighestPower : 0),
          "the power is out of range");
  const bool backward = m.gradient > Moment::kSlopes, to_slopes = m.gradient == Moment::kSlopes;
  const Buffer& input = backward ? arrays.target : arrays.source;
  const Buffer& pooled = backward ? arrays.source : arrays.target;
  Require(
      input.element_type() == ffi::F32 && pooled.element_type() == (to_slopes ? ffi::U8 : ffi::F32),
      "moments are of float32");
  Require(m.name != Moment::kMean || !m.gradient, "a mean has no slopes");
  if (weights.element_count() > 0) {
    const int64_t sharing = weights.element_count() == input.element_count() ? 1 : w.channels;
    Require(weights.element_count() * sharing == input.element_count() &&
                (sharing == 1 || sharing >= kFewestSharing),
            "the weights have the wrong shape");
    const bool is_mask = weights.element_type() == ffi::PRED;
    Require(is_mask || weights.element_type() == ffi::F32, "moments are of float32");
    m.weights = {weights.untyped_data(), is_mask, sharing, UINT64_MAX / sharing + 1};
  }
  Require(!m.by_weights || m.is_centred(), "there are no weights to take a gradient by");
  // Slopes are passed as bytes, so each float64 counts as 8 elements.
  const int64_t each = m.target_planes() * (to_slopes ? 8 : 1);
  RequireViews(w, input.element_count(), pooled.element_count(), each);
  m.results = pooled.element_count() / each;
  Require(elements.element_count() == backward * input.element_count() &&
              slopes.element_count() == backward * pooled.element_count() * 8 * m.slope_planes(),
          "the gradient's operands have the wrong shape");
  m.elements = elements.typed_data(), m.slopes = static_cast<double*>(slopes.untyped_data());
  Operands o{backward ? Step::kSpread : Step::kTotal, Mode::kSum, Type::kF32,
             arrays.source.untyped_data(), arrays.target.untyped_data()};
  o.moment = m;
  return WindowJob(o, w);
}

// The result stacks two arrays, the keys below and above each window's quantile. If winners are
// wanted, two more follow with the taps that hold those keys.
Job CheckQuantiles(Attributes& attributes, const Arrays& arrays) {
  const Windows w = ReadWindows(attributes);
  const int64_t stacked = attributes.Flag("winners") ? 4 : 2;
  Require(arrays.source.element_type() == ffi::S32 && arrays.target.element_type() == ffi::S32,
          "keys must be int32");
  RequireViews(w, arrays.source.element_count(), arrays.target.element_count(), stacked);
  double reach = 1;
  for (const Axis& a : {w.depth, w.height, w.width}) {
    Require(!a.adaptive && a.boundary == Boundary::kNone, "a quantile takes no bins or boundary");
    reach *= std::max(a.extent(), a.stride);
  }
  Require(reach <= kWidestQuantile, "the quantile's window is too large");
  int32_t* const target = static_cast<int32_t*>(arrays.target.untyped_data());
  const auto part = [&](int64_t number) {
    return number < stacked ? target + arrays.target.element_count() / stacked * number : nullptr;
  };
  const auto* keys = static_cast<const int32_t*>(arrays.source.untyped_data());
  const int64_t quantile = attributes.Integer("quantile");
  Require(quantile >= 0 && quantile <= Quantiles::kScale, "the quantile is out of range");
  return QuantileJob(w, {quantile, keys, {part(0), part(1)}, {part(2), part(3)}});
}

ffi::Future FindMoments(ffi::ThreadPool pool, Attributes attributes, Buffer source, Buffer weights,
                        Floats elements, Bytes slopes, Result<Buffer> target) {
  return Run(pool, CheckMoments, attributes, {source, *target}, weights, elements, slopes);
}

ffi::Future FindQuantiles(ffi::ThreadPool pool, Attributes attributes, Buffer keys,
                          Result<Buffer> target) {
  return Run(pool, CheckQuantiles, attributes, {keys, *target});
}

ffi::Future PoolWindows(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                        Result<Buffer> target) {
  return Run(pool, CheckWindows, attributes, {source, *target}, nullptr);
}

ffi::Future FindWindowWinners(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                              Result<Buffer> target, Result<Buffer> winners) {
  return Run(pool, CheckWindows, attributes,
             {source, *target, Winners(Step::kExtremeAndWinner, *winners)}, nullptr);
}

ffi::Future PoolMaskedWindows(ffi::ThreadPool pool, Attributes attributes, Buffer source, Mask mask,
                              Result<Buffer> target) {
  return Run(pool, CheckWindows, attributes, {source, *target}, &mask);
}

ffi::Future FindMaskedWindowWinners(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                                    Mask mask, Result<Buffer> target, Result<Buffer> winners) {
  return Run(pool, CheckWindows, attributes,
             {source, *target, Winners(Step::kExtremeAndWinner, *winners)}, &mask);
}

ffi::Future RouteWindows(ffi::ThreadPool pool, Attributes attributes, Buffer source, Buffer winners,
                         Result<Buffer> target) {
  return Run(pool, CheckWindows, attributes, {source, *target, Winners(Step::kRoute, winners)},
             nullptr);
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_windows, PoolWindows, Bind().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_windows_winners, FindWindowWinners,
                              Bind().Ret<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_masked_windows, PoolMaskedWindows,
                              Bind().Arg<Mask>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_masked_windows_winners, FindMaskedWindowWinners,
                              Bind().Arg<Mask>().Ret<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_windows_route, RouteWindows,
                              Bind().Arg<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_moments, FindMoments,
                              Bind().Arg<Buffer>().Arg<Floats>().Arg<Bytes>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_quantiles, FindQuantiles, Bind().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace jaxpool
