#include "base/text.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/fail.h"

namespace ferry {

// UTF-8 is decoded here because libc's decoders depend on the locale, and fmt's is private. This must be fast, since it
// runs for every character of a tokenizer's vocabulary.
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

bool is_utf8(std::string_view text) {
  while (!text.empty()) {
    const CodePoint next = first_code_point(text);
    if (!next.valid) return false;
    text.remove_prefix(next.length);
  }
  return true;
}

std::string text_file_as_utf8(std::string bytes) {
  if (bytes.starts_with("\xFE\xFF") || bytes.starts_with("\xFF\xFE")) return to_utf8(std::move(bytes), "UTF-16");
  if (bytes.starts_with("\xEF\xBB\xBF")) bytes.erase(0, 3);
  return bytes;
}

std::string_view first_code_points(std::string_view text, size_t count) {
  size_t end = 0;
  for (; count > 0 && end < text.size(); --count) end += first_code_point(text.substr(end)).length;
  return text.substr(0, end);
}

std::string escape_unprintable(std::string_view text, std::string (*escape)(CodePoint)) {
  std::string out;
  for (size_t at = 0; at < text.size();) {
    const CodePoint next = first_code_point(text.substr(at));
    const auto within = [&](char32_t first, char32_t last) { return next.value >= first && next.value <= last; };
    const bool is_control = within(0, 0x1F) || within(0x7F, 0x9F) || within(0x2028, 0x2029);
    const bool is_bidi =
        next.value == 0x61C || within(0x200E, 0x200F) || within(0x202A, 0x202E) || within(0x2066, 0x2069);
    at += next.length;
    if (next.valid && !is_control && !is_bidi) continue;
    out.append(text.substr(0, at - next.length)).append(escape(next));
    text.remove_prefix(std::exchange(at, 0));
  }
  return out.append(text);
}

std::string printable(std::string_view text) {
  return escape_unprintable(text, [](CodePoint c) -> std::string {
    if (c.value == '\n' || c.value == '\t') return c.value == '\n' ? "\\n" : "\\t";
    return c.length == 1 ? fmt::format("\\x{:02x}", uint32_t{c.value}) : fmt::format("\\u{:04x}", uint32_t{c.value});
  });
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

  // Works in integers, so that "4.1GB" is exact: the number is its digits without the point, over a power of ten.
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

std::optional<double> parse_c_float(std::string_view text) {
  const size_t sign = text.starts_with('-') ? 1 : 0;
  if (lower_case(text.substr(sign, 2)) != "0x") return parse_number<double>(text);
  return parse_number<double>(std::string(text).erase(sign, 2), std::chars_format::hex);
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
