// From any encoding to any other.
#pragma once

#include <span>
#include <string_view>

#include "encodings/spec.h"

namespace ferry {

bool can_transcode(Encoding from, Encoding to);

// Converts `count` values, which fill whole blocks of both encodings. Both buffers are aligned as their scalars.
Outcome transcode(Encoding from, const std::byte* in, uint64_t count, Encoding to, std::byte* out);

// For an encoding with a `largest` value: the scale of a tensor whose largest magnitude is `peak`, as gemma.cpp has it.
// Small tensors are not scaled up.
float scale_for(float peak, Encoding to);

// Divides finite values by that scale, and encodes them.
Outcome encode_scaled(Encoding from, const std::byte* in, uint64_t count, float scale, Encoding to, std::byte* out);

// Throws an Error that names the tensor, unless `fault` is kNone.
void throw_if_fault(Fault fault, std::string_view tensor, Encoding to);

}  // namespace ferry
