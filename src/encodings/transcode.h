// Converts values from any encoding to any other.
#pragma once

#include <string_view>

#include "encodings/spec.h"

namespace ferry {

bool can_transcode(Encoding from, Encoding to);

// Converts `count` values, which must fill whole blocks of both encodings. A buffer of a plain dtype must be aligned
// for its scalar type.
Outcome transcode(Encoding from, const std::byte* in, uint64_t count, Encoding to, std::byte* out);

// Returns the scale by which gemma.cpp divides a tensor, whose largest magnitude is `peak`, to bring it within
// `to.spec().largest`. That limit must not be 0. The scale is 1 if the values already fit.
float scale_for(float peak, Encoding to);

// Divides finite values by a scale from `scale_for`, and encodes them.
Outcome encode_scaled(Encoding from, const std::byte* in, uint64_t count, float scale, Encoding to, std::byte* out);

// Throws an Error that names the tensor, unless `fault` is kNone.
void throw_if_fault(Fault fault, std::string_view tensor, Encoding to);

}  // namespace ferry
