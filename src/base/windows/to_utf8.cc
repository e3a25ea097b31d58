// Windows has no iconv. These are the encodings that the library reads: CP437, UTF-16 with a mark, and UTF-32.
#include "base/text.h"
#include "base/windows/win32.h"

namespace ferry {
namespace {

// Takes one unit of `size` bytes from the front of `bytes`. Returns a number that is no character if they are too few.
char32_t take_unit(std::string_view& bytes, size_t size, bool is_big_endian) {
  if (bytes.size() < size) return UINT32_MAX;
  char32_t unit = 0;
  for (size_t i = 0; i < size; ++i) unit = unit << 8 | static_cast<uint8_t>(bytes[is_big_endian ? i : size - 1 - i]);
  bytes.remove_prefix(size);
  return unit;
}

// Takes one character of UTF-16 or UTF-32, and returns it as UTF-16. Returns "" if it is not valid.
std::wstring take_character(std::string_view& bytes, size_t unit_size, bool is_big_endian) {
  const auto pair = [](char32_t high, char32_t low) {
    return std::wstring{static_cast<wchar_t>(high), static_cast<wchar_t>(low)};
  };
  const char32_t first = take_unit(bytes, unit_size, is_big_endian);
  if (unit_size == 2 && IS_HIGH_SURROGATE(first)) {
    const char32_t second = take_unit(bytes, unit_size, is_big_endian);
    return IS_LOW_SURROGATE(second) ? pair(first, second) : L"";
  }
  if (first > 0x10FFFF || IS_HIGH_SURROGATE(first) || IS_LOW_SURROGATE(first)) return {};
  if (first < 0x10000) return {static_cast<wchar_t>(first)};
  return pair(HIGH_SURROGATE_START + ((first - 0x10000) >> 10), LOW_SURROGATE_START + (first & 0x3FF));
}

}  // namespace

std::string to_utf8(std::string bytes, const char* encoding) {
  const std::string_view name = encoding;
  if (name == "CP437") {
    std::wstring wide(bytes.size(), L'\0');
    const int size = static_cast<int>(bytes.size());
    ::MultiByteToWideChar(437, 0, bytes.data(), size, wide.data(), size);
    return win32::from_wide(wide);
  }
  const bool is_utf16 = name == "UTF-16";
  if (!is_utf16 && name != "UTF-32LE" && name != "UTF-32BE")
    fail_system(make_error_code(std::errc::invalid_argument), "decode", name);
  std::string_view rest = bytes;
  const bool is_big_endian = is_utf16 ? rest.starts_with("\xFE\xFF") : name == "UTF-32BE";
  if (is_utf16 && (is_big_endian || rest.starts_with("\xFF\xFE"))) rest.remove_prefix(2);
  std::wstring wide;
  for (std::string_view next = rest;; rest = next) {
    const std::wstring character = take_character(next, is_utf16 ? 2 : 4, is_big_endian);
    if (character.empty()) return win32::from_wide(wide).append(rest);
    wide += character;
  }
}

}  // namespace ferry
