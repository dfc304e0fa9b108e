// The entry point for the statistics of a whole axis. A call without weights passes empty arrays as
// `weights` and `sets`.
#pragma once

#include "../axes/statistics.h"
#include "common.h"

namespace jaxpool {
namespace {

Job CheckWholeAxis(Attributes& attributes, const Arrays& arrays, const Buffer& weights,
                   const Int32s& sets) {
  WholeAxis axis{};
  axis.examples = attributes.Integer("examples");
  axis.rows = attributes.Integer("rows");
  axis.features = attributes.Integer("features");
  axis.weighs_each_feature = attributes.Flag("weighs_each_feature");
  Require(axis.rows > 0 && axis.features > 0 && axis.features <= kMaxIndex / kStripColumns,
          "a size is out of range");
  for (const Buffer* array : {&arrays.source, &arrays.target, &weights}) {
    Require(array->element_type() == ffi::F32, "these statistics are of float32");
  }
  RequireView(arrays.source.element_count(), {axis.examples, axis.rows, axis.features},
              "the shapes do not match the input");
  axis.source = static_cast<const float*>(arrays.source.untyped_data());

  const int64_t set_count = attributes.Integer("sets");
  RequireView(weights.element_count(),
              {set_count, axis.rows, axis.weighs_each_feature ? axis.features : 1},
              "the weights have the wrong shape");
  RequireView(sets.element_count(), {set_count ? axis.examples : 0},
              "there must be one set of weights per example");
  if (set_count) {
    axis.weights = static_cast<const float*>(weights.untyped_data());
    axis.sets = sets.typed_data();
    const auto exists = [&](int32_t set) { return set >= 0 && set < set_count; };
    Require(std::all_of(axis.sets, axis.sets + axis.examples, exists), "a set is out of range");
  }

  const std::string_view name = attributes.Text("statistic");
  const bool is_variance = name == "var" || name == "std";
  if (!is_variance && name != "exponentials") Refuse("unknown statistic: ", name);
  // `VarianceJob` writes four arrays, and `ExponentialsJob` two.
  RequireView(arrays.target.element_count(), {is_variance ? 4 : 2, axis.examples, axis.features},
              "the shapes do not match the result");
  float* const target = static_cast<float*>(arrays.target.untyped_data());
  if (!is_variance) return ExponentialsJob(axis, target);
  return VarianceJob(axis, name == "std", attributes.Real("ddof"), attributes.Real("eps"), target);
}

ffi::Future MeasureWholeAxis(ffi::ThreadPool pool, Attributes attributes, Buffer source,
                             Buffer weights, Int32s sets, Result<Buffer> target) {
  return Run(pool, CheckWholeAxis, attributes, {source, *target}, weights, sets);
}

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_whole_axis, MeasureWholeAxis,
                              Bind().Arg<Buffer>().Arg<Int32s>().Ret<Buffer>());

#pragma GCC visibility pop

}  // namespace jaxpool
