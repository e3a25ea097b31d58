// Adapters on a mixture of experts. The experts are stacked during training, but a file may have a tensor for each.
#pragma once

#include "models/lora/changes.h"

namespace ferry::lora {

// Replaces each change that covers all experts of a layer with changes to the tensors that the base has for them.
void spread_over_experts(Changes& changes, const AdapterConfig& settings, const BaseNames& base,
                         std::string_view model_type);

}  // namespace ferry::lora
