// The entry points for boxes.
#pragma once

#include "../boxes/boxes.h"
#include "common.h"

namespace jaxpool {
namespace {

// The operands that describe the boxes. `Boxes` gives their shapes.
struct BoxTables {
  Buffer samples;
  Int32s counts, maps;
};

// Reads the integers "depth", "height" and "width" into `to`, and checks that each is in range.
template <class T>
void ReadByAxis(Attributes attributes, int64_t least, int64_t most, T* to) {
  for (const char* name : {"depth", "height", "width"}) {
    const int64_t value = attributes.Integer(name);
    if (value < least || value > most) Refuse("an attribute is out of range: ", name);
    *to++ = value;
  }
  attributes.RequireAllRead();
}

// Boxes may be pooled from several feature maps, the levels of a pyramid. The first level, or its
// gradient, is in `arrays`. A forward step reads the other levels from `operands`, and a backward
// step writes their gradients to `results`.
Job CheckBoxes(Attributes& attributes, const Arrays& arrays, const BoxTables& tables,
               const ffi::RemainingArgs* operands, const ffi::RemainingRets* results) {
  Boxes r{};
  r.batch = attributes.Integer("batch");
  r.images = attributes.Integer("images");
  r.count = attributes.Integer("boxes");
  r.channels = attributes.Integer("channels");
  Require(r.images <= kMaxIndex && r.channels >= 0 && r.channels <= kMaxIndex - 64,
          "more than an index can hold");
  ReadByAxis(attributes.Dictionary("bins"), 1, kMaxIndex, r.bins);
  ReadByAxis(attributes.Dictionary("slopes"), 0, 1, r.slopes);
  const size_t more_operands = operands ? operands->size() : 0;
  const size_t more_results = results ? results->size() : 0;
  Require(more_operands + more_results < kMostLevels, "there are too many levels");
  r.level_count = 1 + more_operands + more_results;
  for (int at = 0; at < r.level_count; ++at) {
    const std::string name = "level" + std::to_string(at);
    ReadByAxis(attributes.Dictionary(name), 1, kMaxIndex, r.levels[at].size);
  }

  r.groups = 1;
  if (attributes.Flag("position_sensitive")) {
    for (const int64_t bins : r.bins) {
      Require((r.groups *= bins) <= kMaxIndex, "more than an index can hold");
    }
  }

  const int64_t* size = r.levels[0].size;
  const int64_t channels = r.groups * r.channels;
  const Operands o =
      ReadOperands(attributes, arrays, {r.batch, r.images, size[0], size[1], size[2], channels},
                   {r.batch, r.count, r.bins[0], r.bins[1], r.bins[2], r.channels});
  Require(!IsByte(o.type), "unsupported element type");
  Require(o.mode == Mode::kMean || (o.mode == Mode::kMax && r.groups == 1), "unsupported mode");
  Require((o.backward() ? more_operands : more_results) == 0, "the step does not fit the operands");
  Require(arrays.source.element_type() == arrays.target.element_type(),
          "the result has the wrong type");
  Require(arrays.source.element_count() > 0, "the input is empty");
  for (int at = 0; at < r.level_count; ++at) {
    const Buffer level = at == 0        ? (o.backward() ? arrays.target : arrays.source)
                         : o.backward() ? *results->get<Buffer>(at - 1).value()
                                        : operands->get<Buffer>(at - 1).value();
    size = r.levels[at].size;
    RequireView(level.element_count(), {r.batch, r.images, size[0], size[1], size[2], channels},
                "the shapes do not match a level");
    Require(size[0] * size[1] * size[2] <= kMaxIndex, "more pixels than an index can hold");
    Require(level.element_type() == arrays.source.element_type(), "a level has the wrong type");
    r.levels[at].data = level.untyped_data();
    if (at > 0 && o.backward()) PreferHugePages(level.untyped_data(), level.size_bytes());
  }

  const int64_t entries = r.bins[0] + r.bins[1] + r.bins[2];
  Require(tables.samples.element_type() == (o.type == Type::kF64 ? ffi::F64 : ffi::F32),
          "the samples have the wrong type");
  // Each entry is a `Samples`, which is four numbers.
  RequireView(tables.samples.element_count(), {r.batch, r.count, entries, 4},
              "the samples have the wrong shape");
  RequireView(tables.counts.element_count(), {r.batch, r.count, entries},
              "the counts have the wrong shape");
  RequireView(tables.maps.element_count(), {r.batch, r.count}, "there must be one map per box");
  r.samples = tables.samples.untyped_data();
  r.counts = tables.counts.typed_data(), r.maps = tables.maps.typed_data();
  return BoxJob(o, r);
}

ffi::Future PoolBoxes(ffi::ThreadPool pool, Attributes attributes, Buffer source, Buffer samples,
                      Int32s counts, Int32s maps, ffi::RemainingArgs operands,
                      Result<Buffer> target, ffi::RemainingRets results) {
  return Run(pool, CheckBoxes, attributes, {source, *target}, BoxTables{samples, counts, maps},
             &operands, &results);
}

ffi::Future FindBoxWinners(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                           Buffer samples, Int32s counts, Int32s maps, Result<Buffer> target,
                           Result<Int32s> winners) {
  return Run(pool, CheckBoxes, attributes,
             {source, *target, Winners(Step::kExtremeAndWinner, *winners)},
             BoxTables{samples, counts, maps}, nullptr, nullptr);
}

ffi::Future RouteBoxes(ffi::ThreadPool pool, Attributes attributes, Buffer source, Int32s winners,
                       Buffer samples, Int32s counts, Int32s maps, Result<Buffer> target) {
  return Run(pool, CheckBoxes, attributes, {source, *target, Winners(Step::kRoute, winners)},
             BoxTables{samples, counts, maps}, nullptr, nullptr);
}

template <class Binding>
auto WithTables(Binding binding) {
  return std::move(binding).template Arg<Buffer>().template Arg<Int32s>().template Arg<Int32s>();
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_boxes, PoolBoxes,
                              WithTables(Bind()).RemainingArgs().Ret<Buffer>().RemainingRets());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_boxes_winners, FindBoxWinners,
                              WithTables(Bind()).Ret<Buffer>().Ret<Int32s>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_boxes_route, RouteBoxes,
                              WithTables(Bind().Arg<Int32s>()).Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace jaxpool
