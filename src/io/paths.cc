#include "io/paths.h"

#include <algorithm>
#include <random>

#include "base/fail.h"
#include "base/names.h"
#include "base/system.h"

namespace ferry {

namespace fs = std::filesystem;

fs::path folder_of(const fs::path& path) { return path.has_parent_path() ? path.parent_path() : "."; }

fs::path follow_links(fs::path path) {
  constexpr int kMostLinks = 40;
  for (int i = 0; i < kMostLinks; ++i) {
    std::error_code not_a_link;
    const fs::path target = fs::read_symlink(path, not_a_link);
    if (not_a_link) return path;
    path = path.parent_path() / target;
  }
  fail_system(make_error_code(std::errc::too_many_symbolic_link_levels), "follow", path.string());
}

std::string temporary_path_in(const fs::path& folder) {
  std::random_device random;
  return (folder / fmt::format(".tensorferry-{:08x}{:08x}.tmp", random(), random())).string();
}

void check_path(const std::string& path) {
  if (path.find('\0') != std::string::npos) fail<std::invalid_argument>("the path {} has a NUL in it", quote(path));
}

std::optional<std::string> path_inside(const std::string& start, std::string_view written) {
  const std::string path = replace_all(written, "\\", "/");
  const bool absolute = path.starts_with('/') || (path.size() > 2 && path.substr(1, 2) == ":/");
  if (path.empty() || absolute || path.find('\0') != std::string::npos) return std::nullopt;
  const std::filesystem::path normal = std::filesystem::path(start + path).lexically_normal();
  return *normal.begin() == ".." ? std::nullopt : std::optional(normal.string());
}

bool path_exists(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_folder(const fs::path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool same_file(const fs::path& a, const fs::path& b) {
  std::error_code ignored;
  return fs::equivalent(a, b, ignored);
}

void rename_path(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  if (error) fail_system(error, "create", to.string());
}

void remove_tree(const fs::path& path) {
  std::error_code error;
  fs::remove_all(path, error);
  if (error) fail_system(error, "remove", path.string());
}

std::vector<std::string> list_folder(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    names.push_back(entry->path().filename().string());
  }
  if (error) fail_system(error, "list", folder.string());
  std::ranges::sort(names);
  return names;
}

}  // namespace ferry
