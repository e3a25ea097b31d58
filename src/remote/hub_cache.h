// Reads what huggingface_hub keeps on this machine: the user's token, and the files that it has downloaded.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"

namespace ferry::remote {

bool is_commit(std::string_view text);

// Returns the user's token, or "" if there is none or HF_HUB_DISABLE_IMPLICIT_TOKEN is set.
std::string find_hub_token(const Limits& limits);

// One repository's folder in the cache. "refs/REVISION" holds a commit's hash, "snapshots/COMMIT/" has the files that
// were downloaded, and the optional "trees/COMMIT.json" lists all of the commit's files.
class HubCache {
 public:
  HubCache(std::string_view kind, std::string_view repository, const Limits& limits);

  // Returns the commit that a branch or a tag named when it was last downloaded, or "".
  std::string commit_of(const std::string& revision) const;
  std::string path_of(const std::string& commit, const std::string& file) const;
  bool has_tree(const std::string& commit) const;

  // Returns the paths of the commit's cached files, sorted. Unless `leniency` allows a partial copy, the list also has
  // each file that the cache is known to lack and that could affect a result, so that a job which needs it fails.
  std::vector<std::string> files_of(const std::string& commit, const Leniency& leniency) const;

 private:
  std::string tree_path(const std::string& commit) const;

  std::string folder_;
  Limits limits_;
};

}  // namespace ferry::remote
