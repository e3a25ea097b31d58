// Plain scalar versions of the block kernels, written from the layouts' byte offsets and sharing no code with them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace ferry::test {

// Element `index` of a block.
float scalar_decode(std::string_view encoding, const uint8_t* block, int index);

// One block of finite values, into zeroed bytes.
void scalar_encode(std::string_view encoding, const float* values, uint8_t* block);

float scalar_half(uint32_t code);

}  // namespace ferry::test
