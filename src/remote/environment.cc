#include "remote/environment.h"

#include <algorithm>

#include "base/fail.h"
#include "base/file_system.h"
#include "io/config_file.h"
#include "io/place.h"

namespace ferry::remote {

std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (std::string value(trimmed(environment_variable(name))); !value.empty()) return value;
  }
  return {};
}

bool means_yes(std::string_view text) {
  const std::string value = lower_case(text);
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

bool is_on(std::initializer_list<const char*> names) { return means_yes(first_variable(names)); }

std::string path_variable(std::initializer_list<const char*> names, std::string_view otherwise) {
  std::string path = portable_path(first_variable(names));
  if (path.empty()) path = otherwise;
  return path == "~" || path.starts_with("~/") ? home_folder() + path.substr(1) : path;
}

std::string read_settings_file(const std::string& path, const Limits& limits) {
  if (!Place(path).is_file() || is_null_device(path)) return {};
  return text_file_as_utf8(read_whole(*file_source(path), limits));
}

std::string header_safe(std::string_view value, std::string_view what) {
  if (!std::ranges::all_of(value, [](char c) { return c > ' ' && c < 0x7F; }))
    fail<Error>("{} has a space, a line break or another character that cannot be sent; set it again", what);
  return std::string(value);
}

}  // namespace ferry::remote
