#include "io/rollback.h"

#include <filesystem>

#include "io/paths.h"

namespace ferry {
namespace {

namespace fs = std::filesystem;

struct Backup {
  std::string path;
  std::string hidden;  // Empty if there was nothing at `path`.
};

// A second link keeps the old file in its place until it is replaced. Where links are refused, the file moves aside.
Backup back_up(const std::string& path) {
  std::error_code error;
  const fs::file_type type = fs::symlink_status(path, error).type();
  if (type == fs::file_type::not_found) return {path, ""};
  if (error) fail_system(error, "examine", path);
  const std::string hidden = temporary_path_in(folder_of(path));
  type == fs::file_type::symlink ? fs::copy_symlink(path, hidden, error) : fs::create_hard_link(path, hidden, error);
  if (error) rename_path(path, hidden);
  return {path, hidden};
}

void restore(const Backup& backup, bool was_committed) {
  std::error_code error;
  if (backup.hidden.empty()) {
    if (was_committed) fs::remove_all(backup.path, error);
    return;
  }
  fs::rename(backup.hidden, backup.path, error);
  if (!error) fs::remove(backup.hidden, error);  // Between two links to one file, a rename does nothing.
}

}  // namespace

void commit_all(std::span<const CommitStep> steps) {
  std::vector<Backup> backups;
  size_t committed = 0;
  try {
    for (const CommitStep& step : steps) {
      if (&step != &steps.back()) {
        for (const std::string& path : step.paths) backups.push_back(back_up(path));
      }
      step.commit();
      committed = backups.size();
    }
  } catch (...) {
    for (size_t i = backups.size(); i-- > 0;) restore(backups[i], i < committed);
    throw;
  }
  std::error_code ignored;
  for (const Backup& backup : backups) {
    if (!backup.hidden.empty()) fs::remove(backup.hidden, ignored);
  }
}

NewFolders::~NewFolders() {
  std::error_code not_empty;
  for (size_t i = created_.size(); i-- > 0;) fs::remove(created_[i], not_empty);
}

void NewFolders::create(std::span<const std::string> folders, Withheld withheld, bool sync) {
  for (const std::string& folder : folders) {
    std::error_code error;
    const bool is_new = !is_folder(folder) && fs::create_directory(folder, error);
    if (error) fail_system(error, "create", folder);
    if (!is_new) continue;
    created_.push_back(folder);
    // Some file systems have no permissions, so an error is ignored.
    if (withheld != 0) fs::permissions(folder, static_cast<fs::perms>(withheld), fs::perm_options::remove, error);
    if (sync) sync_folder(folder_of(folder));
  }
}

}  // namespace ferry
