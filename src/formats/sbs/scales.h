// The list of scales that files had before the table of contents. gemma.cpp ignores it once there is a table.
#pragma once

#include <span>

#include "base/fail.h"
#include "formats/sbs/toc.h"

namespace ferry::sbs {

// The entries to which the list belongs, in its order: layer by layer, and within a layer as gemma.cpp visits its
// matrices. A config may name which kinds have a scale.
std::vector<TocEntry*> scaled_entries(std::span<TocEntry> entries, const ModelConfig& config);

// For a file with a table. An entry keeps a scale that the caller gave it, since a script may give the same one twice.
// Returns false if the list is not one for these tensors, which is inexact if any of them takes a scale.
bool move_scales_into(std::span<TocEntry> entries, std::span<const float> scales, const ModelConfig& config,
                      const Leniency& leniency);

// For a file with none. Throws Error if a tensor was divided by a scale that would be lost, and
// calls `inexact` for other losses.
void check_scales_without_table(std::vector<TocEntry> entries, std::span<const float> scales, const Leniency& leniency);

}  // namespace ferry::sbs
