#include <cerrno>
#include <clocale>
#include <cmath>
#include <cstdlib>
#ifdef __APPLE__
#include <xlocale.h>
#endif

#include "base/text.h"

namespace ferry {

template <class T>
std::optional<T> parse_floating(std::string_view text, bool allow_hexadecimal) {
  static locale_t c_locale = ::newlocale(LC_ALL_MASK, "C", nullptr);
  const bool hexadecimal = text.find_first_of("xX") != std::string_view::npos;
  if (text.empty() || text[0] <= ' ' || text[0] == '+' || (hexadecimal && !allow_hexadecimal)) return std::nullopt;
  const std::string terminated(text);
  char* end = nullptr;
  errno = 0;
  T value = 0;
  if constexpr (std::is_same_v<T, float>) {
    value = ::strtof_l(terminated.c_str(), &end, c_locale);
  } else {
    value = ::strtod_l(terminated.c_str(), &end, c_locale);
  }
  const bool lost = errno == ERANGE && (value == 0 || std::isinf(value));
  return lost || end != terminated.c_str() + terminated.size() ? std::nullopt : std::optional(value);
}

template std::optional<float> parse_floating(std::string_view, bool);
template std::optional<double> parse_floating(std::string_view, bool);

}  // namespace ferry
