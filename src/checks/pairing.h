// Which tensors of two archives stand for each other.
#pragma once

#include <unordered_map>

#include "tensorferry/diff.h"

namespace ferry {

// Those that belong together have the same name, and the same shape unless they truly differ in that.
struct Pairing {
  TensorList a;
  TensorList b;
  // For a name that some tensors were given, those that they had.
  std::unordered_map<std::string, std::vector<std::string>> old_names = {};
};

Pairing paired(const Archive& a, const Archive& b, const DiffOptions& options);

}  // namespace ferry
