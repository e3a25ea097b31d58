#include "base/file_system.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "base/posix/calls.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

std::error_code errno_unless(bool succeeded) {
  return succeeded ? std::error_code() : std::error_code(errno, std::generic_category());
}

}  // namespace

std::string portable_path(std::string_view path) { return std::string(path); }

size_t root_length(std::string_view path) { return path.starts_with('/') ? 1 : 0; }

bool is_valid_name(std::string_view /*name*/) { return true; }

bool is_null_device(const std::string& path) { return path == "/dev/null"; }

std::string absolute_path(const std::string& path) { return fs::absolute(path).string(); }

std::string canonical_path(const std::string& path) { return fs::weakly_canonical(fs::absolute(path)).string(); }

std::string home_folder() { return environment_variable("HOME"); }

std::string temporary_folder() { return is_writable("/var/tmp") ? "/var/tmp" : "/tmp"; }

PathStatus path_status(const std::string& path, Links links) {
  struct stat status = {};
  if ((links == Links::kFollow ? ::stat(path.c_str(), &status) : ::lstat(path.c_str(), &status)) != 0)
    return {errno == ENOENT || errno == ENOTDIR ? PathKind::kAbsent : PathKind::kUnknown, 0, errno_unless(false)};
  const PathKind kind = S_ISREG(status.st_mode)   ? PathKind::kFile
                        : S_ISDIR(status.st_mode) ? PathKind::kFolder
                        : S_ISLNK(status.st_mode) ? PathKind::kLink
                                                  : PathKind::kOther;
  return {kind, static_cast<uint64_t>(status.st_size), {}};
}

std::optional<FileId> identify(const std::string& path) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return std::nullopt;
  return FileId(status.st_dev, status.st_ino);
}

bool is_writable(const std::string& path) { return ::access(path.c_str(), W_OK) == 0; }

std::error_code check_in_use(const std::string& /*path*/) { return {}; }

std::error_code visit_folder(const std::string& folder, const std::function<bool(std::string_view)>& visit) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); !error && entry != fs::directory_iterator();
       entry.increment(error)) {
    const std::string_view path = entry->path().native();
    if (!visit(path.substr(path.rfind('/') + 1))) break;
  }
  return error;
}

std::error_code make_folder(const std::string& path) { return errno_unless(::mkdir(path.c_str(), 0777) == 0); }

std::error_code make_hard_link(const std::string& existing, const std::string& path) {
  return errno_unless(::link(existing.c_str(), path.c_str()) == 0);
}

std::error_code make_symlink(const std::string& text, const std::string& path) {
  return errno_unless(::symlink(text.c_str(), path.c_str()) == 0);
}

std::error_code read_symlink(const std::string& path, std::string& text) {
  std::error_code error;
  text = fs::read_symlink(path, error).string();
  return error;
}

std::error_code try_rename(const std::string& from, const std::string& to) {
  std::error_code error;
  fs::rename(from, to, error);
  return error;
}

std::error_code try_remove(const std::string& path) {
  std::error_code error;
  fs::remove(path, error);
  return error;
}

std::error_code try_remove_tree(const std::string& path) {
  std::error_code error;
  fs::remove_all(path, error);
  return error;
}

Withheld withheld_from_copy_of(const std::string& path) {
  struct stat status = {};
  if (::stat(path.c_str(), &status) != 0) return 0;
  const bool others_read = (status.st_mode & S_IROTH) != 0;
  const bool own_group_reads = (status.st_mode & S_IRGRP) != 0;
  // If the copy gets another group than the original's, its members count as "others" for the original, so they may
  // read the copy only if others may read the original.
  const std::optional<gid_t> group = group_of_new_files();
  const bool group_reads = group == status.st_gid ? own_group_reads : others_read && (group || own_group_reads);
  return (group_reads ? 0U : S_IRWXG) | (others_read ? 0U : S_IRWXO);
}

void withhold_permissions(const std::string& path, Withheld withheld) {
  std::error_code ignored;
  if (withheld != 0) fs::permissions(path, static_cast<fs::perms>(withheld), fs::perm_options::remove, ignored);
}

void copy_permissions(const std::string& from, const std::string& to) {
  struct stat status = {};
  if (::stat(from.c_str(), &status) != 0) return;
  if (S_ISDIR(status.st_mode)) {
    ::chmod(to.c_str(), status.st_mode & 07777);
  } else {
    File::open(to).copy_access_from(from);
  }
}

void sync_folder(const std::string& path) try { File::open(path).sync(); } catch (const std::system_error&) {
  // Some folders cannot be read, and some file systems sync only files.
}

}  // namespace ferry
