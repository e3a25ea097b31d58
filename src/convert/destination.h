// The place that a conversion writes to: what its files are named, which files it must not overwrite, which files of an
// earlier output it removes, and who may read the result.
#pragma once

#include <filesystem>

#include "base/system.h"
#include "io/file_sink.h"
#include "io/superseded.h"
#include "plan/format.h"

namespace ferry {

// Returns the name of a written folder's weights, without its ending. It is the name that the source's library loads.
std::string_view folder_stem(const Archive& source);

// Whether the library that loads weights of that name also looks for an index of shards.
bool may_have_shards(std::string_view stem);

// Returns the files of a job's source, adapter and options. `original` is the source as it was opened.
ProtectedFiles inputs_of(const Archive& source, const Archive& original, std::span<const std::string> option_files);

// Returns the old files that the output supersedes, which never include an input. `destination` is not a folder, and
// `stem` is what the names of its shards start with.
Superseded superseded_by(const Report& output, const std::string& destination, const std::string& stem,
                         const Format& format, const ProtectedFiles& inputs);

// The output may be read only by those who may read all of the weights that it comes from.
class Privacy {
 public:
  explicit Privacy(const Archive& source);

  Withheld of_weights() const { return weights_; }
  // A copy of a file in the source's folder is as private as that file and the subfolders that it lies in.
  Withheld of_attachment(const std::string& name) const;
  Withheld of_folder() const;

 private:
  std::filesystem::path folder_;  // Empty unless the source is a local folder.
  Withheld weights_ = 0;
};

}  // namespace ferry
