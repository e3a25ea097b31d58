// Takes metadata values apart, and shortens them, for the text that the commands print.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/metadata.h"

namespace ferry {

// Returns the value as JSON, but of a long string or array only the start and the size.
std::string shortened(const Value& value);

// Returns nothing for a value that is not an array.
std::optional<size_t> item_count(const Value& value);
// `array` must be an array of more than `index` items.
Value item_at(const Value& array, size_t index);

// Each line keeps its line break, so the lines add up to the text.
std::vector<std::string_view> lines_of(std::string_view text);

}  // namespace ferry
