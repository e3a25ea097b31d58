// mlx-lm rearranges some weights as it loads a Hugging Face folder, and a full fine-tune saves them in that form.
#pragma once

#include "models/hf/transformers.h"
#include "models/lora/changes.h"

namespace ferry::lora {

// Whether the base stores this weight as [in, out]. mlx-lm's own copies of GPT-2 have [out, in].
bool is_conv1d_in_base(const std::string& name, const transformers::Model& model, const AdapterConfig& settings);

// Gives the whole weights of an MLX adapter the form that they have in `base`, which MLX may or may not have saved.
void restore_mlx_weights(Changes& changes, const TensorList& base, const transformers::Model& model,
                         const AdapterConfig& settings, std::string_view model_type);

}  // namespace ferry::lora
