// The config blob. Enums that gemma.cpp renumbered are translated, so a ModelConfig always has today's numbers.
#pragma once

#include <string>
#include <string_view>

#include "tensorferry/io.h"
#include "tensorferry/sbs.h"

namespace ferry::sbs {

struct StoredConfig {
  ModelConfig config;
  bool has_unknown_fields = false;  // Which a later gemma.cpp added.
};

StoredConfig read_config(const Source& source, std::string_view bytes);

// Throws UnsupportedError for a field that gemma.cpp would refuse. The legacy layout is that of January 2025, or of
// March if the config needs the fields that came then.
std::string config_bytes(const ModelConfig& config, FileLayout layout);

}  // namespace ferry::sbs
