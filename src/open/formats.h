// The list of formats.
#pragma once

#include "plan/format.h"

namespace ferry {

// In the order in which they are tried.
std::span<const Format* const> all_formats();

// Tells the format from the first bytes. If it is none of ours, throws an error that says what the source is instead.
const Format& detect_format(const Source& source);
const Format& detect_format(const Source& source, std::span<const Format* const> candidates);

// The format that `to` names, or else that the path ends in; safetensors for a folder. Throws std::invalid_argument.
const Format& output_format(std::string_view to, std::string_view path);

}  // namespace ferry
