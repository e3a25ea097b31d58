// Encodes values as bitsandbytes' 4-bit NormalFloat (NF4).
#pragma once

#include <array>
#include <cstddef>

namespace ferry {

inline constexpr size_t kNf4Block = 64;

// This table is from bitsandbytes, and holds the quantiles of QLoRA (Dettmers et al., 2023).
inline constexpr std::array<float, 16> kNf4Values = {
    -1.0F,
    -0.6961928009986877F,
    -0.5250730514526367F,
    -0.39491748809814453F,
    -0.28444138169288635F,
    -0.18477343022823334F,
    -0.09105003625154495F,
    0.0F,
    0.07958029955625534F,
    0.16093020141124725F,
    0.24611230194568634F,
    0.33791524171829224F,
    0.44070982933044434F,
    0.5626170039176941F,
    0.7229568362236023F,
    1.0F,
};

// Writes a nibble for each value, high nibble first, and each block's largest magnitude as its scale. A scale is not
// finite if a value in its block is not. Only a tensor's last block may be short.
void encode_nf4(const float* values, size_t count, std::byte* codes, float* scales);

}  // namespace ferry
