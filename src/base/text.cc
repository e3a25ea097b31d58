#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/bytes.h"
#include "base/fail.h"

namespace ferry {

CodePoint first_code_point(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  if (lead < 0x80) return {lead, 1, true};

  const CodePoint invalid{lead, 1, false};
  const size_t length = lead >= 0xF0 ? 4 : lead >= 0xE0 ? 3 : 2;
  if (lead < 0xC0 || lead > 0xF4 || text.size() < length) return invalid;
  char32_t value = lead & (0x7FU >> length);
  for (size_t i = 1; i < length; ++i) {
    const auto next = static_cast<uint8_t>(text[i]);
    if ((next & 0xC0) != 0x80) return invalid;
    value = value << 6 | (next & 0x3FU);
  }
  constexpr char32_t kSmallest[] = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = value >= 0xD800 && value <= 0xDFFF;
  if (value < kSmallest[length] || value > 0x10FFFF || surrogate) return invalid;
  return {value, length, true};
}

void append_utf8(std::string& out, char32_t code_point) {
  const int trailing = code_point < 0x80 ? 0 : code_point < 0x800 ? 1 : code_point < 0x10000 ? 2 : 3;
  constexpr char32_t kLead[] = {0x00, 0xC0, 0xE0, 0xF0};
  out += static_cast<char>(kLead[trailing] | code_point >> (6 * trailing));
  for (int i = trailing - 1; i >= 0; --i) out += static_cast<char>(0x80 | (code_point >> (6 * i) & 0x3F));
}

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const CodePoint next = first_code_point(text);
    if (!next.valid) return false;
    text.remove_prefix(next.length);
  }
  return true;
}

std::string text_file_as_utf8(std::string bytes) {
  if (bytes.starts_with("\xEF\xBB\xBF")) return bytes.substr(3);
  const bool big_endian = bytes.starts_with("\xFE\xFF");
  if (!big_endian && !bytes.starts_with("\xFF\xFE")) return bytes;

  const auto unit_at = [&](size_t at) -> char32_t {
    if (at + 2 > bytes.size()) return kReplacementCharacter;
    const auto unit = load<uint16_t>(&bytes[at]);
    return big_endian ? byte_swapped(unit) : unit;
  };
  std::string out;
  for (size_t at = 2; at < bytes.size(); at += 2) {
    char32_t code_point = unit_at(at);
    if ((code_point & 0xFC00) == 0xD800 && (unit_at(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10 | (unit_at(at) & 0x3FF));
    }
    append_utf8(out, code_point);
  }
  return out;
}

bool is_control(char32_t code_point) {
  const auto within = [&](char32_t first, char32_t last) { return code_point >= first && code_point <= last; };
  return code_point < 0x20 || within(0x7F, 0x9F) || code_point == 0x61C || within(0x200E, 0x200F) ||
         within(0x2028, 0x202E) || within(0x2066, 0x2069);
}

std::string_view first_code_points(std::string_view text, size_t count) {
  size_t end = 0;
  for (; count > 0 && end < text.size(); --count) end += first_code_point(text.substr(end)).length;
  return text.substr(0, end);
}

std::string printable(std::string_view text) {
  std::string out;
  while (!text.empty()) {
    const CodePoint next = first_code_point(text);
    const auto number = static_cast<uint32_t>(next.value);
    if (next.valid && !is_control(next.value)) {
      out += text.substr(0, next.length);
    } else if (next.value == '\n') {
      out += "\\n";
    } else if (next.value == '\t') {
      out += "\\t";
    } else {
      out += next.length == 1 ? fmt::format("\\x{:02x}", number) : fmt::format("\\u{:04x}", number);
    }
    text.remove_prefix(next.length);
  }
  return out;
}

std::string quote(std::string_view text) {
  const std::string_view shown = first_code_points(text, 200);
  return fmt::format("\"{}{}\"", printable(shown), shown.size() < text.size() ? "..." : "");
}

std::string quote_some(const std::vector<std::string>& names) {
  const size_t shown = names.size() <= 8 ? names.size() : 6;
  std::string out;
  for (size_t i = 0; i < shown; ++i) out += (i == 0 ? "" : ", ") + quote(names[i]);
  if (shown < names.size()) out += fmt::format(" and {} more", with_commas(names.size() - shown));
  return out;
}

std::string format_shape(const std::vector<uint64_t>& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::string with_commas(uint64_t number) {
  std::string digits = std::to_string(number);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

std::string count_of(uint64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", with_commas(count), noun, count == 1 ? "" : "s");
}

std::string format_scaled(uint64_t number, const std::vector<std::string_view>& units) {
  auto value = static_cast<double>(number);
  size_t unit = 0;
  for (; value >= 999.5 && unit + 1 < units.size(); ++unit) value /= 1000;
  const int decimals = unit == 0 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return fmt::format("{:.{}f}{}{}", value, decimals, units[unit].empty() ? "" : " ", units[unit]);
}

std::string format_size(uint64_t bytes) { return format_scaled(bytes, {"B", "kB", "MB", "GB", "TB", "PB", "EB"}); }

uint64_t parse_size(std::string_view text) {
  const std::string lower = lower_case(trimmed(text));
  const size_t number_end = std::min(lower.find_first_not_of("0123456789."), lower.size());
  std::string_view unit = trimmed(std::string_view(lower).substr(number_end));
  if (unit.ends_with('b')) unit.remove_suffix(1);

  uint64_t multiplier = 1;
  if (const size_t power = unit.empty() ? std::string_view::npos : std::string_view("kmgt").find(unit[0]);
      power != std::string_view::npos) {
    const bool binary = unit.substr(1) == "i";
    for (size_t i = 0; i <= power; ++i) multiplier *= binary ? 1024 : 1000;
    unit.remove_prefix(binary ? 2 : 1);
  }

  // In integers, so that "4.1GB" is exact: the digits without their point, over a power of ten.
  std::string digits = lower.substr(0, number_end);
  uint64_t divisor = 1;
  if (const size_t point = digits.find('.'); point != std::string::npos) {
    digits.erase(point, 1);
    for (size_t i = point; i < digits.size(); ++i) divisor = saturating_mul(divisor, 10);
  }
  const uint64_t scaled = saturating_mul(parse_number<uint64_t>(digits).value_or(kSaturated), multiplier);
  if (!unit.empty() || scaled == kSaturated) {
    fail<std::invalid_argument>("{} is not a size; write it like 4096, 500MB or 2GiB", quote(text));
  }
  return scaled / divisor;
}

std::string lower_case(std::string_view text) {
  std::string out(text);
  for (char& c : out) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return out;
}

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t first = text.find_first_not_of(kSpace);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(kSpace) + 1 - first);
}

}  // namespace ferry
