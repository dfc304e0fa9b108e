// The entry points for gathered and weighted rows, and for summaries. Unused operands are empty.
#pragma once

#include "../rows/links.h"
#include "../rows/strays.h"
#include "common.h"

namespace jaxpool {
namespace {

// Describes the links that lead from the input's rows to the groups. The caller must still check
// the sizes of the source and the result, which depend on the step.
Links ReadLinks(Attributes& attributes, const Buffer& source, const Int32s& grouping,
                const Int32s& rows) {
  Links l{};
  l.batch = attributes.Integer("batch");
  l.count = attributes.Integer("elements");
  l.heads = attributes.Integer("heads");
  l.width = attributes.Integer("width");
  const bool gathers = attributes.Flag("gathers");
  l.from = {attributes.Integer("rows"), gathers ? rows.typed_data() : nullptr, false};
  l.to = {attributes.Integer("groups"), grouping.typed_data(), attributes.Flag("by_offsets")};
  for (const int64_t size : {l.batch, l.count, l.heads, l.width, l.from.rows, l.to.rows}) {
    Require(size > 0 && size <= kMaxIndex, "a size is out of range");
  }
  Require(l.features() <= kMaxIndex, "a size is out of range");
  Require(gathers || l.from.rows == l.count, "there must be one row per element");
  RequireView(rows.element_count(), {l.batch, gathers ? l.count : 0},
              "the rows have the wrong shape");
  RequireView(grouping.element_count(), {l.batch, l.to.by_offsets ? l.to.rows + 1 : l.count},
              "the ids or offsets have the wrong shape");
  l.type = TypeOf(source), l.source = source.untyped_data();
  Require(!IsByte(l.type), "unsupported element type");
  return l;
}

// Checks that `buffer` has the given shape, and the type that the links are computed in: float64
// for a float64 source, and otherwise float32.
void RequireLanes(const Links& links, const Buffer& buffer, Shape shape, const char* what) {
  Require(buffer.element_type() == (links.type == Type::kF64 ? ffi::F64 : ffi::F32),
          "an array has the wrong type");
  RequireView(buffer.element_count(), shape, what);
}

void RequireSource(const Links& l, const Buffer& source) {
  RequireView(source.element_count(), {l.batch, l.from.rows, l.features()},
              "the shapes do not match the input");
}

// Checks the gradient of a variance, whose links lead from the groups back to the input's rows.
Job CheckCentred(Links l, const Arrays& arrays, const Buffer& values, const Buffer& means) {
  Require(l.type == Type::kF32, "unsupported element type");
  for (const Buffer* table : {&values, &arrays.target}) {
    RequireLanes(l, *table, {l.batch, l.to.rows, l.features()}, "a table has the wrong shape");
  }
  RequireLanes(l, means, {2, l.batch, l.from.rows, l.features()}, "the means have the wrong shape");
  l.values = values.untyped_data(), l.means = means.untyped_data();
  l.scales = static_cast<const float*>(l.means) + means.element_count() / 2;
  return FoldJob(l, arrays.target.untyped_data());
}

// The step is "total" (each group's weighted sum), "spread" (its gradient by the rows), "dot" (its
// gradient by the weights) or "centred_spread" (a variance's gradient). Two operands change their
// meaning with it. `factor` usually holds the links' weights, but for "dot" it holds one row for
// each group, and for "centred_spread" the input of the forward pass. For "centred_spread" too,
// `guards` holds two arrays in place of guards: `Links::means` and then `Links::scales`.
Job CheckLinks(Attributes& attributes, const Arrays& arrays, const Int32s& grouping,
               const Int32s& rows, const Buffer& factor, const Buffer& guards) {
  const std::string_view step = attributes.Text("step");
  const bool centred = step == "centred_spread", backward = centred || step == "spread";
  if (!backward && step != "total" && step != "dot") Refuse("unknown step: ", step);
  Links l = ReadLinks(attributes, arrays.source, grouping, rows);
  if (backward) std::swap(l.from, l.to);
  RequireSource(l, arrays.source);
  const bool weighted = attributes.Flag("weighted"), dots = step == "dot";
  if (centred) return CheckCentred(l, arrays, factor, guards);
  Require(weighted || !dots, "the step does not fit the operands");
  const Shape per_link{l.batch, weighted ? l.count : 0, l.heads};
  const Shape pooled{l.batch, l.to.rows, l.features()};
  RequireLanes(l, guards, per_link, "the guards have the wrong shape");
  RequireLanes(l, factor, dots ? pooled : per_link, "the factor has the wrong shape");
  RequireLanes(l, arrays.target, dots ? per_link : pooled, "the shapes do not match the result");
  if (weighted) l.guards = guards.untyped_data();
  if (dots) return DotJob(l, factor.untyped_data(), arrays.target.untyped_data());
  if (weighted) l.weights = factor.untyped_data();
  void* const target = arrays.target.untyped_data();
  return backward ? FoldJob(l, target) : WithNaNForStrays(FoldJob(l, target), l, target);
}

// A summary has one flag among its attributes for each statistic, and one result for each flag that
// is set. The results come in the order of the fields of `Summary`.
Job CheckSummary(Attributes& attributes, const Arrays& arrays, const Int32s& grouping,
                 const Int32s& rows, const Buffer& weights, const ffi::RemainingRets& results) {
  Links l = ReadLinks(attributes, arrays.source, grouping, rows);
  RequireSource(l, arrays.source);
  Require(l.type != Type::kF64, "unsupported element type");
  const bool weighted = attributes.Flag("weighted");
  RequireLanes(l, weights, {l.batch, weighted ? l.count : 0, l.heads},
               "the weights have the wrong shape");
  if (weighted) l.weights = l.guards = weights.untyped_data();
  int64_t taken = 0;
  // Takes the next result's buffer if the flag `name` is set, and otherwise returns null.
  const auto next = [&](const char* name, ffi::DataType type) -> void* {
    if (!attributes.Flag(name)) return nullptr;
    auto result = results.get<Buffer>(taken++);
    Require(result.has_value(), "there must be one result per statistic");
    const Buffer& buffer = **result;
    Require(buffer.element_type() == type, "an array has the wrong type");
    RequireView(buffer.element_count(), {l.batch, l.to.rows, l.features()},
                "the shapes do not match the result");
    PreferHugePages(buffer.untyped_data(), buffer.size_bytes());
    return buffer.untyped_data();
  };
  const auto values = [&](const char* name) { return static_cast<float*>(next(name, ffi::F32)); };
  const auto winners = [&](const char* name) {
    return static_cast<int32_t*>(next(name, ffi::S32));
  };
  const Summary s{values("sum"),           values("mean"),        values("var"),
                  values("std"),           values("max"),         values("min"),
                  values("residual"),      winners("argmax"),     winners("argmin"),
                  attributes.Real("ddof"), attributes.Real("eps")};
  Require(static_cast<size_t>(taken) == results.size(), "there must be one result per statistic");
  Require(!weighted || !(s.max || s.min || s.argmax || s.argmin), "an extreme takes no weights");
  return SummaryJob(l, s);
}

ffi::Future RunLinks(ffi::ThreadPool pool, Attributes attributes, Buffer source, Int32s grouping,
                     Int32s rows, Buffer factor, Buffer guards, Result<Buffer> target) {
  return Run(pool, CheckLinks, attributes, {source, *target}, grouping, rows, factor, guards);
}

ffi::Future Summarise(ffi::ThreadPool pool, Attributes attributes, Buffer source, Int32s grouping,
                      Int32s rows, Buffer weights, ffi::RemainingRets results) {
  auto first = results.get<Buffer>(0);
  if (!first.has_value()) return Finished(ffi::Error::InvalidArgument("jaxpool: no result"));
  return Run(pool, CheckSummary, attributes, {source, **first}, grouping, rows, weights, results);
}

auto BindLinks() { return Bind().Arg<Int32s>().Arg<Int32s>(); }

}  // namespace

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_links, RunLinks,
                              BindLinks().Arg<Buffer>().Arg<Buffer>().Ret<Buffer>());
XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxpool_summary, Summarise,
                              BindLinks().Arg<Buffer>().RemainingRets());

#pragma GCC visibility pop

}  // namespace jaxpool
