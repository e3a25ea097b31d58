// What the calls that fill memory share. It is defined in load.cc.
#pragma once

#include "plan/layout.h"
#include "tensorferry/load.h"

namespace ferry {

// An array for each. One of blocks is u8, and its last axis is the bytes of a row.
std::vector<Array> read_all(std::vector<OutputTensor> tensors, const ReadOptions& options);

}  // namespace ferry
