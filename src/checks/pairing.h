// Decides which tensors of two archives `diff` compares with each other.
#pragma once

#include <unordered_map>

#include "tensorferry/diff.h"

namespace ferry {

// The tensors of both archives, renamed so that two tensors that are to be compared have the same name. Differences of
// shape that only a format's limits caused have been undone too.
struct Pairing {
  TensorList a;
  TensorList b;
  // Maps each name that translating or renaming produced to the earlier names, which --include and --exclude also
  // match.
  std::unordered_map<std::string, std::vector<std::string>> old_names = {};
};

Pairing paired(const Archive& a, const Archive& b, const DiffOptions& options);

}  // namespace ferry
