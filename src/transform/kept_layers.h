// The layers that --prune-layers leaves, and the changes to tensors that do not depend on a model's format.
#pragma once

#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "tensorferry/archive.h"

namespace ferry {

// Many models treat one layer in every few differently. This says which layer of each group that is.
enum class Phase : uint8_t { kFirst, kSecond, kLast };

// Returns, for each layer, whether it is that one of its group. With a period of 0, none is.
std::vector<bool> every_nth(uint64_t layers, uint64_t period, Phase phase);

// Maps the new name of a tensor to its name in the whole model.
using FormerNames = std::unordered_map<std::string, std::string>;

class KeptLayers {
 public:
  // Throws std::invalid_argument if `removed` has a layer twice, one that the model lacks, or all of them.
  KeptLayers(uint64_t count, std::span<const uint32_t> removed);

  uint64_t old_count() const { return is_kept_.size(); }
  uint64_t new_count() const { return old_count() - removed_.size(); }
  // A layer past the last counts as kept.
  bool has(uint64_t layer) const { return layer >= old_count() || is_kept_[layer]; }
  // Returns the number of kept layers before `layer`, which is its new number if it is kept.
  uint64_t count_below(uint64_t layer) const;

  // Whether each kept layer keeps its place in a group of `period` layers.
  bool keeps_phases(uint64_t period) const;
  // Whether each kept layer stays in the same group of `period` layers.
  bool keeps_groups(uint64_t period) const;

  // Takes a list with an item for each layer, and returns the items of the kept layers.
  template <class List>
  List pick(const List& items) const {
    List picked;
    for (size_t layer = 0; layer < items.size(); ++layer) {
      if (has(layer)) picked.push_back(items[layer]);
    }
    return picked;
  }

  // Does the same for a matrix that has an equal share of its `axis` for each layer.
  Tensor pick(const Tensor& matrix, size_t axis) const;

  // Drops and renumbers the tensors whose names are `prefix`, a layer's number and a dot. Returns their former names.
  FormerNames renumber(Archive& model, std::string_view prefix) const;

 private:
  std::vector<bool> is_kept_;
  std::vector<uint32_t> removed_;  // In ascending order.
};

// Returns the number that follows `prefix` in a tensor's name, if the name has one there.
std::optional<uint64_t> layer_after(std::string_view prefix, std::string_view name);

}  // namespace ferry
