// bitsandbytes' double quantization: a byte for each scale of a 4-bit layer.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

namespace ferry {

inline constexpr size_t kNestedBlock = 256;

// What each code stands for, in rising order: the dynamic type of Dettmers (2016).
const std::array<float, 256>& nested_values();

// Returns the largest magnitude, by which the codes' values are to be multiplied. The values are finite.
float encode_nested_block(const float* values, size_t count, uint8_t* codes);

}  // namespace ferry
