// Stacks that have one directory for all of their frames. ImageJ writes every stack of over 4 GB so, tifffile does with
// `truncate=True`, and MetaMorph's STK always does. The frames follow the first, uncompressed, with no gaps.
#pragma once

#include <string_view>

#include "formats/tiff/chain.h"
#include "formats/tiff/storage.h"

namespace ferry::tiff {

struct Stack {
  uint64_t frames = 1;
  uint64_t frame_bytes = 0;
};

// One frame, unless the directory of that page of the chain is that of such a stack.
Stack stack_of(Chain& chain, size_t page);

// Whether an ImageDescription tells programs how the file's pages and samples form an array.
bool describes_layout(std::string_view description);

}  // namespace ferry::tiff
