// Presents the vision tower of a native source as transformers' Mistral 3 or Pixtral has it.
#pragma once

#include "models/native/native.h"

namespace ferry::models::native {

// Returns the tensor under its name and in its layout in a folder, or nothing unless it belongs to a vision tower.
std::optional<Tensor> as_tower_tensor(const Tensor& tensor, const Config& params);

// Returns the config.json of the multimodal model around the text model that `text_config` describes.
Json with_tower_config(Json text_config, const Config& params);

}  // namespace ferry::models::native
