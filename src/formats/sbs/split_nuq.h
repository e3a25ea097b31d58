// NUQ stores each group of 256 values as a lookup table of 16 entries and a 4-bit index for each value. Until January
// 2025, gemma.cpp stored a NUQ tensor in a split layout: all of its tables first, then all of its indices. Today each
// table is followed by its own indices. A file does not say which layout it has, but the values in a table ascend, and
// sixteen bytes of indices almost never look as if they did.
#pragma once

#include <memory>
#include <optional>

#include "formats/sbs/directory.h"

namespace ferry::sbs {

// Whether the blob has the split layout. Returns nothing if it is too short or too uniform to tell.
std::optional<bool> is_split_nuq(const Source& file, const Blob& blob);

// Returns the bytes of a split blob in today's layout, or null if it has padding, which hides its number of values.
std::shared_ptr<const Source> interleaved_nuq(std::shared_ptr<const Source> file, const Blob& blob);

}  // namespace ferry::sbs
