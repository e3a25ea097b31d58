// Training checkpoints hold the run's settings, which may include the API keys of services that the run used.
#pragma once

#include "tensorferry/archive.h"

namespace ferry {

// Whether a metadata entry looks like a password, an API key or an access token.
bool is_credential(std::string_view key, const Value& value);

}  // namespace ferry
