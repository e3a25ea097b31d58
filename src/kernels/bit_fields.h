// Integers of under a byte, in one stream of bits that fills each byte from its lowest.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry {

// How far past their ends the unpacking functions may read their input, and write their output.
inline constexpr size_t kUnpackingSlack = 64;

// Gives each field, of 1 to 8 bits, a byte.
void unpack_bit_fields(const std::byte* in, size_t count, uint32_t bits, uint8_t* out);

// The same for nibbles of which the high one comes first.
void unpack_high_nibbles_first(const std::byte* in, size_t count, uint8_t* out);

// The same for 32-bit words that each hold as many whole fields as fit, and waste the rest.
void unpack_padded_words(const std::byte* in, size_t count, uint32_t bits, uint8_t* out);

// Half of transposing nibbles. Byte i of `lows` gets the low nibbles of byte i of `first` and of `second`, in that
// order, and byte i of `highs` their high ones. It may work in place.
void pair_nibbles(const std::byte* first, const std::byte* second, size_t size, std::byte* lows, std::byte* highs);

uint64_t count_set_bits(const std::byte* in, uint64_t bits);

}  // namespace ferry
