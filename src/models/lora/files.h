// The files that an adapter is saved as.
#pragma once

#include <string_view>

#include "base/fail.h"
#include "tensorferry/archive.h"

namespace ferry::lora {

inline constexpr std::string_view kSettingsFile = "adapter_config.json";
inline constexpr std::string_view kMlxWeightsFile = "adapters.safetensors";
// The file names of an adapter's weights, in the order in which they are looked for. All but MLX's are PEFT's.
inline constexpr std::string_view kWeightsFiles[] = {"adapter_model.safetensors", "adapter_model.bin", kMlxWeightsFile};

// Whether a file of a model's folder holds an adapter's config or weights.
bool is_adapter_file(std::string_view name);

// Whether the model's folder holds a PEFT adapter as well as the model's own weights. transformers applies such an
// adapter when it loads the folder.
bool has_own_adapter(const Archive& source);

// Throws InexactError for such a folder. It is for jobs that load the weights as they are stored.
void refuse_own_adapter(const Archive& source, const Leniency& leniency);

}  // namespace ferry::lora
