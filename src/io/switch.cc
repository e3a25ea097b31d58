#include "io/switch.h"

#include <fmt/core.h>

#include <algorithm>

#include "io/paths.h"

namespace ferry {
namespace {

// Names inside the staging folder.
constexpr std::string_view kOld = ".old";
constexpr std::string_view kCurrent = ".current";
constexpr std::string_view kNewLink = ".link";

std::string link_text(const std::string& staged, const std::string& name) {
  return fmt::format("{}/{}/{}", file_name_of(staged), kCurrent, name);
}

bool is_there(const std::string& path) { return entry_kind(path) != PathKind::kAbsent; }

// Returns a symbolic link's target, or "" if `path` is not a link. Throws if that cannot be determined.
std::string text_of_link(const std::string& path) {
  std::string text;
  const std::error_code error = read_symlink(path, text);
  if (error && error != std::errc::invalid_argument && is_there(path)) fail_system(error, "examine", path);
  return text;
}

// If an old file is itself a symbolic link, `.old/` also keeps a link with the same target text, so that an undone
// switch can restore it exactly. Returns the name of that second link.
std::string kept_link(const std::string& name) { return fmt::format("{}.{}", kNewLink, name); }

// Points `.current` at `.old/`, and links each old file there. Returns false if the file system refuses.
bool keep_old(const std::string& staged, const std::string& target, std::span<const std::string> names) {
  const std::string old = join_path(staged, kOld);
  if (make_symlink(std::string(kOld), join_path(staged, kCurrent)) || make_folder(old)) return false;
  return std::ranges::all_of(names, [&](const std::string& name) {
    const std::string path = join_path(target, name);
    if (!is_there(path)) return true;
    const std::string text = text_of_link(path);
    if (text.empty()) return !make_hard_link(path, join_path(old, name));
    return !make_symlink(join_path(absolute_path(target), text), join_path(old, name)) &&
           !make_symlink(text, join_path(old, kept_link(name)));
  });
}

void replace_with_link(const std::string& staged, const std::string& path, const std::string& text) {
  const std::string link = join_path(staged, kNewLink);
  if (const std::error_code error = make_symlink(text, link)) fail_system(error, "create", path);
  rename_path(link, path);
}

}  // namespace

bool switch_files(const std::string& staged, const std::string& target, std::span<const std::string> names) {
  const auto is_staged = [&](const std::string& name) { return is_there(join_path(staged, name)); };
  if (!std::ranges::all_of(names, is_staged) || !keep_old(staged, target, names)) return false;
  for (const std::string& folder : {join_path(staged, kOld), staged}) sync_folder(folder);
  for (const std::string& name : names) replace_with_link(staged, join_path(target, name), link_text(staged, name));
  sync_folder(target);
  replace_with_link(staged, join_path(staged, kCurrent), ".");
  sync_folder(staged);
  return true;
}

void settle_switch(const std::string& staged, const std::string& target) {
  if (const std::string current = join_path(staged, kCurrent); is_there(current)) {
    for (const std::string& name : list_folder(target)) {
      const std::string path = join_path(target, name);
      if (text_of_link(path) != link_text(staged, name)) continue;
      std::string file = join_path(current, kept_link(name));
      if (!is_there(file)) file = join_path(current, name);
      is_there(file) ? rename_path(file, path) : remove_tree(path);
    }
  }
  for (const std::string_view name : {kCurrent, kNewLink, kOld}) remove_tree(join_path(staged, name));
}

}  // namespace ferry
