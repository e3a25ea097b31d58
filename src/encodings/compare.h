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
// `scale` is that of the converted tensor.
Deviation compare(Encoding from, const std::byte* originals, uint64_t count, Encoding to, const std::byte* converted,
                  float scale);

// The largest magnitude, as an f32. It is not finite if a value is not.
float peak_of(Encoding encoding, const std::byte* in, uint64_t count);

// True too for an encoding that cannot be decoded to f32.
bool all_finite(Encoding encoding, const std::byte* in, uint64_t count);

}  // namespace ferry
