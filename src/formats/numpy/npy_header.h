// The header of an NPY array: a magic string, a version, a length, and a Python dict literal.
#pragma once

#include <optional>
#include <string>

#include "tensorferry/open.h"

namespace ferry::numpy {

inline constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  std::optional<Encoding> encoding;  // Empty if the array's type is not one that a tensor can have.
  std::string description;           // In that case, what the array holds, such as "strings".
  Shape shape;
  bool fortran_order = false;
  bool big_endian = false;
  bool untyped_bytes = false;  // Whether the type is "V1", for which `encoding` is u8.
  uint64_t data_offset = 0;
};

Header read_header(const Source& source, const Limits& limits, uint64_t start = 0);

bool holds(Encoding encoding);

// Returns exactly the header that numpy.save writes.
std::string write_header(Encoding encoding, const Shape& shape);

}  // namespace ferry::numpy
