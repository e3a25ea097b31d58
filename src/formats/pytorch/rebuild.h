// A pickle stores a tensor or a NumPy array as a call that would rebuild it. We never make the call, but read its
// arguments as a description of the tensor.
#pragma once

#include <functional>
#include <optional>

#include "containers/pickle.h"
#include "tensor/strided.h"

namespace ferry::pytorch {

// A storage is a run of bytes that tensors are views of. A pickle refers to one by this persistent id: ("storage",
// type, key, device, count). A legacy file may add a view of part of the storage.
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

// Whether `node` stands for a tensor, a storage or an array, even of a kind that we cannot read.
bool is_tensor(const pickle::Node& node);

struct Rebuilt {
  TensorDataPtr data;        // Null if the node's values cannot be read.
  std::string reason = {};   // In that case, what the node is, for the list of skipped items.
  uint64_t copied = 0;       // The bytes copied out of the pickle. They count against the limits.
  bool holds_values = true;  // Whether an output that omits the node would be incomplete.
  // A NumPy array of strings or of objects is not a tensor, and is treated as a Python list. `strings` holds the values
  // of the first kind, and `objects` points to the pickled list of the second.
  std::optional<Value> strings = {};
  const pickle::Node* objects = nullptr;
};

// Describes a node for which `is_tensor` is true, and checks that the tensor lies inside its storage. `source` and
// `name` are used only in messages.
Rebuilt rebuild(const pickle::Node& node, const Source& source, const std::string& name,
                const FindStorage& find_storage);

}  // namespace ferry::pytorch
