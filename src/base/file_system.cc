// The functions on paths that are the same on every system.
#include "base/file_system.h"

#include <fmt/core.h>

#include <algorithm>

namespace ferry {

std::string parent_path(std::string_view path) {
  const size_t slash = path.rfind('/');
  const size_t end = slash == path.npos ? 0 : path.find_last_not_of('/', slash) + 1;
  return std::string(path.substr(0, std::max(end, root_length(path))));
}

std::string file_name_of(std::string_view path) {
  return std::string(path.substr(std::max(path.rfind('/') + 1, root_length(path))));
}

std::string join_path(std::string_view folder, std::string_view path) {
  if (folder.empty() || root_length(path) != 0) return std::string(path);
  return fmt::format("{}{}{}", folder, folder.ends_with('/') ? "" : "/", path);
}

std::string temporary_path_in(const std::string& folder) {
  return join_path(folder, fmt::format(".tensorferry-{:08x}{:08x}.tmp", random_number(), random_number()));
}

bool is_folder(const std::string& path) { return path_status(path).kind == PathKind::kFolder; }

bool is_regular_file(const std::string& path) { return path_status(path).kind == PathKind::kFile; }

}  // namespace ferry
