// The metadata options that `convert` and `edit` share: --metadata, --metadata-file, --chat-template and
// --remove-metadata.
#pragma once

#include "open/formats.h"
#include "transform/metadata_edits.h"
#include "transform/template_edits.h"

namespace ferry {

// Those options, with the contents of the files that they name.
struct UserMetadata {
  std::vector<MetadataEdit> edits = {};
  std::vector<std::string> removals = {};
  ChatTemplates templates = {};
  std::vector<std::string> files = {};  // The paths that were read.
};

// Reads the files, which may be URLs. Throws std::invalid_argument for an empty key, or one that two options set.
UserMetadata read_user_metadata(const EditOptions& options);

// Applies the user's changes to the keys of each file of a job.
class KeyEditor {
 public:
  // The arguments must outlive this object.
  KeyEditor(const UserMetadata& user, const StageOptions& options)
      : user_(user), options_(options), globs_(user.removals) {}

  struct Request {
    const FormatRow& format;
    std::vector<MetadataEdit> edits;  // Those of the user's edits that are for this file, with their types.
    const TensorList& tensors;
    bool must_fit = true;                          // As in KeyChanges.
    bool takes_templates = true;                   // The chat templates become keys of this file.
    std::span<const std::string> later_keys = {};  // Keys that a later stage may add, and that the globs apply to.
  };

  // Removes keys from `metadata`, and returns the edits that are still to be applied to it. Calls `inexact` if the
  // result would not load.
  std::vector<MetadataEdit> prepare(Metadata& metadata, Request request);

  void warn_of_unmatched() const { globs_.warn_of_unmatched(options_.on_warning); }

 private:
  void check(const Metadata& before, const Metadata& after, const Request& request) const;

  const UserMetadata& user_;
  const StageOptions& options_;
  KeyGlobs globs_;
};

}  // namespace ferry
