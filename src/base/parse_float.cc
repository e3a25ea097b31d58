#include <charconv>
#include <cmath>
#include <limits>

#include "base/text.h"
#ifndef __cpp_lib_to_chars
#include "base/posix/strtod.h"
#endif

namespace ferry {

template <class T>
std::optional<T> parse_float(std::string_view text, std::chars_format format) {
#ifdef __cpp_lib_to_chars
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, format);
  if (error != std::errc() || end != text.data() + text.size()) return std::nullopt;
  // Some versions of libstdc++ give a NaN a payload.
  return std::isnan(value) ? std::copysign(std::numeric_limits<T>::quiet_NaN(), text[0] == '-' ? T{-1} : T{1}) : value;
#else
  return parse_with_strtod<T>(text, format);
#endif
}

template std::optional<float> parse_float(std::string_view, std::chars_format);
template std::optional<double> parse_float(std::string_view, std::chars_format);

}  // namespace ferry
