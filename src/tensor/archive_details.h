// Facts that `open` learns about an archive, which a conversion needs but the public Archive does not show.
#pragma once

#include <optional>
#include <vector>

#include "tensorferry/archive.h"

namespace ferry {

struct ArchiveDetails {
  // For a set of shards, the index in `tensors` of each shard's first tensor. The first shard is left out.
  std::vector<size_t> shard_starts;
  // The total size of the archive's files, against which `Limits::max_expansion` is measured. 0 if there are none.
  uint64_t stored_size = 0;
  // The quantization parameters of a checkpoint that belong to no single weight, such as the scales of the KV cache.
  // They are written only to an output in which the weights stay quantized.
  std::vector<Tensor> companions;
  // The paths of files that the tensors are read from but that `files` omits, because they were not opened by path.
  std::vector<std::string> origins;
  // For a raster that marks invalid pixels with one colour, a mask that is 0 at the invalid pixels.
  std::optional<Tensor> mask;
  // Opens data that the file stores besides its tensors, such as a raster's overviews. It may be null.
  std::function<std::vector<Tensor>()> other_parts;
  // Whether all skipped entries are strings, objects or records, which nobody expects `load` to return.
  bool skips_no_tensors = false;
  // The stored bytes of skipped entries, as u8 tensors of the same names, where the format can give them.
  std::vector<Tensor> skipped_bytes;
};

const ArchiveDetails& details_of(const Archive& archive);
// Returns the details for editing. Copies of the archive that shared them are not affected.
ArchiveDetails& edit_details(Archive& archive);
// Calls the archive's `other_parts`, if it is set, and returns those tensors. Throws FormatError if one is damaged.
TensorList open_other_parts(const Archive& archive);

}  // namespace ferry
