// Adapters on a mixture's experts. In memory those are stacked, but a file may have a weight for each.
#pragma once

#include "models/lora/changes.h"

namespace ferry::lora {

// Replaces each change to all experts of a layer with changes to the weights that the base has for them.
void spread_over_experts(Changes& changes, const Settings& settings, const BaseNames& base,
                         std::string_view model_type);

}  // namespace ferry::lora
