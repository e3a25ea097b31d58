// The table of contents.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "formats/sbs/sbs.h"

namespace ferry::sbs {

struct TocEntry {
  std::string name;
  Type type = Type::kUnknown;
  uint64_t rows = 0;
  uint64_t columns = 0;
  float scale = 1;
  bool scale_was_chosen = false;  // By the writer, which divided the values by it.
};

std::vector<TocEntry> read_toc(const OpenContext& context, std::string_view bytes);
// Every type is one of `types()`.
std::string toc_bytes(std::span<const TocEntry> entries);

// The entry of a tensor, whose shape is folded to two dimensions. Throws UnsupportedError if SBS cannot hold it under a
// name of at most `longest_name` bytes.
TocEntry entry_for(const Tensor& tensor, Encoding encoding, size_t longest_name, bool cols_take_extra_dims = false);

}  // namespace ferry::sbs
