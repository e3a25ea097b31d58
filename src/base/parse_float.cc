#include "base/text.h"

namespace ferry {

template <class T>
std::optional<T> parse_float(std::string_view text, std::chars_format format) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, format);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  return value;
}

template std::optional<float> parse_float(std::string_view, std::chars_format);
template std::optional<double> parse_float(std::string_view, std::chars_format);

}  // namespace ferry
