// Reads and writes the blob of an SBS file that holds the model's config. Enums that gemma.cpp has renumbered are
// translated, so a ModelConfig always has the current numbers.
#pragma once

#include <string>
#include <string_view>

#include "tensorferry/io.h"
#include "tensorferry/sbs.h"

namespace ferry::sbs {

struct StoredConfig {
  ModelConfig config;
  bool has_unknown_fields = false;  // Whether the config has fields that a later gemma.cpp added.
};

StoredConfig read_config(const Source& source, std::string_view bytes);

// Serializes a config. Throws UnsupportedError for a field that gemma.cpp would refuse. The legacy layout has the
// fields of January 2025, or those of March 2025 if the config needs them.
std::string config_bytes(const ModelConfig& config, FileLayout layout);

}  // namespace ferry::sbs
