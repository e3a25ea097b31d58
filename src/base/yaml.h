#pragma once

#include "base/json.h"

namespace ferry {

// Parses the first document of a YAML text. Every scalar becomes a string, so that the language code `no` stays text. A
// null and an alias become null. Throws FormatError, with a message that starts with `where`.
Json parse_yaml(std::string_view text, std::string_view where);

}  // namespace ferry
