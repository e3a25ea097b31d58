// What a conversion does about the place that it writes to: the names of its files, what it must not overwrite, what an
// earlier output left there, and who may read the result.
#pragma once

#include <filesystem>

#include "base/system.h"
#include "io/file_sink.h"
#include "io/superseded.h"
#include "plan/format.h"

namespace ferry {

// The name of a folder's weights, less its ending. It is the one that the source's own library looks for.
std::string_view folder_stem(const Archive& source);

// Whether that library looks for an index of shards too.
bool may_have_shards(std::string_view stem);

// The attachments of a written folder. Their config no longer names the source's file of weights.
std::vector<Attachment> for_new_weights(std::vector<Attachment> attachments, const Limits& limits);

// The files of a job's source, adapter and options.
ProtectedFiles inputs_of(const Archive& source, const Archive& original, const ConvertOptions& options);

// For a destination that is no folder. `stem` is what the names of its shards start with. No input is among the result.
Superseded superseded_by(const Report& output, const std::string& destination, const std::string& stem,
                         const Format& format, const ProtectedFiles& inputs);

// The output may be read only by those who may read all of the weights that it comes from.
class Privacy {
 public:
  explicit Privacy(const Archive& source);

  Withheld of_weights() const { return weights_; }
  // An attachment that is a file of the source's folder follows that file, and the subfolders that it lies in.
  Withheld of_attachment(const std::string& name) const;
  Withheld of_folder() const;

 private:
  std::filesystem::path folder_;  // Empty unless the source is a local folder.
  Withheld weights_ = 0;
};

}  // namespace ferry
