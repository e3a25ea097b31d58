// The values of options. Each of these throws std::invalid_argument for a text that is not one.
#pragma once

#include <fmt/core.h>
#include <tensorferry/convert.h>
#include <tensorferry/text.h>

#include <charconv>
#include <stdexcept>

namespace ferry::cli {

template <class Number>
Number parse_whole(const std::string& text, Number least) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size() || value < least) {
    throw std::invalid_argument(
        fmt::format("\"{}\" is not a whole number{}", printable(text), least == 0 ? "" : " above 0"));
  }
  return value;
}

template <class Number>
Number parse_count(const std::string& text) {
  return parse_whole<Number>(text, 1);
}

inline uint32_t parse_index(const std::string& text) { return parse_whole<uint32_t>(text, 0); }
uint64_t parse_nonzero_size(const std::string& text);
double parse_tolerance(const std::string& text);
// "3,2,1"
std::vector<uint32_t> parse_bands(const std::string& text);

inline std::string as_is(const std::string& text) { return text; }
// For an option that the library would take for absent if it were empty, as it is when a shell variable is not set.
std::string not_empty(const std::string& text);

TensorType parse_tensor_type(const std::string& text);
Rename parse_rename(const std::string& text);
Rename parse_rename_regex(const std::string& text);
MetadataEdit parse_edit(const std::string& text);

}  // namespace ferry::cli
