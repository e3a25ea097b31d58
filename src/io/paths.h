// Paths. Unlike std::filesystem's, these functions throw errors that are safe to print.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ferry {

// The folder that holds `path`; "." for a bare name.
std::filesystem::path folder_of(const std::filesystem::path& path);

// Where symbolic links at `path` lead, whether or not anything is there.
std::filesystem::path follow_links(std::filesystem::path path);

// A hidden, random name.
std::string temporary_path_in(const std::filesystem::path& folder);

// Throws std::invalid_argument for a NUL, at which the system would cut the path short.
void check_path(const std::string& path);

// A path that a file gives, from `start`, with no "." or ".." left in it. `start` is relative, and empty or ends in a
// slash. Empty if the path is absolute, or leads out of the folder that holds `start`. (Symbolic links inside it may:
// that is how the hub's cache works.)
std::optional<std::string> path_inside(const std::string& start, std::string_view written);

// These follow symbolic links, and answer no where they cannot tell.
bool path_exists(const std::filesystem::path& path);
bool is_folder(const std::filesystem::path& path);
bool same_file(const std::filesystem::path& a, const std::filesystem::path& b);

void rename_path(const std::filesystem::path& from, const std::filesystem::path& to);
// A link is removed, and not followed.
void remove_tree(const std::filesystem::path& path);

// The names in a folder, sorted.
std::vector<std::string> list_folder(const std::filesystem::path& folder);

}  // namespace ferry
