// Compares what two archives hold besides their tensors: their metadata, and the other files of two folders.
#pragma once

#include "checks/pairing.h"
#include "transform/filter.h"

namespace ferry {

// Fills in `result.metadata` and `result.metadata_skipped`. `names` picks keys and files as it does tensors.
void compare_metadata(const Archive& a, const Archive& b, const Pairing& pairing, NameFilter& names, Diff& result);

}  // namespace ferry
