// What the opaque handles hold. Each shares the ownership of all that it needs, so they can be freed in any order.
#pragma once

#include <tensorferry/archive.h>

#include <set>
#include <vector>

#include "boundary.h"

namespace ferry::c {

// The first bytes of each handle say what it is, because many languages pass every handle as a plain pointer.
enum class Tag : uint32_t { kError = 0xFE770001, kArchive, kTensor, kValue, kLoader, kWeights, kBackend };

template <Tag Own>
struct Handle {
  static constexpr Tag kTag = Own;
  Tag tag = Own;
};

template <class T>
bool is_handle(const T* handle) {
  return handle != nullptr && handle->tag == T::kTag;
}

template <class T>
T& checked(T* handle, std::string_view argument) {
  if (!is_handle(not_null(handle, argument))) refuse(argument, "is not a handle of the right type");
  return *handle;
}

template <class T>
void free_handle(T* handle) {
  if (is_handle(handle)) delete handle;
}

// The lists of files that tensors are read from, one for each archive that was opened. An output takes its permissions
// from these files, and writing it removes none of them.
using Origins = std::set<std::shared_ptr<const std::vector<std::string>>>;

}  // namespace ferry::c

struct ferry_archive : ferry::c::Handle<ferry::c::Tag::kArchive> {
  ferry::Archive archive;
  ferry::c::Origins origins;
};

struct ferry_tensor : ferry::c::Handle<ferry::c::Tag::kTensor> {
  ferry_tensor(ferry::Tensor own, ferry::c::Origins from)
      : tensor(std::move(own)), file(tensor.file()), origins(std::move(from)) {}

  ferry::Tensor tensor;
  std::string file;
  ferry::c::Origins origins;
};

struct ferry_value : ferry::c::Handle<ferry::c::Tag::kValue> {
  explicit ferry_value(ferry::Value own) : value(std::move(own)) {
    if (const auto* bits = value.get_if<std::vector<bool>>()) bools.assign(bits->begin(), bits->end());
  }

  ferry::Value value;
  // An array of bools, as a byte each.
  std::vector<uint8_t> bools;
};
