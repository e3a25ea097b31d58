// Finds the base model's weight that a name in an adapter refers to. An adapter has the names that the model had in
// memory, which depend on the model's class, on the version of transformers, and on the wrappers that training added.
#pragma once

#include <string>
#include <unordered_map>
#include <vector>

#include "tensorferry/archive.h"

namespace ferry::lora {

// Split a name at its dots, and join words with dots.
std::vector<std::string_view> words_of(std::string_view name);
std::string joined(std::span<const std::string_view> words);

// Removes from a name the words that PEFT, torch.compile, DDP, FSDP and activation checkpointing add.
std::string without_wrappers(std::string_view name);

// Whether the name is in a module of a multimodal model that its GGUF leaves out, or in a layer for multi-token
// prediction.
bool is_in_other_tower(std::string_view name);

class BaseNames {
 public:
  // `base` must outlive this object. `model_type` is from its config, and may be empty.
  BaseNames(const TensorList& base, std::string_view model_type);

  // Returns the base's tensor with this name, or else the one whose name matches after `without_containers`. Returns
  // null if there is none, and throws FormatError if there are several.
  const Tensor* find(const std::string& name) const;

  // Removes the leading modules that contain the whole model, such as "model." or "language_model.".
  std::string without_containers(std::string_view name) const;

 private:
  std::string model_type_;
  std::unordered_map<std::string, const Tensor*> by_name_;
  std::unordered_map<std::string, std::vector<const Tensor*>> by_inner_name_;
};

}  // namespace ferry::lora
