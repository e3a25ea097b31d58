// Plain scalar versions of the block kernels, written from the layouts' byte offsets and sharing no code with them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "tensorferry/encoding.h"

namespace ferry::test {

// Returns element `index` of a block.
float scalar_decode(std::string_view encoding, const uint8_t* block, int index);

// Encodes one row of finite values. `importance` is empty, or as long as the row.
std::vector<uint8_t> scalar_encode(Encoding encoding, std::span<const float> row, std::span<const float> importance);

float scalar_half(uint32_t code);

}  // namespace ferry::test
