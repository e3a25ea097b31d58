// Splits and parses the small text formats that accompany a TIFF.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "tensorferry/raster.h"

namespace ferry::tiff {

inline constexpr std::string_view kWhitespace = " \t\r\n";

// Splits `text` at any of the `separators`, trims the fields, and drops the empty ones.
std::vector<std::string_view> fields_of(std::string_view text, std::string_view separators);

// Parse the first word of `text` as a number, as in "+1234.5 pixels".
std::optional<Number> leading_number(std::string_view text);
std::optional<double> leading_real(std::string_view text);

// Returns the leading number of each field, or nothing if any field lacks a finite number.
std::vector<double> reals_of(std::string_view text, std::string_view separators);

}  // namespace ferry::tiff
