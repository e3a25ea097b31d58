// What the translation of an adapter needs to know of its base: the family, and the names, shapes and transforms of the
// weights. None of that takes the weights' values.
#pragma once

#include "models/model.h"

namespace ferry::lora {

inline constexpr std::string_view kRouter = "ffn_gate_inp.weight";

// Returns a tensor that has a name and a shape, and cannot be read.
Tensor placeholder(std::string name, Shape shape);

class Outline {
 public:
  // `base` is a GGUF, or has a config.json among its attachments, and must outlive this object.
  Outline(const Archive& base, const Limits& limits);

  bool is_gguf() const { return base_.format == "gguf"; }
  // The model's weights have the forms that they have in the base's GGUF, or would get in it. Only a GGUF gives them
  // tensors.
  const models::Model& model() const { return model_; }
  // Returns the class of transformers that loads the base.
  const std::string& model_class() const { return class_; }

  // Lists the weights under the names that they have in memory in transformers 5, and in the forms that they have among
  // the tensors `like`. The list has a head even if that is tied.
  std::vector<models::Weight> weights_in_memory(const TensorList& like) const;

 private:
  std::string body_in_memory() const;

  const Archive& base_;
  Config whole_;
  models::Model model_;
  std::string class_;
};

}  // namespace ferry::lora
