// The sections in which `diff` and `verify` list what they found.
#pragma once

#include <fmt/core.h>

#include <functional>
#include <string>

#include "base/text.h"
#include "report/table.h"

namespace ferry {

// Returns a section for the items that are `wanted`, for each of which `add_rows(item, table)` is called. Without
// `all`, the section has only the first few items.
template <class List, class Wanted, class AddRows>
std::string findings(std::string_view title, Table table, const List& items, bool all, Wanted wanted,
                     AddRows add_rows) {
  constexpr uint64_t kMostShown = 20;
  uint64_t count = 0;
  for (const auto& item : items) {
    if (std::invoke(wanted, item) && (++count <= kMostShown || all)) add_rows(item, table);
  }
  std::string out = table.section(title);
  if (count > kMostShown && !all)
    out += fmt::format("  and {} more; --all lists them\n", with_commas(count - kMostShown));
  return out;
}

}  // namespace ferry
