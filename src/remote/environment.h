// Settings from environment variables.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "tensorferry/open.h"

namespace ferry::remote {

// The first of these variables that is set and not blank, trimmed.
std::string first_variable(std::initializer_list<const char*> names);
// Whether the text is "1", "on", "yes" or "true", in any case.
bool means_yes(std::string_view text);
bool is_on(std::initializer_list<const char*> names);
// The same for a path, with "~" expanded.
std::string path_variable(std::initializer_list<const char*> names, std::string_view otherwise);
// Returns the text of a local file as UTF-8, or "" if there is no such file.
std::string read_settings_file(const std::string& path, const Limits& limits);
// Throws Error, without the value, unless it can stand in a header. `what` says where it comes from.
std::string header_safe(std::string_view value, std::string_view what);

}  // namespace ferry::remote
