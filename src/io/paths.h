// Paths, in the form that tensorferry/detail/paths.h describes. The errors of these functions are safe to print.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file_system.h"

namespace ferry {

// Returns the folder that holds `path`, which is "." for a bare file name.
std::string folder_of(const std::string& path);
// Resolves the "." and ".." in a path by its text alone, as std::filesystem's lexically_normal does.
std::string normal_path(std::string_view path);
// Follows symbolic links at `path`, and returns their final target, whether or not it exists.
std::string follow_links(const std::string& path);

// Throws std::invalid_argument for a NUL, at which the system would cut the path short.
void check_path(const std::string& path);

// Resolves `written`, a relative path that was read from a file, against the folder `start`. `start` is relative to
// some root folder, and is empty or ends in a slash. Returns the path from that root with no "." or ".." left, or
// nullopt if `written` is absolute, leads out of the root, or has a name that the system reserves. Symbolic links are
// not checked, since those in the Hugging Face cache do lead out of their folder.
std::optional<std::string> path_inside(const std::string& start, std::string_view written);

// These two functions follow symbolic links, and return false on any error.
bool path_exists(const std::string& path);
bool same_file(const std::string& a, const std::string& b);

// Returns what is at `path`, without following a link. Throws if that cannot be determined.
PathKind entry_kind(const std::string& path);

// Returns false if the folder exists already.
bool create_folder(const std::string& path);
void rename_path(const std::string& from, const std::string& to);
// Removes a file, or a folder with its contents. A symbolic link is removed, and not followed.
void remove_tree(const std::string& path);
// Returns the names in a folder, sorted.
std::vector<std::string> list_folder(const std::string& folder);

}  // namespace ferry
