// The mixes of ComfyUI-GGUF's patched llama-quantize, for diffusion models.
#pragma once

#include "targets/gguf/llama_mixes.h"

namespace ferry::gguf {

// Returns the type that the mix gives each matrix. `names` are the matrices' original names, in any order.
std::vector<Encoding> diffusion_mix_types(const llama_quantize::Mix& mix, std::span<const std::string> names);

}  // namespace ferry::gguf
