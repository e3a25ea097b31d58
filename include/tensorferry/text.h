/// Text for people: names that are safe to print, and sizes.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace ferry {

/// Escapes control characters, marks that change the direction of text, and bytes that are not UTF-8.
std::string printable(std::string_view text);

/// Returns a text such as "512 B", "1.50 MB" or "13.5 GB".
std::string format_size(uint64_t bytes);

/// Reads "4096", "5GB" (10^9 bytes each) or "1.5 GiB" (2^30 each), in any case. Throws std::invalid_argument.
uint64_t parse_size(std::string_view text);

}  // namespace ferry
