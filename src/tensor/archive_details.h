// What `open` learns of an archive that only a conversion needs.
#pragma once

#include <optional>
#include <vector>

#include "tensorferry/archive.h"

namespace ferry {

struct ArchiveDetails {
  // For a set of shards, the index in `tensors` at which each but the first starts.
  std::vector<size_t> shard_starts;
  // The total size of its files or source, against which `Limits::max_expansion` is measured. 0 if it has none.
  uint64_t stored_size = 0;
  // In a quantized checkpoint, what is a part of no one weight, such as the scales of the KV cache. These are written
  // only where the weights keep their parts.
  std::vector<Tensor> companions;
  // Files that its tensors are read from, and that are not among its `files` because it was not opened by their paths.
  std::vector<std::string> origins;
  // For a raster that marks invalid pixels with one colour, a mask that is 0 at those.
  std::optional<Tensor> mask;
  // Opens what the file stores besides its tensors, such as a raster's overviews. It may be null.
  std::function<std::vector<Tensor>()> other_parts;
};

const ArchiveDetails& details_of(const Archive& archive);
// Copies of the archive keep theirs as they were.
ArchiveDetails& edit_details(Archive& archive);
// Empty if it has none. Throws FormatError if one is damaged.
TensorList open_other_parts(const Archive& archive);

}  // namespace ferry
