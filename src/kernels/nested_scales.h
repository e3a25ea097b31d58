// Implements bitsandbytes' double quantization, which stores each scale (absmax) of a 4-bit layer in one byte.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ferry {

inline constexpr size_t kNestedBlock = 256;

// Returns each code's value, ascending: bitsandbytes' create_dynamic_map, the dynamic type of Dettmers (2016).
const std::array<float, 256>& nested_values();

// Encodes finite values, and returns their largest magnitude, by which a decoder multiplies the codes' values.
float encode_nested_block(const float* values, size_t count, uint8_t* codes);

}  // namespace ferry
