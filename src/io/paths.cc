#include "io/paths.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/names.h"

namespace ferry {

std::string folder_of(const std::string& path) {
  const std::string parent = parent_path(portable_path(path));
  return parent.empty() ? "." : parent;
}

// std::filesystem gets only the last slash of the root, since under MinGW it takes no network share for a root.
std::string normal_path(std::string_view path) {
  const size_t drive = std::max<size_t>(root_length(path), 1) - 1;
  return std::string(path.substr(0, drive)) +
         std::filesystem::path(path.substr(drive)).lexically_normal().generic_string();
}

std::string follow_links(const std::string& path) {
  constexpr int kMostLinks = 40;
  std::string reached = portable_path(path);
  for (int i = 0; i < kMostLinks; ++i) {
    std::string target;
    if (read_symlink(reached, target)) return reached;
    reached = join_path(parent_path(reached), target);
  }
  fail_system(make_error_code(std::errc::too_many_symbolic_link_levels), "follow", reached);
}

void check_path(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail<std::invalid_argument>("the path {} has a NUL in it", quote(path));
}

std::optional<std::string> path_inside(const std::string& start, std::string_view written) {
  const std::string path = replace_all(written, "\\", "/");
  const bool absolute = path.starts_with('/') || (path.size() > 2 && path.substr(1, 2) == ":/");
  if (path.empty() || absolute || path.find('\0') != std::string::npos) return std::nullopt;
  for (size_t first = 0, end = 0; end != std::string::npos; first = end + 1) {
    end = path.find('/', first);
    if (!is_valid_name(std::string_view(path).substr(first, end - first))) return std::nullopt;
  }
  const std::string normal = normal_path(start + path);
  return normal == ".." || normal.starts_with("../") ? std::nullopt : std::optional(normal);
}

bool path_exists(const std::string& path) { return !path_status(path).error; }

bool same_file(const std::string& a, const std::string& b) { return identify(a) && identify(a) == identify(b); }

PathKind entry_kind(const std::string& path) {
  const PathStatus status = path_status(path, Links::kKeep);
  if (status.kind == PathKind::kUnknown) fail_system(status.error, "examine", path);
  return status.kind;
}

bool create_folder(const std::string& path) {
  const std::error_code error = make_folder(path);
  if (error && !(error == std::errc::file_exists && is_folder(path))) fail_system(error, "create", path);
  return !error;
}

void rename_path(const std::string& from, const std::string& to) {
  if (const std::error_code error = try_rename(from, to)) fail_system(error, "create", to);
}

void remove_tree(const std::string& path) {
  if (const std::error_code error = try_remove_tree(path)) fail_system(error, "remove", path);
}

std::vector<std::string> list_folder(const std::string& folder) {
  std::vector<std::string> names;
  const std::error_code error = visit_folder(folder, [&](std::string_view name) {
    names.emplace_back(name);
    return true;
  });
  if (error) fail_system(error, "list", folder);
  std::ranges::sort(names);
  return names;
}

}  // namespace ferry
