// The system layer's calls on paths. They take the place of std::filesystem, which under MinGW knows no long paths,
// network shares or links. Functions that return an error code throw nothing; io/paths.h has some that throw.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>

#include "base/system.h"
#include "tensorferry/detail/paths.h"

namespace ferry {

// Returns the length of the "/", "C:/" or "//server/share/" that starts `path`, or 0 if the path is relative.
size_t root_length(std::string_view path);

// Returns what follows the last slash.
std::string file_name_of(std::string_view path);
// Returns a path in `folder` with a hidden, random name.
std::string temporary_path_in(const std::string& folder);

// Whether a file can have this name. Windows reserves some characters, and the names of devices.
bool is_valid_name(std::string_view name);

std::string absolute_path(const std::string& path);
// Returns the absolute path with no links in it. The last parts of `path` need not exist.
std::string canonical_path(const std::string& path);

std::string home_folder();
// Returns the system's folder for large temporary files.
std::string temporary_folder();

enum class PathKind : uint8_t { kAbsent, kUnknown, kFile, kFolder, kLink, kOther };

struct PathStatus {
  PathKind kind;
  uint64_t size;
  std::error_code error;  // It is set for kAbsent and kUnknown.
};

enum class Links : bool { kFollow, kKeep };

PathStatus path_status(const std::string& path, Links links = Links::kFollow);

// Returns nullopt if there is no such file.
std::optional<FileId> identify(const std::string& path);

bool is_writable(const std::string& path);

// Returns an error if another program has the file or folder open in a way that keeps it from being replaced, which
// happens only on Windows.
std::error_code check_in_use(const std::string& path);

// Calls `visit` with each name in a folder, in any order, until it returns false.
std::error_code visit_folder(const std::string& folder, const std::function<bool(std::string_view)>& visit);

// Fails with std::errc::file_exists if anything has that path.
std::error_code make_folder(const std::string& path);
std::error_code make_hard_link(const std::string& existing, const std::string& path);
// Always fails on Windows, where links take a privilege and cannot replace a file that is being read.
std::error_code make_symlink(const std::string& text, const std::string& path);
// Sets `text` to a link's target. Fails with std::errc::invalid_argument if `path` is not a link.
std::error_code read_symlink(const std::string& path, std::string& text);

// Replaces a file at `to` atomically. A folder can replace only an empty folder.
std::error_code try_rename(const std::string& from, const std::string& to);
// Removes a file, a link or an empty folder. It is no error if there is nothing to remove.
std::error_code try_remove(const std::string& path);
// Does the same, and also removes a folder's contents.
std::error_code try_remove_tree(const std::string& path);

// Returns the permission bits to clear on a copy of a file or folder, so that nobody can read the copy who cannot read
// the original. Returns 0 if there is no such file.
Withheld withheld_from_copy_of(const std::string& path);

// These two functions do nothing on a file system that has no permissions.
void withhold_permissions(const std::string& path, Withheld withheld);
void copy_permissions(const std::string& from, const std::string& to);

// Makes the folder's entries durable, if its permissions and file system allow.
void sync_folder(const std::string& path);

}  // namespace ferry
