#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace ferry {

// Indented columns of printable text.
class Table {
 public:
  // A letter for each column: 'l' or 'r'.
  explicit Table(std::string_view alignments) : alignments_(alignments), widths_(alignments.size()) {}

  void add(std::vector<std::string> cells);
  std::string text() const;

 private:
  std::string alignments_;
  std::vector<size_t> widths_;
  std::vector<std::vector<std::string>> rows_;
};

}  // namespace ferry
