// A pickle stores a tensor or a NumPy array as a call that would rebuild it. We never make the call, but read its
// arguments as a description of the tensor.
#pragma once

#include "formats/pytorch/storage.h"

namespace ferry::pytorch {

// Whether `node` stands for a tensor, a storage or an array, even of a kind that we cannot read.
bool is_tensor(const pickle::Node& node);

struct Rebuilt {
  TensorDataPtr data;        // Null if the node's values cannot be read.
  std::string reason = {};   // In that case, what the node is, for the list of skipped items.
  uint64_t copied = 0;       // The bytes copied out of the pickle. They count against the limits.
  bool holds_values = true;  // Whether an output that omits the node would be incomplete.
};

// Describes a node for which `is_tensor` is true, and checks that the tensor lies inside its storage. `source` and
// `name` are used only in messages.
Rebuilt rebuild(const pickle::Node& node, const Source& source, const std::string& name,
                const FindStorage& find_storage);

}  // namespace ferry::pytorch
