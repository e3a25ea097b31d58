#pragma once

#include "tensorferry/io.h"

namespace ferry {

// Whether the source is a whole file or URL. Only those have a version: memory has none, and neither has a source that
// is assembled from other bytes.
inline bool is_whole_file(const Source& source) { return !source.version().empty(); }

}  // namespace ferry
