// The table of contents, a blob that lists each tensor's name, type, shape and scale.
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
  bool scale_was_chosen = false;  // Whether the writer chose the scale, and divided the values by it.
};

std::vector<TocEntry> read_toc(const OpenContext& context, std::string_view bytes);
// Each entry's type must be one of `types()`.
std::string toc_bytes(std::span<const TocEntry> entries);

// Returns a tensor's entry, with its shape folded to two dimensions. Throws UnsupportedError if SBS cannot hold the
// tensor, or if its name has more than `longest_name` bytes.
TocEntry entry_for(const Tensor& tensor, Encoding encoding, size_t longest_name, bool cols_take_extra_dims = false);

}  // namespace ferry::sbs
