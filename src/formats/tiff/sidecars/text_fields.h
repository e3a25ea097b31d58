// Words and numbers in the small text formats around a TIFF.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tensorferry/raster.h"

namespace ferry::tiff {

inline constexpr std::string_view kWhitespace = " \t\r\n";

// The stretches of `text` between any of the `separators`, trimmed, and without the empty ones.
std::vector<std::string_view> fields_of(std::string_view text, std::string_view separators);

// The number that is the first word of `text`, as in "+1234.5 pixels".
std::optional<Number> leading_number(std::string_view text);
std::optional<double> leading_real(std::string_view text);

// The leading number of each field. Empty if one has none, or it is not finite.
std::vector<double> reals_of(std::string_view text, std::string_view separators);

}  // namespace ferry::tiff
