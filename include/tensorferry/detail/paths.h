// The library's functions on paths that the command line also calls. This header is not installed, and may change.
//
// Inside the library a path is UTF-8 text whose parts are separated by forward slashes, on every system.
#pragma once

#include <string>
#include <string_view>

namespace ferry {

// Returns a path that a user gave in the library's form. On Windows, "C:\models\" becomes "C:/models/", and
// "\\server\share" becomes "//server/share". Elsewhere the path is unchanged.
std::string portable_path(std::string_view path);

// Returns what comes before the last slash, or "" for a bare name. The parent of a root is that root.
std::string parent_path(std::string_view path);
// Returns `path` within `folder`, or `path` alone if it starts at a root or `folder` is empty.
std::string join_path(std::string_view folder, std::string_view path);

// These two functions follow symbolic links, and return false on any error.
bool is_folder(const std::string& path);
bool is_regular_file(const std::string& path);

// Whether `path` is "/dev/null", or on Windows "NUL".
bool is_null_device(const std::string& path);

}  // namespace ferry
