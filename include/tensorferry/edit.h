/// Changing the metadata of a finished file.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "tensorferry/convert.h"

namespace ferry {

/// The options of `tensorferry edit`. A member with no comment means what it means in ConvertOptions.
struct EditOptions {
  std::vector<MetadataEdit> metadata = {};
  std::vector<std::string> remove_metadata = {};
  std::vector<MetadataFile> metadata_file = {};
  std::string chat_template = {};
  /// Pads a GGUF's header with a key of spaces, "general.tensorferry.padding", so that the tensors move by whole disk
  /// blocks. A file system that shares extents then copies none of them. A safetensors header is always padded so.
  bool pad_header = false;
  bool allow_inexact = false;
  bool dry_run = false;

  Limits limits = {};
  WarningHandler on_warning = {};
  std::function<void(const Progress&)> on_progress = {};
};

/// What an edit changed, or what a dry run would change.
struct EditReport {
  /// A key that was added has no `before`, and one that was removed has no `after`.
  struct Change {
    std::string key;
    std::optional<Value> before;
    std::optional<Value> after;
  };

  /// "gguf" or "safetensors".
  std::string format;
  /// If this is empty, the file was not written.
  std::vector<Change> changes = {};
  /// The size of the file after the edit.
  uint64_t size = 0;
  /// How many of those bytes the file system took over from the old file without copying them.
  uint64_t shared = 0;
};

/// Sets and removes keys of the GGUF or safetensors file `path`. The tensors and all other keys keep their bytes.
///
/// A new file replaces the old one in one step, once it is on the disk. After an exception or a kill the old file is
/// still there, and a reader that has it open or mapped goes on reading it. A symbolic link is followed.
///
/// Throws InexactError if the edit would leave a model that does not load or that is misread, UnsupportedError for a
/// file that only `convert` can change, and Error if another program changes the file meanwhile.
EditReport edit(const std::string& path, const EditOptions& options);

/// Returns a line for each change, in which long values are shortened.
std::string describe(const EditReport& report);

}  // namespace ferry
