// Decoding text, parsing numbers, and formatting both for messages.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tensorferry/text.h"

namespace ferry {

struct CodePoint {
  char32_t value;
  size_t length;  // In bytes.
  bool valid;     // For a byte that is not UTF-8, this is false, `value` is the byte and `length` is 1.
};

// Decodes the start of `text` as UTF-8. `text` must not be empty.
CodePoint first_code_point(std::string_view text);
bool is_utf8(std::string_view text);

// Converts text to UTF-8. From the first byte that is not valid in `encoding`, the rest is returned unchanged.
std::string to_utf8(std::string bytes, const char* encoding);
// Returns a text file's contents as UTF-8 with no byte-order mark. A file with UTF-16's mark is converted.
std::string text_file_as_utf8(std::string bytes);

// Calls `escape` to replace each control character, each mark of text direction and each byte that is not UTF-8.
std::string escape_unprintable(std::string_view text, std::string (*escape)(CodePoint));

// Returns the prefix of `text` that holds its first `count` code points.
std::string_view first_code_points(std::string_view text, size_t count);

// Formats a name for a message: printable, in double quotes, and shortened if it is very long.
std::string quote(std::string_view text);

// Formats a list like `"a", "b", "c" and 4 more`.
std::string quote_some(const std::vector<std::string>& names);

// Formats a shape like "[2, 3]".
std::string format_shape(const std::vector<uint64_t>& shape);

// Formats a number like "1,234,567".
std::string with_commas(uint64_t number);

// Formats a count like "1 tensor" or "2 tensors".
std::string count_of(uint64_t count, std::string_view noun);

// Formats a number in three figures, like "999", "1.00 k" or "13.5 M". `units` has a suffix for each power of 1,000.
std::string format_scaled(uint64_t number, const std::vector<std::string_view>& units);

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

// Does what `parse_number` does for a float or a double.
template <class T>
std::optional<T> parse_float(std::string_view text, std::chars_format format = std::chars_format::general);

// Returns nullopt unless all of `text` is a number that T can hold. `format` is std::from_chars' base or chars_format.
template <class T, class... Format>
std::optional<T> parse_number(std::string_view text, Format... format) {
  if constexpr (std::is_floating_point_v<T>) {
    return parse_float<T>(text, format...);
  } else {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, format...);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
  }
}

// Parses a decimal number as parse_number does, or a hexadecimal one as C writes it: "-0x1.8p+1".
std::optional<double> parse_c_float(std::string_view text);

}  // namespace ferry
