#include "io/paths.h"

#include <algorithm>
#include <filesystem>

#include "base/fail.h"
#include "base/names.h"
#include "base/system.h"

namespace ferry {

namespace fs = std::filesystem;

std::string folder_of(const std::string& path) {
  const fs::path parent = fs::path(path).parent_path();
  return parent.empty() ? "." : parent.string();
}

std::string follow_links(std::string path) {
  constexpr int kMostLinks = 40;
  for (int i = 0; i < kMostLinks; ++i) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = (fs::path(path).parent_path() / target).string();
  }
  fail_system(make_error_code(std::errc::too_many_symbolic_link_levels), "follow", path);
}

std::string temporary_path_in(const std::string& folder) {
  return (fs::path(folder) / fmt::format(".tensorferry-{:08x}{:08x}.tmp", random_number(), random_number())).string();
}

void check_path(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail<std::invalid_argument>("the path {} has a NUL in it", quote(path));
}

std::optional<std::string> path_inside(const std::string& start, std::string_view written) {
  const std::string path = replace_all(written, "\\", "/");
  const bool absolute = path.starts_with('/') || (path.size() > 2 && path.substr(1, 2) == ":/");
  if (path.empty() || absolute || path.find('\0') != std::string::npos) return std::nullopt;
  const fs::path normal = fs::path(start + path).lexically_normal();
  return *normal.begin() == ".." ? std::nullopt : std::optional(normal.string());
}

bool path_exists(const std::string& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(const std::string& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool same_file(const std::string& a, const std::string& b) { return identify(a) && identify(a) == identify(b); }

void rename_path(const std::string& from, const std::string& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail_system(error, "create", to);
}

void remove_tree(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) fail_system(error, "remove", path);
}

std::vector<std::string> list_folder(const std::string& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) fail_system(error, "list", folder);
  std::ranges::sort(names);
  return names;
}

}  // namespace ferry
