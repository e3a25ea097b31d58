// A diffusion model's GGUF has no config: ComfyUI infers one from the tensors, and diffusers fetches that of the
// released model unless it is given one. So a setting that differs from what they would assume is recorded, as JSON
// text, under the key "<architecture>.tensorferry.<setting>", for the way back to a folder.
#pragma once

#include "base/fail.h"
#include "models/diffusion/architecture.h"

namespace ferry::diffusion {

inline constexpr std::string_view kClassKey = "_class_name";

// Checks `config` against the tensors, which have the original names, and records its unusual settings in `metadata`.
// Returns the keys of those that change the computation. If the model has a released size, so that the loaders would
// silently assume other values, it calls `inexact` instead.
std::vector<std::string> record_config(const Architecture& architecture, const TensorList& tensors,
                                       const Config& config, Metadata& metadata, const Leniency& leniency);

// Returns diffusers' config for the tensors, which have the original names, and for the settings that `metadata` has.
Json diffusers_config(const Architecture& architecture, const TensorList& tensors, const Metadata& metadata,
                      const Limits& limits, const Leniency& leniency);

}  // namespace ferry::diffusion
