#pragma once

#include <tensorferry/edit.h>

#include <string>

namespace ferry::cli {

struct EditCommand {
  std::string path;
  bool quiet = false;
  EditOptions options;
};

// Edits a file's metadata with a progress bar, and prints what changed.
void run_edit(const EditCommand& command);

}  // namespace ferry::cli
