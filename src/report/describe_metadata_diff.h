// Formats the metadata that `diff` found to differ, as text and as JSON.
#pragma once

#include <string>

#include "tensorferry/diff.h"

namespace ferry {

// Returns the sections for the keys that only one side has, and for those that changed. Without `all`, they have the
// first few keys, and the first few changes of each.
std::string describe_metadata_diff(const Diff& diff, bool all);

std::string json_metadata_entry(const Diff::MetadataEntry& entry);

}  // namespace ferry
