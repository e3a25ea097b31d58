// Text from files: its encoding, and how it is shown.
#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/text.h"

namespace ferry {

inline constexpr char32_t kReplacementCharacter = 0xFFFD;

struct CodePoint {
  char32_t value;
  size_t length;  // In bytes.
  bool valid;     // If not, `value` is the first byte and `length` is 1.
};

// `text` must not be empty.
CodePoint first_code_point(std::string_view text);
void append_utf8(std::string& out, char32_t code_point);
bool is_utf8(std::string_view text);

// The contents of a text file as UTF-8 with no byte-order mark. Windows tools also save UTF-16, with a mark.
std::string text_file_as_utf8(std::string bytes);

// Whether a terminal would act on it, or reorder the text around it, instead of showing it.
bool is_control(char32_t code_point);

// The first `count` code points.
std::string_view first_code_points(std::string_view text, size_t count);

// Printable, in double quotes, and shortened if it is very long: for a name in a message.
std::string quote(std::string_view text);

// `"a", "b", "c" and 4 more`
std::string quote_some(const std::vector<std::string>& names);

// "[2, 3]"
std::string format_shape(const std::vector<uint64_t>& shape);

// "1,234,567"
std::string with_commas(uint64_t number);

// "1 tensor", "2 tensors"
std::string count_of(uint64_t count, std::string_view noun);

// "999", "1.00 k", "13.5 M": three figures, then the unit for that power of 1,000, if it has one.
std::string format_scaled(uint64_t number, const std::vector<std::string_view>& units);

std::string lower_case(std::string_view text);
std::string_view trimmed(std::string_view text);
constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }

// As std::from_chars, which Apple's systems before version 26 lack for floats. `T` is float or double. Hexadecimal has
// its 0x.
template <class T>
std::optional<T> parse_floating(std::string_view text, bool allow_hexadecimal = false);

// Empty unless all of `text` is a number that T can hold.
template <class T>
std::optional<T> parse_number(std::string_view text) {
  if constexpr (std::is_floating_point_v<T>) {
    return parse_floating<T>(text);
  } else {
    T value{};
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
    return value;
  }
}

}  // namespace ferry
