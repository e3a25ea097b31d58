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

// Returns the sorted names of the tensors that a model with the original names seems to lack. A relative of the
// architecture may do without any layer, so a block's tensor counts only if another block has its counterpart.
std::vector<std::string> missing_tensors(const Architecture& architecture, const TensorList& tensors);

// Whether a model with the original names has some tensor of each kind of layer that the form requires. If such a model
// lacks a tensor, it is damaged. Any other may be a relative of the architecture, or a part that was saved on purpose.
bool has_each_kind_of_layer(const DiffusersForm& form, const TensorList& tensors);

}  // namespace ferry::diffusion
