// Adapters on a mixture of experts, whose tensors are often laid out differently in the adapter and in the base.
#pragma once

#include "models/lora/changes.h"

namespace ferry::lora {

// Replaces each change to experts that the base does not store in the adapter's form with changes to the tensors that
// the base has for them. Throws FormatError if the shapes do not fit.
void spread_over_experts(Changes& changes, const AdapterConfig& settings, const BaseNames& base,
                         std::string_view model_type);

// Whether the model holds each expert's matrix as [in, out], and tells PEFT so.
bool is_marked_as_transposed(std::string_view model_type);

}  // namespace ferry::lora
