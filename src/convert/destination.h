// The place that a conversion writes to: what its files are named, which files it must not overwrite, which files of an
// earlier output it removes, and who may read the result.
#pragma once

#include "base/system.h"
#include "io/file_sink.h"
#include "io/superseded.h"
#include "plan/format.h"

namespace ferry {

// Returns the name, without its extension, for the weights file in an output folder. It is the name that the library
// which loads the source looks for: "model" for transformers, or "adapter_model" for PEFT, for example. If the job
// `may_translate`, a diffusion model's GGUF gets diffusers' name.
std::string_view folder_stem(const Archive& source, bool may_translate = true);

// Whether the library that loads weights named `stem` can also load them from shards with an index.
bool may_have_shards(std::string_view stem);

// Returns the absolute path, with no links in it, of the file that writing to `path` replaces or creates.
std::string real_path(const std::string& path);

// Returns those of `folders` that do not exist. Throws if one of them could not be created. The list has each folder
// after its parent, if it has that.
std::vector<std::string> missing_folders(std::span<const std::string> folders);

// Returns the files that a job reads, and so must not overwrite: those of its source, its adapter and its options.
// `source` is the archive after all stages, and `original` is the archive as it was opened.
ProtectedFiles inputs_of(const Archive& source, const Archive& original, std::span<const std::string> option_files);

// Returns the files of an earlier output, such as shards and sidecars, that must be removed when `output` is committed.
// They never include one of `inputs`. `destination` is not a folder, and the names of its shards start with `stem`.
Superseded superseded_by(std::span<const Report::File> output, const std::string& destination, const std::string& stem,
                         const Format& format, const ProtectedFiles& inputs);

// Finds the permission bits to clear on the output, so that only users who may read all of the source's weights files
// may read it.
class Privacy {
 public:
  explicit Privacy(const Archive& source);

  Withheld of_weights() const { return weights_; }
  // A copy of a file in the source's folder is as private as that file and the subfolders that it lies in.
  Withheld of_attachment(const std::string& name) const;
  Withheld of_folder() const;

 private:
  std::string folder_;  // Empty unless the source is a local folder.
  Withheld weights_ = 0;
};

}  // namespace ferry
