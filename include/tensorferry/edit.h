/// Changing the metadata of a finished file.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tensorferry/convert.h"

namespace ferry {

/// The options of `tensorferry edit`. Each member means what it means in ConvertOptions.
struct EditOptions {
  std::vector<MetadataEdit> metadata = {};
  std::vector<std::string> remove_metadata = {};
  std::vector<MetadataFile> metadata_file = {};
  std::string chat_template = {};
  bool allow_inexact = false;
  bool dry_run = false;

  Limits limits = {};
  WarningHandler on_warning = {};
  std::function<void(const Progress&)> on_progress = {};
};

}  // namespace ferry
