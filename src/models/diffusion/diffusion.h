// Diffusion models in GGUF, as ComfyUI-GGUF and diffusers load them. Such a file holds one transformer or UNet under
// its original names, and the key general.architecture. It has no config and no tokenizer.
#pragma once

#include "models/diffusion/detection.h"
#include "models/model.h"

namespace ferry::diffusion {

// Whether `after` holds a diffusion model, and that model lacks no tensor but those that it lacks in `before` too.
bool keeps_model(const TensorList& before, const TensorList& after);

// Whether the archive is a GGUF of a model that `write_folder` knows.
bool has_diffusers_form(const Archive& file);

// Returns the GGUF's tensors and keys for a checkpoint, or for a folder with a config.json. It warns of the other
// components that a checkpoint holds, and leaves them out.
Archive write_gguf(const Archive& source, const models::Context& context);

// Returns the weights and the config.json that diffusers' from_pretrained loads.
Archive write_folder(const Archive& file, const models::Context& context);

// For `diff`: returns the weights of the model in `source` without their prefix, and with the original names unless
// `other` has diffusers' names too. Returns nothing unless one of the two is a GGUF, and both hold such a model. It
// also returns nothing if they share another component, such as a VAE, which must then be compared too.
std::optional<TensorList> comparable_tensors(const Archive& source, const Archive& other);

}  // namespace ferry::diffusion
