// The layout of the JSON that the commands print: one line for each member of the root and each item of its lists, so
// that grep finds a whole tensor. No library lays JSON out like that.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "base/json.h"
#include "tensorferry/archive.h"

namespace ferry {

// Writes a list or an object that is a member of the root, with one item on each line. `brackets` is "[]" or "{}".
template <class List, class Describe>
std::string json_lines(const List& list, std::string_view brackets, Describe describe_item) {
  std::string out(1, brackets[0]);
  for (const auto& item : list) (out += out.size() == 1 ? "\n    " : ",\n    ") += describe_item(item);
  return out + (out.size() == 1 ? "" : "\n  ") + brackets[1];
}

// Writes the root object. The values must be JSON already.
inline std::string json_root(std::initializer_list<std::pair<std::string_view, std::string>> members) {
  std::string out;
  for (const auto& [key, value] : members)
    ((out += fmt::format("{}\n  \"{}\": ", out.empty() ? '{' : ',', key)) += value);
  return out + "\n}\n";
}

// NaN and the infinities become strings, since JSON has no such numbers.
inline std::string json_number(double number) { return Value(number).to_json(); }

inline std::string json_string_or_null(std::string_view text) { return text.empty() ? "null" : json_string(text); }

inline std::string json_skipped(const std::vector<Skipped>& skipped) {
  return json_lines(skipped, "[]", [](const Skipped& item) {
    return fmt::format(R"({{"name": {}, "reason": {}}})", json_string(item.name), json_string(item.reason));
  });
}

}  // namespace ferry
