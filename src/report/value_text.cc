#include "report/value_text.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/json.h"
#include "base/text.h"
#include "tensor/value.h"

namespace ferry {
namespace {

template <class T>
std::string shortened_json(const T& value) {
  constexpr size_t kMostCharacters = 60;
  constexpr size_t kMostItems = 6;
  if constexpr (std::is_same_v<T, std::string>) {
    const std::string_view shown = first_code_points(value, kMostCharacters);
    return shown.size() == value.size() ? json_string(value)
                                        : fmt::format("{}... ({})", json_string(shown), format_size(value.size()));
  } else if constexpr (kIsVector<T>) {
    std::string items;
    size_t shown = 0;
    for (; shown < std::min(value.size(), kMostItems) && items.size() < kMostCharacters; ++shown) {
      items += (shown == 0 ? "" : ", ") + shortened_json<typename T::value_type>(value[shown]);
    }
    return shown == value.size() ? '[' + items + ']'
                                 : fmt::format("[{}, ...] ({})", items, count_of(value.size(), "item"));
  } else if constexpr (std::is_same_v<T, Value>) {
    return shortened(value);
  } else {
    return Value(value).to_json();
  }
}

}  // namespace

std::string shortened(const Value& value) {
  return std::visit([](const auto& inner) { return shortened_json(inner); }, value.variant());
}

std::optional<size_t> item_count(const Value& value) {
  const auto count = []<class T>([[maybe_unused]] const T& items) -> std::optional<size_t> {
    if constexpr (kIsVector<T>) return items.size();
    return std::nullopt;
  };
  return std::visit(count, value.variant());
}

Value item_at(const Value& array, size_t index) {
  const auto item = [&]<class T>([[maybe_unused]] const T& items) -> Value {
    if constexpr (kIsVector<T>) return static_cast<typename T::value_type>(items[index]);
    return array;
  };
  return std::visit(item, array.variant());
}

std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

}  // namespace ferry
