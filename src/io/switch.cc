#include "io/switch.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/system.h"
#include "io/paths.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

// Names inside the staging folder.
constexpr std::string_view kOld = ".old";
constexpr std::string_view kCurrent = ".current";
constexpr std::string_view kNewLink = ".link";

fs::path link_text(const fs::path& staged, const std::string& name) { return staged.filename() / kCurrent / name; }

// Returns whether `path` exists, without following a link. Throws if that cannot be determined.
bool is_there(const fs::path& path) {
  std::error_code error;
  if (fs::symlink_status(path, error).type() == fs::file_type::not_found) return false;
  if (error) fail_system(error, "examine", path.string());
  return true;
}

// Returns a symbolic link's target, or an empty path if `path` is not a link. Throws if that cannot be determined.
fs::path text_of_link(const fs::path& path) {
  std::error_code error;
  fs::path text = fs::read_symlink(path, error);
  if (error && error != std::errc::invalid_argument && is_there(path)) fail_system(error, "examine", path.string());
  return text;
}

// If an old file is itself a symbolic link, `.old/` also keeps a link with the same target text, so that an undone
// switch can restore it exactly. Returns the name of that second link.
std::string kept_link(const std::string& name) { return fmt::format("{}.{}", kNewLink, name); }

// Links each old file into `.old/`, and points `.current` there. Returns false if the file system refuses.
bool keep_old(const fs::path& staged, const fs::path& target, std::span<const std::string> names) {
  std::error_code error;
  fs::create_directory(staged / kOld, error);
  for (const std::string& name : names) {
    if (error || !is_there(target / name)) continue;
    if (const fs::path text = text_of_link(target / name); !text.empty()) {
      fs::create_symlink(fs::absolute(target) / text, staged / kOld / name, error);
      if (!error) fs::create_symlink(text, staged / kOld / kept_link(name), error);
    } else {
      fs::create_hard_link(target / name, staged / kOld / name, error);
    }
  }
  if (!error) fs::create_directory_symlink(kOld, staged / kCurrent, error);
  return !error;
}

void replace_with_link(const fs::path& staged, const fs::path& path, const fs::path& text) {
  std::error_code error;
  fs::create_symlink(text, staged / kNewLink, error);
  if (error) fail_system(error, "create", path.string());
  rename_path(staged / kNewLink, path);
}

}  // namespace

bool switch_files(const fs::path& staged, const fs::path& target, std::span<const std::string> names) {
  const auto is_staged = [&](const std::string& name) { return is_there(staged / name); };
  if (!std::ranges::all_of(names, is_staged) || !keep_old(staged, target, names)) return false;
  for (const fs::path& folder : {staged / kOld, staged}) sync_folder(folder.string());
  for (const std::string& name : names) replace_with_link(staged, target / name, link_text(staged, name));
  sync_folder(target.string());
  replace_with_link(staged, staged / kCurrent, ".");
  sync_folder(staged.string());
  return true;
}

void settle_switch(const fs::path& staged, const fs::path& target) {
  if (is_there(staged / kCurrent)) {
    for (const std::string& name : list_folder(target)) {
      if (text_of_link(target / name) != link_text(staged, name)) continue;
      fs::path file = staged / kCurrent / kept_link(name);
      if (!is_there(file)) file = staged / kCurrent / name;
      is_there(file) ? rename_path(file, target / name) : remove_tree(target / name);
    }
  }
  for (const std::string_view name : {kCurrent, kNewLink, kOld}) remove_tree(staged / name);
}

}  // namespace ferry
