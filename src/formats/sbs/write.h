// What the plan of a conversion and the Writer share.
#pragma once

#include "formats/sbs/directory.h"
#include "formats/sbs/toc.h"

namespace ferry::sbs {

// Throws UnsupportedError unless gemma.cpp reads a file of so many tensors, beside the blobs of its own.
void check_tensor_count(size_t count);

// The config blob of the current layout, with the weight type and the count of layers that gemma.cpp checks. Warns of
// whatever gemma.cpp would still refuse.
std::string current_config_bytes(ModelConfig config, std::span<const TocEntry> entries,
                                 const WarningHandler& on_warning);

// All that follows `blobs` in a file of the current layout, from the end of the last: the table, and the directory.
std::string current_ending(std::vector<Blob> blobs, std::span<const TocEntry> entries);

}  // namespace ferry::sbs
