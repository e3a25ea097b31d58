// Integers of under a byte, in one stream of bits that fills each byte from its lowest.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry {

// Groups of eight fields of 1 to 8 bits, each group in `bits` bytes. It reads up to 7 bytes past the last.
void unpack_bit_fields(const std::byte* in, size_t groups, uint32_t bits, bool is_signed, float* out);

uint64_t count_set_bits(const std::byte* in, uint64_t bits);

}  // namespace ferry
