// The constant tables of ggml's formats, from its src/ggml-common.h (MIT licence, copyright the ggml authors).
#pragma once

#include <array>
#include <cstdint>

namespace ferry {

alignas(16) inline constexpr int8_t kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};

// These are the E2M1 values times two, which makes them integers. Code 8 is +0.
inline constexpr int8_t kDoubledFp4Levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

// Maps seven sign bits to eight, of which an even number are set (ggml's ksigns_iq2xs).
extern const std::array<uint8_t, 128> kSignsWithParity;

// Each grid entry packs its values as signed bytes, lowest first.
extern const std::array<uint64_t, 2048> kIq1Grid;
extern const std::array<uint64_t, 256> kIq2XxsGrid;
extern const std::array<uint64_t, 512> kIq2XsGrid;
extern const std::array<uint64_t, 1024> kIq2SGrid;
extern const std::array<uint32_t, 256> kIq3XxsGrid;
extern const std::array<uint32_t, 512> kIq3SGrid;

}  // namespace ferry
