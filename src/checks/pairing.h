// Decides which tensors of two archives `diff` compares with each other.
#pragma once

#include <unordered_map>

#include "tensorferry/diff.h"

namespace ferry {

// Two tensors that belong together have the same name here. They also have the same shape, unless they truly differ.
struct Pairing {
  TensorList a;
  TensorList b;
  // For each name that pairing gave, the names that the tensors had in their source.
  std::unordered_map<std::string, std::vector<std::string>> old_names = {};
};

Pairing paired(const Archive& a, const Archive& b, const DiffOptions& options);

}  // namespace ferry
