// Settings from environment variables.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>

#include "tensorferry/open.h"

namespace ferry::remote {

// Returns the trimmed value of the first of these variables that is set and not blank, or "".
std::string first_variable(std::initializer_list<const char*> names);
// Returns whether `text` is "1", "on", "yes" or "true", in any letter case.
bool means_yes(std::string_view text);
bool is_on(std::initializer_list<const char*> names);
// Returns `first_variable(names)`, or `otherwise` if that is empty, with a leading "~" expanded.
std::string path_variable(std::initializer_list<const char*> names, std::string_view otherwise);
// Returns the text of a local file as UTF-8, or "" if there is no such file.
std::string read_settings_file(const std::string& path, const Limits& limits);
// Returns `value` if it can be sent in a header. Otherwise throws an Error that names `what` and hides the value.
std::string header_safe(std::string_view value, std::string_view what);

}  // namespace ferry::remote
