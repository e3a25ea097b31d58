// Rewrites the keys in a GGUF's header, and leaves the rest of the header as it is.
#pragma once

#include "io/replace_head.h"
#include "tensorferry/metadata.h"
#include "tensorferry/open.h"

namespace ferry::gguf {

// The key of spaces with which `edited_header` pads a header.
inline constexpr std::string_view kPaddingKey = "general.tensorferry.padding";

// Where the parts of a file's header lie.
struct HeaderMap {
  bool big_endian;
  std::vector<uint64_t> key_starts;  // Has one more item than there are keys, which is the start of the tensor table.
  uint64_t end;                      // Before any padding.
};

// The source must be a GGUF that `open` accepts. This function is defined in read.cc.
HeaderMap map_header(const Source& source, const Limits& limits);

// Appends a key and its value. This function is defined in values.cc.
void write_entry(std::string& out, const std::string& key, const Value& value, bool big_endian);

// Returns the header that has the keys `after`, for a file that has the keys `before`. If `pads` is set, adds
// kPaddingKey to `after` where that lets the tensors move by whole disk blocks. Throws UnsupportedError for a change
// that would need the tensors laid out anew.
NewHead edited_header(const Source& source, const Metadata& before, Metadata& after, bool pads, const Limits& limits);

}  // namespace ferry::gguf
