// Storages: the runs of bytes that tensors are views of. A pickle refers to one by a persistent id.
#pragma once

#include <functional>
#include <optional>

#include "containers/pickle.h"
#include "tensor/strided.h"

namespace ferry::pytorch {

// A parsed persistent id: ("storage", type, key, device, count). A legacy file may add a view of part of the storage.
struct StorageId {
  std::string key;
  std::string type;
  std::optional<DType> dtype;  // Empty for a type that we do not know. An untyped storage is of u8.
  uint64_t count = 0;
  uint64_t view_offset = 0;  // In elements.
  uint64_t view_count = 0;

  // `dtype` must be set.
  uint64_t nbytes() const;
};

// Returns nothing if `node` is not a storage's persistent id.
std::optional<StorageId> storage_id(const pickle::Node& node);

// Returns the extent, offset and byte order of a storage, after checking that the file holds all of it. `tensor` is
// used only in messages.
using FindStorage = std::function<Storage(const StorageId& id, const std::string& tensor)>;

// Returns the node's value if it is a non-negative integer.
std::optional<uint64_t> count_in(const pickle::Node& node);

}  // namespace ferry::pytorch
