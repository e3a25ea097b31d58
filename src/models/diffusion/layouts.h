// Translating a diffusion model's tensors between the original names and layouts, and those of diffusers. All results
// are lazy views.
#pragma once

#include <unordered_map>

#include "base/fail.h"
#include "models/diffusion/detection.h"

namespace ferry::diffusion {

// These two call `inexact` for a tensor that is missing or has no counterpart, and throw FormatError for one whose
// shape does not fit. The tensors have no prefix.
TensorList to_original(const DiffusersForm& form, const TensorList& tensors, const Leniency& leniency);
TensorList to_diffusers(const DiffusersForm& form, const TensorList& tensors, const Leniency& leniency);

// Maps the name of each of diffusers' tensors to that of the original tensor which holds its values.
std::unordered_map<std::string, std::string> original_names(const DiffusersForm& form, const TensorList& tensors);

// Returns the tensors that a model with the original names certainly lacks. A relative of the architecture may do
// without any layer, so a block's tensor counts only if another block has its counterpart.
std::vector<std::string> missing_tensors(const Architecture& architecture, const TensorList& tensors);

}  // namespace ferry::diffusion
