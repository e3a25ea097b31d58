// An SBS tensor may have one f32 scale that multiplies all its values. Older files keep all these scales in one list, a
// blob of its own. gemma.cpp ignores that list in a file that has a table of contents.
#pragma once

#include <span>

#include "base/fail.h"
#include "formats/sbs/toc.h"

namespace ferry::sbs {

// Returns the entries that the list of scales refers to, in the list's order: layer by layer, and within a layer in the
// order in which gemma.cpp visits the matrices.
std::vector<TocEntry*> scaled_entries(std::span<TocEntry> entries, const ModelConfig& config);

// Moves the list of scales into the entries of a table of contents. An entry keeps a scale that was passed to
// Writer::insert, since a script may pass the same scale to Writer::add_scales too. Returns false if the list has the
// wrong length, and then calls `inexact`, or only warns if no tensor takes a scale.
bool move_scales_into(std::span<TocEntry> entries, std::span<const float> scales, const ModelConfig& config,
                      const Leniency& leniency);

// Checks the scales for a file with no table of contents. Throws Error if the writer divided a tensor by a scale that
// the file cannot store, and calls `inexact` for any other lost scale.
void check_scales_without_table(std::vector<TocEntry> entries, std::span<const float> scales, const Leniency& leniency);

}  // namespace ferry::sbs
