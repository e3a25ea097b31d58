// A diffusion model's GGUF, as both ComfyUI-GGUF and diffusers load it. Neither uses ggml, so a tensor may have five
// dimensions and a name of any length.
#pragma once

#include "targets/target.h"

namespace ferry::gguf {

extern const Target kDiffusionTarget;

}  // namespace ferry::gguf
