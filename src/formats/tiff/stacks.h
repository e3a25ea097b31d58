// Recognizes stacks that have one directory for all their frames. ImageJ writes stacks of over 4 GB that way, tifffile
// does with `truncate=True`, and MetaMorph (STK) always does. The frames follow each other, uncompressed, with no gaps.
#pragma once

#include <string_view>

#include "formats/tiff/chain.h"
#include "formats/tiff/storage.h"

namespace ferry::tiff {

struct Stack {
  uint64_t frames = 1;
  uint64_t frame_bytes = 0;
};

// Returns the frames of a page's directory. An ordinary directory has one frame, and `frame_bytes` of 0.
Stack stack_of(Chain& chain, size_t page);

// Whether an ImageDescription tells programs how the file's pages and samples form an array.
bool describes_layout(std::string_view description);

}  // namespace ferry::tiff
