// The JSON that the commands print: a member of the root, or an item of its lists, on each line.
#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>

#include "base/json.h"
#include "tensorferry/archive.h"

namespace ferry {

// The items one to a line, between brackets, as the value of a member of the root.
template <class List, class Describe>
std::string json_lines(const List& list, std::string_view brackets, Describe describe_item) {
  std::string out(1, brackets[0]);
  for (const auto& item : list) (out += out.size() == 1 ? "\n    " : ",\n    ") += describe_item(item);
  return out + (out.size() == 1 ? "" : "\n  ") + brackets[1];
}

// The values are JSON already.
inline std::string json_root(std::initializer_list<std::pair<std::string_view, std::string>> members) {
  std::string out;
  for (const auto& [key, value] : members)
    ((out += fmt::format("{}\n  \"{}\": ", out.empty() ? '{' : ',', key)) += value);
  return out + "\n}\n";
}

// One that is not finite becomes a string.
inline std::string json_number(double number) { return Value(number).to_json(); }

inline std::string json_string_or_null(std::string_view text) { return text.empty() ? "null" : json_string(text); }

inline std::string json_skipped(const std::vector<Skipped>& skipped) {
  return json_lines(skipped, "[]", [](const Skipped& item) {
    return fmt::format(R"({{"name": {}, "reason": {}}})", json_string(item.name), json_string(item.reason));
  });
}

}  // namespace ferry
