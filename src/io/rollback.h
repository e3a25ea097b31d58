// Taking back changes to the file system, for an output that no single rename can commit.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "base/system.h"

namespace ferry {

struct CommitStep {
  // Every path that `commit` creates or replaces. A folder is listed only if `commit` creates it.
  std::vector<std::string> paths;
  // If this throws, it must leave the paths as they were.
  std::function<void()> commit;
};

// Runs the steps in order. If one throws, the paths of the earlier steps get their old contents back. Until the last
// step is done, each replaced file has a second, hidden name. Only a kill during this call can leave that name behind.
void commit_all(std::span<const CommitStep> steps);

// Creates folders, and in its destructor removes again those that are still empty.
class NewFolders {
 public:
  NewFolders() = default;
  ~NewFolders();
  NewFolders(const NewFolders&) = delete;
  NewFolders& operator=(const NewFolders&) = delete;

  // Creates each of `folders` that is missing, in order. With `sync`, it waits until they are on the disk.
  void create(std::span<const std::string> folders, Withheld withheld, bool sync);

 private:
  std::vector<std::string> created_;
};

}  // namespace ferry
