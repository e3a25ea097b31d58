// Paths, as strings, since <filesystem> is slow to compile. The errors of these functions are safe to print.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry {

// Returns the folder that holds `path`, which is "." for a bare file name.
std::string folder_of(const std::string& path);
// Follows symbolic links at `path`, and returns their final target, whether or not it exists.
std::string follow_links(std::string path);
// Returns a path in `folder` with a hidden, random name.
std::string temporary_path_in(const std::string& folder);

// Throws std::invalid_argument for a NUL, at which the system would cut the path short.
void check_path(const std::string& path);

// Resolves `written`, a relative path that was read from a file, against the folder `start`. `start` is relative to
// some root folder, and is empty or ends in a slash. Returns the path from that root with no "." or ".." left, or
// nullopt if `written` is absolute or leads out of the root. Symbolic links are not checked, since those in the Hugging
// Face cache do lead out of their folder.
std::optional<std::string> path_inside(const std::string& start, std::string_view written);

// These three functions follow symbolic links, and return false on any error.
bool path_exists(const std::string& path);
bool is_folder(const std::string& path);
bool same_file(const std::string& a, const std::string& b);

void rename_path(const std::string& from, const std::string& to);
// Removes a file, or a folder with its contents. A symbolic link is removed, and not followed.
void remove_tree(const std::string& path);
// Returns the names in a folder, sorted.
std::vector<std::string> list_folder(const std::string& folder);

}  // namespace ferry
