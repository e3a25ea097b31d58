// Stands in for std::from_chars on floats, which Apple's C++ library has only from macOS 26.
#pragma once

#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <new>
#include <optional>
#include <string>
#include <string_view>
#if __has_include(<xlocale.h>)
#include <xlocale.h>
#endif

#include "base/text.h"

namespace ferry {

// Does what `parse_float` does, for the formats `general` and `hex`.
template <class T>
std::optional<T> parse_with_strtod(std::string_view text, std::chars_format format) {
  static const locale_t c_locale = ::newlocale(LC_ALL_MASK, "C", nullptr);
  if (c_locale == nullptr) throw std::bad_alloc();
  const size_t sign = text.starts_with('-') ? 1 : 0;
  const std::string start = lower_case(text.substr(sign, 3));
  // strtod also takes leading spaces and a plus sign, and it tells a hexadecimal number by its prefix.
  if (start.find_first_of("0123456789.abcdefin") != 0 || start.starts_with("0x")) return std::nullopt;
  std::string whole(text);
  if (format == std::chars_format::hex && start != "inf" && start != "nan") whole.insert(sign, "0x");

  char* end = nullptr;
  errno = 0;
  T value{};
  if constexpr (std::is_same_v<T, float>) {
    value = ::strtof_l(whole.c_str(), &end, c_locale);
  } else {
    value = ::strtod_l(whole.c_str(), &end, c_locale);
  }
  // A subnormal result sets ERANGE too.
  if (end != whole.data() + whole.size() || (errno == ERANGE && (value == 0 || std::isinf(value)))) return std::nullopt;
  return std::isnan(value) ? std::copysign(std::numeric_limits<T>::quiet_NaN(), sign == 0 ? T{1} : T{-1}) : value;
}

}  // namespace ferry
