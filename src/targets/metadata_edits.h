#pragma once

#include "tensorferry/convert.h"

namespace ferry {

// Throws std::invalid_argument for a text that is no value of its type.
void apply_edits(Metadata& metadata, const std::vector<MetadataEdit>& edits);

// Gives the edits of a GGUF's keys the types that llama.cpp reads, unless they name a type. `metadata` has the keys
// before the edits; one of those keeps its type. Throws std::invalid_argument for a value that does not fit.
void give_gguf_types(const Metadata& metadata, std::vector<MetadataEdit>& edits);

}  // namespace ferry
