// Some adapters turn their base model into a classifier or a model for question answering. Such an adapter brings a new
// head, which replaces the language model's head.
#pragma once

#include "models/lora/changes.h"

namespace ferry::lora {

// Returns the first entry of "architectures" in a model's config, or "".
std::string class_of(const Config& config);

class TaskHead {
 public:
  // Returns nothing if the adapter has no such head. `config` is the base's config.json.
  static std::optional<TaskHead> find(const Changes& changes, const AdapterConfig& settings, const Config& config);

  // Whether a tensor with this name belongs to the new head. The base may lack the tensor, or have it in another shape.
  static bool holds(std::string_view name);
  // Whether the new model has no use for a tensor of the base. `name` comes from BaseNames::without_containers.
  bool drops(std::string_view name) const;
  // Whether the new model classifies through a pooler, as BERT does.
  bool needs_pooler() const { return needs_pooler_; }

  // Sets the architecture and the labels in `config`. `saved` is the config.json in the adapter's folder, and may be
  // empty.
  void describe(Json& config, const Config& saved) const;

 private:
  std::string class_name_;  // Empty if the base's config names no class.
  uint64_t labels_ = 0;
  bool changes_class_ = true;
  bool needs_pooler_ = false;
  bool may_have_pooler_ = false;
};

}  // namespace ferry::lora
