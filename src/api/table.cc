#include "api/table.h"

#include <fmt/core.h>

#include <algorithm>

namespace ferry {

void Table::add(std::vector<std::string> cells) {
  constexpr size_t kWidestColumn = 100;  // One long cell must not pad every row.
  for (size_t i = 0; i < cells.size(); ++i) {
    const auto characters = std::ranges::count_if(cells[i], [](char c) { return (c & 0xC0) != 0x80; });
    widths_[i] = std::max(widths_[i], std::min(static_cast<size_t>(characters), kWidestColumn));
  }
  rows_.push_back(std::move(cells));
}

std::string Table::text() const {
  std::string out;
  for (const auto& row : rows_) {
    for (size_t i = 0; i < row.size(); ++i) {
      out += alignments_[i] == 'r' ? fmt::format("  {:>{}}", row[i], widths_[i])
                                   : fmt::format("  {:<{}}", row[i], widths_[i]);
    }
    out.erase(out.find_last_not_of(' ') + 1);
    out += '\n';
  }
  return out;
}

}  // namespace ferry
