// Recognising a diffusion model by the names of its tensors, as its loaders do.
#pragma once

#include "models/diffusion/architecture.h"

namespace ferry::diffusion {

struct Detected {
  const Architecture* architecture;
  std::string prefix;  // What the names of the model's tensors start with, such as "model.diffusion_model.".
  bool has_diffusers_names;
};

// Returns each diffusion model among the tensors. A LoRA or a ControlNet is none. It reads each name once.
std::vector<Detected> detect_all(const TensorList& tensors);

// Returns the only diffusion model among the tensors. Throws Error if there is none, or if there are several.
Detected detect_one(const TensorList& tensors);

// Whether the tensor `name` is the model's, and not one of a VAE or a text encoder in the same file.
bool belongs_to(const Detected& model, std::string_view name);

// Returns the model's weights without their prefix.
TensorList weights_of(const Detected& model, const TensorList& tensors);

}  // namespace ferry::diffusion
