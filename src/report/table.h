#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ferry {

// Columns of printable text.
class Table {
 public:
  // `alignments` has a letter for each column: 'l' or 'r'.
  explicit Table(std::string_view alignments, std::vector<std::string> header = {});

  void add(std::vector<std::string> cells);
  // But for its header.
  bool empty() const { return rows_.size() == (has_header_ ? 1 : 0); }

  // Indented.
  std::string text() const;
  // The same after a blank line and a title. Nothing if it is empty.
  std::string section(std::string_view title) const;
  std::string html() const;

 private:
  std::string alignments_;
  bool has_header_;
  std::vector<size_t> widths_;
  std::vector<std::vector<std::string>> rows_;
};

std::string escape_html(std::string_view text);

}  // namespace ferry
