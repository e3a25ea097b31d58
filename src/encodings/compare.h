// What a conversion did to the values.
#pragma once

#include "encodings/spec.h"

namespace ferry {

struct Deviation {
  double squared_errors = 0;
  double squared_values = 0;  // Of the originals.
  double largest_error = 0;

  void operator+=(const Deviation& other);
};

// Of `count` values, which fill whole blocks of both encodings. An original that is not finite is passed over.
Deviation compare(Encoding from, const std::byte* originals, uint64_t count, Encoding to, const std::byte* converted);

// True too for an encoding that cannot be decoded to f32.
bool all_finite(Encoding encoding, const std::byte* in, uint64_t count);

}  // namespace ferry
