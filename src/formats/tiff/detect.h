// Tells a TIFF from other files, without reading it.
#pragma once

#include <string_view>

namespace ferry::tiff {

inline bool starts_tiff(std::string_view head) {
  using namespace std::string_view_literals;
  // A safetensors file starts with its header's length as a u64, whose low bytes can equal a TIFF signature. Four zero
  // bytes and the JSON's '{' then follow, where a TIFF would have the nonzero offset of its first directory.
  if (head.size() > 8 && head.substr(4, 5) == "\0\0\0\0{"sv) return false;
  return head.starts_with("II*\0"sv) || head.starts_with("II+\0"sv) || head.starts_with("MM\0*"sv) ||
         head.starts_with("MM\0+"sv);
}

}  // namespace ferry::tiff
