// Rewrites the metadata in a safetensors header, and leaves the tensors' entries and their order as they are.
#pragma once

#include "io/replace_head.h"
#include "plan/options.h"

namespace ferry::safetensors {

// Returns the header that has the keys `after`, for a file that `open` accepts and that has the keys `before`. Spaces
// pad the header, as the format allows, so that the data moves by whole disk blocks.
NewHead edited_header(const Source& source, const Metadata& before, const Metadata& after, const StageOptions& options);

}  // namespace ferry::safetensors
