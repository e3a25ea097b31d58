#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace ferry {

using Rgba = std::array<uint8_t, 4>;

// Returns a PNG file. `pixels` must be one or more whole rows.
std::vector<std::byte> encode_png(std::span<const Rgba> pixels, uint32_t width);

}  // namespace ferry
