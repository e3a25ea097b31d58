#include "io/rollback.h"

#include "io/paths.h"

namespace ferry {
namespace {

struct Backup {
  std::string path;
  std::string hidden;  // Empty if there was nothing at `path`.
};

// A second link keeps the old file in its place until it is replaced. Where links are refused, the file moves aside.
Backup back_up(const std::string& path) {
  const PathKind kind = entry_kind(path);
  if (kind == PathKind::kAbsent) return {path, ""};
  const std::string hidden = temporary_path_in(folder_of(path));
  std::string text;
  const bool is_linked = kind == PathKind::kLink ? !read_symlink(path, text) && !make_symlink(text, hidden)
                                                 : !make_hard_link(path, hidden);
  if (!is_linked) rename_path(path, hidden);
  return {path, hidden};
}

void restore(const Backup& backup, bool was_committed) {
  if (backup.hidden.empty()) {
    if (was_committed) try_remove_tree(backup.path);
  } else if (!was_committed && same_file(backup.hidden, backup.path)) {
    try_remove(backup.hidden);
  } else {
    try_rename(backup.hidden, backup.path);
  }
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
  for (const Backup& backup : backups) {
    if (!backup.hidden.empty()) try_remove(backup.hidden);
  }
}

NewFolders::~NewFolders() {
  for (size_t i = created_.size(); i-- > 0;) try_remove(created_[i]);
}

void NewFolders::create(std::span<const std::string> folders, Withheld withheld, bool sync) {
  for (const std::string& folder : folders) {
    if (is_folder(folder) || !create_folder(folder)) continue;
    created_.push_back(folder);
    withhold_permissions(folder, withheld);
    if (sync) sync_folder(folder_of(folder));
  }
}

}  // namespace ferry
