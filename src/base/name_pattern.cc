#include "base/name_pattern.h"

#include <regex>

#include "base/fail.h"

namespace ferry {
namespace {

// std::regex recurses for each character of the pattern and of the name, so long ones would overflow the stack.
constexpr size_t kLongestPattern = 4096;
constexpr size_t kLongestName = 512;

}  // namespace

struct NamePattern::Compiled {
  std::regex regex;
};

NamePattern::NamePattern(std::string_view flag, const std::string& pattern, Case letters) : flag_(flag) {
  if (pattern.size() > kLongestPattern)
    fail<std::invalid_argument>("{} takes patterns of up to {} bytes; give several", flag, kLongestPattern);
  try {
    const auto syntax = letters == Case::kAny ? std::regex::ECMAScript | std::regex::icase : std::regex::ECMAScript;
    compiled_ = std::make_shared<const Compiled>(Compiled{std::regex(pattern, syntax)});
  } catch (const std::regex_error& error) {
    fail<std::invalid_argument>("{}: {} is not a regular expression: {}", flag, quote(pattern),
                                printable(error.what()));
  }
}

void NamePattern::check_length(const std::string& name) const {
  if (name.size() <= kLongestName) return;
  fail<UnsupportedError>("{} matches names of up to {} bytes, and {} is longer; shorten it with --rename", flag_,
                         kLongestName, quote(name));
}

bool NamePattern::is_in(const std::string& name) const {
  check_length(name);
  return std::regex_search(name, compiled_->regex);
}

// In std::regex's format strings, a group is $01, the whole match is $&, and a dollar sign is $$.
std::string NamePattern::format_of(std::string_view replacement) const {
  const auto has_digit_at = [&](size_t at) { return at < replacement.size() && is_digit(replacement[at]); };
  std::string format;
  while (!replacement.empty()) {
    const char first = replacement[0];
    const bool is_long = replacement.starts_with("\\g<") && has_digit_at(3) && replacement.substr(4).starts_with('>');
    if (is_long || ((first == '\\' || first == '$') && has_digit_at(1))) {
      const auto group = static_cast<unsigned>(replacement[is_long ? 3 : 1] - '0');
      if (group > compiled_->regex.mark_count())
        fail<std::invalid_argument>("{}: the pattern has no group {}", flag_, group);
      format += group == 0 ? "$&" : fmt::format("${:02}", group);
      replacement.remove_prefix(is_long ? 5 : 2);
    } else {
      format.append(first == '$' ? 2 : 1, first);
      replacement.remove_prefix(replacement.starts_with("\\\\") ? 2 : 1);
    }
  }
  return format;
}

std::string NamePattern::replace(const std::string& name, const std::string& format) const {
  check_length(name);
  return std::regex_replace(name, compiled_->regex, format);
}

}  // namespace ferry
