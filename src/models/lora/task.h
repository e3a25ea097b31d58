// An adapter that turns its base into a classifier, or a model for question answering. It brings a new head, which
// takes the place of the language model's.
#pragma once

#include "models/lora/changes.h"

namespace ferry::lora {

// The first of the "architectures" in a model's config. It may be empty.
std::string class_of(const Config& config);

class TaskHead {
 public:
  // Empty if the adapter has no such head. `config` is the base's.
  static std::optional<TaskHead> find(const Changes& changes, const Settings& settings, const Config& config);

  // Whether a tensor of that name belongs to the new head. The base may lack it, or have it in another shape.
  static bool holds(std::string_view name);
  // Whether the new model has no use for that tensor of the base. `essence` is as BaseNames gives it.
  bool drops(std::string_view essence) const;
  // Whether the new model needs a pooler, which the head does not include.
  bool needs_pooler() const { return needs_pooler_; }

  // Sets the architecture and the labels. `saved` is a config from the adapter's folder, and may be empty.
  void describe(Json& config, const Config& saved) const;

 private:
  std::string class_name_;  // Empty if the base does not name its own.
  uint64_t labels_ = 0;
  bool changes_class_ = true;
  bool needs_pooler_ = false;
  bool may_have_pooler_ = false;
};

}  // namespace ferry::lora
