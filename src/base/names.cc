#include "base/names.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "base/text.h"

namespace ferry {
namespace {

constexpr size_t kNone = std::string_view::npos;

char32_t take_code_point(std::string_view& text) {
  const CodePoint next = first_code_point(text);
  text.remove_prefix(next.length);
  return next.value;
}

// Consumes the first element of a glob (a character, `?` or a set, but not `*`), and returns whether it matches `c`.
bool take_element(std::string_view& pattern, char32_t c) {
  const bool negated = pattern.starts_with("[!") || pattern.starts_with("[^");
  const size_t first = negated ? 2 : 1;
  const size_t close = pattern[0] == '[' ? pattern.find(']', first + 1) : kNone;
  if (close == kNone) {
    const char32_t element = take_code_point(pattern);
    return element == '?' || element == c;
  }

  std::string_view set = pattern.substr(first, close - first);
  pattern.remove_prefix(close + 1);
  bool found = false;
  while (!set.empty()) {
    const char32_t low = take_code_point(set);
    char32_t high = low;
    if (set.size() > 1 && set[0] == '-') {
      set.remove_prefix(1);
      high = take_code_point(set);
    }
    found = found || (c >= low && c <= high);
  }
  return found != negated;
}

// Consumes a run of digits, and returns it without leading zeros.
std::string_view take_number(std::string_view& text) {
  std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  digits.remove_prefix(std::min(digits.find_first_not_of('0'), digits.size()));
  return digits;
}

}  // namespace

bool glob_matches(std::string_view pattern, std::string_view name) {
  // Most names fail at once on the plain text that ends the pattern, which the loop below would reach last.
  for (size_t back = 1; back <= pattern.size(); ++back) {
    const char wanted = pattern[pattern.size() - back];
    if (wanted == '*' || wanted == '?' || wanted == ']') break;
    if (back > name.size() || name[name.size() - back] != wanted) return false;
  }
  // On a mismatch, the latest `*` takes one more character and matching resumes. Earlier stars never need to change.
  bool starred = false;
  std::string_view pattern_after_star;
  std::string_view name_after_star;
  while (!name.empty()) {
    if (pattern.starts_with('*')) {
      pattern.remove_prefix(1);
      starred = true;
      pattern_after_star = pattern;
      name_after_star = name;
    } else if (pattern.empty() || !take_element(pattern, take_code_point(name))) {
      if (!starred) return false;
      take_code_point(name_after_star);
      pattern = pattern_after_star;
      name = name_after_star;
    }
  }
  return pattern.find_first_not_of('*') == kNone;
}

bool natural_less(std::string_view a, std::string_view b) {
  std::string_view rest_a = a;
  std::string_view rest_b = b;
  while (!rest_a.empty() && !rest_b.empty()) {
    if (is_digit(rest_a[0]) && is_digit(rest_b[0])) {
      const std::string_view number_a = take_number(rest_a);
      const std::string_view number_b = take_number(rest_b);
      if (number_a.size() != number_b.size()) return number_a.size() < number_b.size();
      if (number_a != number_b) return number_a < number_b;
    } else if (rest_a[0] != rest_b[0]) {
      return rest_a < rest_b;
    } else {
      rest_a.remove_prefix(1);
      rest_b.remove_prefix(1);
    }
  }
  return rest_a.size() == rest_b.size() ? a < b : rest_a.empty();
}

std::pair<std::string_view, std::optional<uint32_t>> split_layer(std::string_view name) {
  const size_t suffix = name.rfind('_');
  if (suffix == std::string_view::npos) return {name, std::nullopt};
  const std::optional<uint32_t> layer = parse_number<uint32_t>(name.substr(suffix + 1));
  return {layer ? name.substr(0, suffix) : name, layer};
}

void NearestName::consider(std::string_view name) {
  constexpr size_t kMostSteps = 20'000'000;
  steps_ += (name.size() + 1) * (wanted_.size() + 1);
  if (steps_ > kMostSteps) return;

  // Computes the Levenshtein distance, keeping one row of its table at a time.
  std::vector<size_t> row(name.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char c : wanted_) {
    size_t diagonal = row[0]++;
    for (size_t i = 0; i < name.size(); ++i) {
      diagonal = std::exchange(row[i + 1], std::min({row[i] + 1, row[i + 1] + 1, diagonal + (name[i] == c ? 0 : 1)}));
    }
  }
  // A name that lacks or adds a prefix, such as "model.", is the commonest mistake.
  const bool prefixed = name.ends_with('.' + std::string(wanted_)) || wanted_.ends_with('.' + std::string(name));
  if (const size_t distance = prefixed ? 0 : row.back(); distance < distance_) {
    distance_ = distance;
    nearest_ = name;
  }
}

std::string NearestName::hint() const { return distance_ == kNone ? "" : "; the nearest is " + quote(nearest_); }

std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string out;
  for (size_t at = text.find(from); at != kNone; at = text.find(from)) {
    out.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return out.append(text);
}

}  // namespace ferry
