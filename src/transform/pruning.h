// What remains to be done after a GGUF's layers have been pruned and its tensors renamed. llama-quantize picks types by
// the hyperparameters of the whole model, so the metadata is updated only after the types are assigned.
#pragma once

#include <string>
#include <unordered_map>

#include "tensorferry/metadata.h"

namespace ferry {

struct Pruning {
  std::unordered_map<std::string, std::string> former_names;  // By the new name, for each tensor that has one.
  Metadata keys;                                              // The keys whose values change.

  // Returns the name that a tensor had in the whole model, under which an importance matrix has its entry.
  const std::string& former_name(const std::string& name) const {
    const auto found = former_names.find(name);
    return found != former_names.end() ? found->second : name;
  }

  // Sets `keys`, and moves them to the end, as llama-quantize does.
  void update(Metadata& metadata) const {
    for (const auto& [key, value] : keys) {
      metadata.erase(key);
      metadata.set(key, value);
    }
  }
};

}  // namespace ferry
