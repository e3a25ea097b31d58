// Decides which tensors of two archives `diff` compares with each other, and which keys if one side is translated.
#pragma once

#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "tensorferry/diff.h"
#include "transform/renaming.h"

namespace ferry {

// The name under which `Diff::metadata_skipped` lists an archive's whole metadata.
inline constexpr const char* kAllKeys = "all keys";

// The keys that tell a runtime how to run a model: on one side a GGUF's, and on the other those that `convert` would
// write for a folder.
struct TranslatedKeys {
  Metadata a;
  Metadata b;
  std::vector<Skipped> skipped = {};
};

// The tensors of both archives, renamed so that two tensors that are to be compared have the same name. Differences of
// shape that only a format's limits caused have been undone too.
struct Pairing {
  TensorList a;
  TensorList b;
  // Maps each name that translating or renaming produced to the earlier names, which --include and --exclude also
  // match.
  std::unordered_map<std::string, std::vector<std::string>> old_names = {};
  // The names of the tensors that stand for the bytes of something else. No tolerance applies to them.
  std::unordered_set<std::string> as_bytes = {};
  // The attachments that hold only weights, which are among the tensors.
  std::unordered_set<std::string> weight_files_a = {};
  std::unordered_set<std::string> weight_files_b = {};
  std::optional<TranslatedKeys> keys = {};
};

Pairing paired(const Archive& a, const Archive& b, const Renaming& renaming, const DiffOptions& options);

}  // namespace ferry
