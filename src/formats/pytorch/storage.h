// Storages: the runs of bytes that tensors are views of. A pickle refers to one by a persistent id.
#pragma once

#include <functional>
#include <optional>

#include "containers/pickle.h"
#include "tensor/strided.h"

namespace ferry::pytorch {

// ("storage", type, key, device, count), and in a legacy file a view of it too.
struct StorageId {
  std::string key;
  std::string type;
  std::optional<DType> dtype;  // Empty for a type that we do not know. An untyped storage is of u8.
  uint64_t count = 0;
  uint64_t view_offset = 0;  // In elements.
  uint64_t view_count = 0;

  // For a known type.
  uint64_t nbytes() const;
};

// Empty if `node` is something else.
std::optional<StorageId> storage_id(const pickle::Node& node);

// Gives the extent, offset and byte order of a storage, having checked that all of it is there. `tensor` is for
// messages.
using FindStorage = std::function<Storage(const StorageId& id, const std::string& tensor)>;

// A non-negative integer.
std::optional<uint64_t> count_in(const pickle::Node& node);

}  // namespace ferry::pytorch
