// What huggingface_hub keeps on this machine: the user's token, and the files that it has downloaded. We only read
// them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/fail.h"

namespace ferry::remote {

bool is_commit(std::string_view text);

// Empty if there is none, or if the user wants none sent.
std::string find_hub_token(const Limits& limits);

// One repository's folder in the cache. "refs/REVISION" holds a commit, "snapshots/COMMIT/" has those of its files that
// were downloaded, and "trees/COMMIT.json", if it is there, lists them all.
class HubCache {
 public:
  HubCache(std::string_view kind, std::string_view repository, const Limits& limits);

  // Returns the commit that a branch or a tag named when it was last downloaded, or nothing.
  std::string commit_of(const std::string& revision) const;
  std::string path_of(const std::string& commit, const std::string& file) const;
  bool has_tree(const std::string& commit) const;

  // Returns the paths of the commit's cached files, sorted. Unless `leniency` allows a partial copy, they include the
  // configs, tokenizers, code and sidecars that the cache is known to lack, so that a job which needs one fails to open
  // it.
  std::vector<std::string> files_of(const std::string& commit, const Leniency& leniency) const;

 private:
  std::string tree_path(const std::string& commit) const;

  std::string folder_;
  Limits limits_;
};

}  // namespace ferry::remote
