// The config blob. Enums that gemma.cpp renumbered are translated, so a ModelConfig always has today's numbers.
#pragma once

#include <string>
#include <string_view>

#include "tensorferry/io.h"
#include "tensorferry/sbs.h"

namespace ferry::sbs {

// Fills `config`, and returns whether the blob also has fields that a later gemma.cpp added.
bool read_config(const Source& source, std::string_view bytes, ModelConfig& config);

// Serializes a config. Throws UnsupportedError for a field that gemma.cpp would refuse. The legacy layout has the
// fields of January 2025, or those of March 2025 if the config needs them.
std::string config_bytes(const ModelConfig& config, FileLayout layout);

}  // namespace ferry::sbs
