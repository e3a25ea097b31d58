#pragma once

#include "tensorferry/convert.h"

namespace ferry {

// Throws std::invalid_argument for a text that is no value of its type.
void apply_edits(Metadata& metadata, const std::vector<MetadataEdit>& edits);

}  // namespace ferry
