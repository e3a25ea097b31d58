// The calls that would rebuild a tensor or a NumPy array, read as descriptions of one.
#pragma once

#include "formats/pytorch/storage.h"

namespace ferry::pytorch {

// Whether `node` stands for a tensor, a storage or an array, even of a kind that we cannot read.
bool is_tensor(const pickle::Node& node);

struct Rebuilt {
  TensorDataPtr data;        // Null if it has no dense values.
  std::string reason = {};   // Then, what it is.
  uint64_t copied = 0;       // Bytes of values taken out of the pickle, where any number of tensors could share them.
  bool holds_values = true;  // Whether an output without it lacks a tensor.
};

// For a node that is_tensor. Checks that it lies inside its storage. `source` and `name` are for messages.
Rebuilt rebuild(const pickle::Node& node, const Source& source, const std::string& name,
                const FindStorage& find_storage);

}  // namespace ferry::pytorch
