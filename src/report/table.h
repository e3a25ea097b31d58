#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ferry {

// Aligns cells of printable text in columns.
class Table {
 public:
  // `alignments` has a letter for each column: 'l' or 'r'.
  explicit Table(std::string_view alignments, std::vector<std::string> header = {});

  void add(std::vector<std::string> cells);
  // Whether the table has no rows besides its header.
  bool empty() const { return rows_.size() == (has_header_ ? 1 : 0); }

  // Returns the rows, each indented.
  std::string text() const;
  // Returns a blank line, the title and the rows. Returns an empty string for an empty table.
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
