// An Editor is what `edit` does for one format. `convert` uses its `check` too.
#pragma once

#include <span>

#include "io/replace_head.h"
#include "plan/options.h"
#include "tensorferry/edit.h"

namespace ferry {

// A file's keys before and after the user's changes.
struct KeyChanges {
  const Metadata& before;
  const Metadata& after;
  std::span<const EditReport::Change> changes;
  const TensorList& tensors;
  bool must_fit;  // False if the keys need not fit the tensors, or if another stage checks that they do.
  const StageOptions& options;
};

struct HeaderRequest {
  const std::string& path;
  const Source& source;
  const Metadata& before;
  bool pads;  // EditOptions::pad_header.
  const StageOptions& options;
};

struct Editor {
  // Calls `inexact` for each change after which the format's runtime would refuse or misread the file.
  void (*check)(const KeyChanges& keys);
  // Returns the file's header with the keys `after`, which it first adjusts to the form that the file gives them.
  NewHead (*edit_header)(const HeaderRequest& request, Metadata& after);
};

}  // namespace ferry
