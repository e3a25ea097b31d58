#pragma once

#include <unordered_set>

#include "models/model.h"

namespace ferry::recipes {

// Hands out a source's tensors as a recipe asks for them, and then tells of all that is wrong at once.
class Inventory {
 public:
  Inventory(const TensorList& tensors, const Recipe& recipe, const Context& context)
      : tensors_(tensors), recipe_(recipe), context_(context) {}

  // Empty if it is absent, or has another shape. Throws if its values cannot be read as floats.
  std::optional<Tensor> take(const std::string& name, const Shape& shape);
  // For one that is not needed.
  void pass_over(const std::string& name) { taken_.insert(name); }
  bool has_taken(const std::string& name) const { return taken_.contains(name); }
  // Goes into the message, if there is one.
  void add_hint(std::string hint) { hint_ = std::move(hint); }

  // Throws FormatError for any tensor that was missing, had the wrong shape, or was not asked for.
  void finish() const;

 private:
  void report(bool has_asked_for_all) const;

  const TensorList& tensors_;
  const Recipe& recipe_;
  const Context& context_;
  std::unordered_set<std::string> taken_;
  std::vector<std::string> missing_;
  std::string first_misfit_;
  size_t misfits_ = 0;
  std::string hint_;
};

}  // namespace ferry::recipes
