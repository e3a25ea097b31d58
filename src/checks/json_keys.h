// Reads a JSON file as a flat list of keys, so that `diff` can compare it as it does metadata.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tensorferry/io.h"
#include "tensorferry/metadata.h"

namespace ferry {

// One side of a Diff::MetadataEntry.
struct KeyedValue {
  std::string key;
  std::string type;
  std::optional<Value> value = {};
  uint64_t digest = 0;  // If `value` is only the size of an object or an array, a hash of the contents.
};

// Returns the file's scalars and lists of scalars, under keys such as `rope_scaling.factor` or `added_tokens[2].id`.
// Neither the order of an object's members nor the spelling of a number affects the values. An object or an array of
// over 1,000 items, such as a vocabulary, is one key. Returns nothing for a file that is not JSON, or is too large.
std::optional<std::vector<KeyedValue>> read_json_keys(const Source& file);

}  // namespace ferry
