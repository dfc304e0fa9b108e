// The entry points for groups of rows, and for unpooling.
#pragma once

#include "common.h"

namespace jaxpool {
namespace {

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
  s.zeroes_empty = attributes.Flag("zeroes_empty");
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
  // Unpooling has only the mode "last": of several values that name one slot, the last stays.
  Require(o.mode == Mode::kLast, "unsupported mode");
  RequireView(indices.element_count(), {p.batch, p.rows, p.features},
              "there must be one index per value");
  return PlacementJob(o, p);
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

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_segments, PoolSegments, Bind().Arg<Int32s>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_segments_winners, FindSegmentWinners,
                              Bind().Arg<Int32s>().Ret<Buffer>().Ret<Int32s>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_segments_route, RouteSegments,
                              Bind().Arg<Int32s>().Arg<Int32s>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_placement, Place, Bind().Arg<Int32s>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace jaxpool
