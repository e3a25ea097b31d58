// A diffusion model's GGUF, as both ComfyUI-GGUF and diffusers load it. Neither uses ggml, so a tensor may have five
// dimensions and a name of any length.
#pragma once

#include "targets/target.h"

namespace ferry::gguf {

// It takes the place of kTarget in the stage that assigns types.
extern const Target kDiffusionTarget;

// Gives each tensor of a diffusion model its type, whether or not the job has --quantize.
Assignment assign_diffusion_types(const TypeRequest& request);

}  // namespace ferry::gguf
