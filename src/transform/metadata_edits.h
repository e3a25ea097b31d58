// --metadata: the keys that the user sets.
#pragma once

#include <algorithm>
#include <span>

#include "tensorferry/convert.h"

namespace ferry {

// Throws std::invalid_argument if an edit's text is not a value of its type.
void apply_edits(Metadata& metadata, std::span<const MetadataEdit> edits);

inline bool is_edited(std::span<const MetadataEdit> edits, std::string_view key) {
  return std::ranges::count(edits, key, &MetadataEdit::key) != 0;
}

// Returns the string that the last edit of `key` sets it to, or an empty string if there is none.
std::string text_given_for(std::span<const MetadataEdit> edits, std::string_view key);

}  // namespace ferry
