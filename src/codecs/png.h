#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ferry {

using Rgba = std::array<uint8_t, 4>;

// `pixels` are whole rows, and at least one.
std::vector<std::byte> encode_png(std::span<const Rgba> pixels, uint32_t width);

}  // namespace ferry
