#include "report/table.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace ferry {

Table::Table(std::string_view alignments, std::vector<std::string> header)
    : alignments_(alignments), has_header_(!header.empty()), widths_(alignments.size()) {
  if (has_header_) add(std::move(header));
}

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

std::string Table::section(std::string_view title) const {
  return empty() ? "" : fmt::format("\n{}\n{}", title, text());
}

std::string Table::html() const {
  constexpr size_t kMostRows = 500;
  const size_t shown = std::min(rows_.size(), kMostRows + (has_header_ ? 1 : 0));
  std::string out = "<table>\n";
  for (size_t row = 0; row < shown; ++row) {
    out += "<tr>";
    for (size_t i = 0; i < rows_[row].size(); ++i) {
      out += fmt::format("<{0} style=\"text-align: {1}\">{2}</{0}>", row == 0 && has_header_ ? "th" : "td",
                         alignments_[i] == 'r' ? "right" : "left", escape_html(rows_[row][i]));
    }
    out += "</tr>\n";
  }
  out += "</table>\n";
  return shown == rows_.size() ? out : out + fmt::format("<p>and {} more</p>\n", with_commas(rows_.size() - shown));
}

std::string escape_html(std::string_view text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&quot;", "&#39;"};
  std::string out;
  for (const char& c : text) {
    const size_t special = kSpecial.find(c);
    out += special == std::string_view::npos ? std::string_view(&c, 1) : kEntities[special];
  }
  return out;
}

}  // namespace ferry
