#pragma once

#include <unordered_set>

#include "models/model.h"

namespace ferry::models {

// Throws if the tensor's values cannot be read as floats.
void check_holds_floats(const Tensor& tensor, const Context& context);

// Hands out a checkpoint's tensors as a family asks for them. Like transformers' loader, it collects the missing,
// unexpected and mismatched tensors, so that one error can name them all.
class WeightChecker {
 public:
  WeightChecker(const TensorList& tensors, std::string_view model_type, const Context& context)
      : tensors_(tensors), model_type_(model_type), context_(context) {}

  // Returns nothing if the tensor is missing or has another shape. Throws if its values cannot be read as floats.
  std::optional<Tensor> take(const std::string& name, const Shape& shape);
  // Marks a tensor that the model does not need, so that it is not reported as unexpected.
  void ignore(const std::string& name) { taken_.insert(name); }
  bool has_taken(const std::string& name) const { return taken_.contains(name); }
  // Ignores the tensors that the family leaves out, and returns the warnings to give about them.
  std::set<std::string> leave_out(std::span<const LeftOut> rules);
  // Sets advice for the error message, in case `finish` throws.
  void add_hint(std::string hint) { hint_ = std::move(hint); }

  // Throws FormatError if a tensor was missing, had the wrong shape, or was never asked for. If the context has an
  // `unmatched` list, the extra tensors go there and nothing is thrown.
  void finish() const;

 private:
  void report(bool has_asked_for_all) const;

  const TensorList& tensors_;
  std::string_view model_type_;
  const Context& context_;
  std::unordered_set<std::string> taken_;
  std::vector<std::string> missing_;
  std::string first_mismatch_;
  size_t mismatches_ = 0;
  std::string hint_;
};

}  // namespace ferry::models
