// Reads a call's attributes by name, so that C++ and Python need not agree on their order or on any
// numbering.
#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "xla/ffi/api/ffi.h"

namespace jaxpool {

[[noreturn]] inline void Refuse(std::string_view what, std::string_view name = "") {
  throw std::invalid_argument(std::string("jaxpool: ").append(what).append(name));
}

inline void Require(bool holds, const char* what) {
  if (!holds) Refuse(what);
}

// The attributes of one call. It is an error if one is missing, has the wrong type, or is never
// read.
class Attributes {
 public:
  explicit Attributes(const XLA_FFI_Attrs* attributes) : all_(attributes) {}

  bool Has(std::string_view name) const { return IndexOf(name) < all_->size; }
  int64_t Integer(std::string_view name) { return Scalar<int64_t>(name, XLA_FFI_DataType_S64); }
  double Real(std::string_view name) { return Scalar<double>(name, XLA_FFI_DataType_F64); }
  bool Flag(std::string_view name) { return Scalar<bool>(name, XLA_FFI_DataType_PRED); }
  std::string_view Text(std::string_view name) {
    const auto* text = static_cast<const XLA_FFI_ByteSpan*>(Take(name, XLA_FFI_AttrType_STRING));
    return {text->ptr, text->len};
  }
  Attributes Dictionary(std::string_view name) {
    return Attributes(static_cast<const XLA_FFI_Attrs*>(Take(name, XLA_FFI_AttrType_DICTIONARY)));
  }

  void RequireAllRead() const { Require(read_ == all_->size, "there is an unknown attribute"); }

 private:
  // The index of the attribute `name`, or the number of attributes if there is none. XLA sorts
  // attributes by name, and the search starts after the one that was read last. So reading them in
  // alphabetical order is quickest.
  int64_t IndexOf(std::string_view name) const {
    for (int64_t tried = 0, index = next_; tried < all_->size; ++tried, ++index) {
      if (index == all_->size) index = 0;
      if (name == std::string_view(all_->names[index]->ptr, all_->names[index]->len)) return index;
    }
    return all_->size;
  }

  const void* Take(std::string_view name, XLA_FFI_AttrType type) {
    const int64_t index = IndexOf(name);
    if (index == all_->size) Refuse("an attribute is missing: ", name);
    if (all_->types[index] != type) Refuse("an attribute has the wrong type: ", name);
    ++read_, next_ = index + 1;
    return all_->attrs[index];
  }

  template <class T>
  T Scalar(std::string_view name, XLA_FFI_DataType type) {
    const auto* scalar = static_cast<const XLA_FFI_Scalar*>(Take(name, XLA_FFI_AttrType_SCALAR));
    if (scalar->dtype != type) Refuse("an attribute has the wrong type: ", name);
    return *static_cast<const T*>(scalar->value);
  }

  const XLA_FFI_Attrs* all_;
  int64_t read_ = 0, next_ = 0;
};

}  // namespace jaxpool

template <>
struct xla::ffi::AttrDecoding<jaxpool::Attributes> {
  using Type = jaxpool::Attributes;
  static std::optional<Type> Decode(XLA_FFI_AttrType, void* attributes, DiagnosticEngine&) {
    return Type(static_cast<const XLA_FFI_Attrs*>(attributes));
  }
};
