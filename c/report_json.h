// A conversion's report, as JSON.
#pragma once

#include <tensorferry/convert.h>

namespace ferry::c {

inline std::string json_text(std::string_view text) { return Value(std::string(text)).to_json(); }
inline std::string json_text_or_null(std::string_view text) { return text.empty() ? "null" : json_text(text); }

template <class List, class ToJson>
std::string json_array(const List& list, const ToJson& to_json) {
  std::string items;
  for (const auto& item : list) (items += items.empty() ? "" : ", ") += to_json(item);
  return "[" + items + "]";
}

std::string report_json(const Report& report);

}  // namespace ferry::c
