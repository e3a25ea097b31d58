// Unpacks integers of 1 to 8 bits from a stream that fills each byte from its lowest bit.
#pragma once

#include <cstddef>
#include <cstdint>

namespace ferry {

// The unpacking functions may read this many bytes past their input, and write as many past their output.
inline constexpr size_t kUnpackingSlack = 64;

// Unpacks `count` fields of `bits` bits into one byte each.
void unpack_bit_fields(const std::byte* in, size_t count, uint32_t bits, uint8_t* out);

// Unpacks `count` 4-bit fields, taking the high nibble of each byte before the low nibble.
void unpack_high_nibbles_first(const std::byte* in, size_t count, uint8_t* out);

// Unpacks 32-bit words that each hold as many whole fields as fit, followed by unused bits.
void unpack_padded_words(const std::byte* in, size_t count, uint32_t bits, uint8_t* out);

// Transposes 2 x 2 squares of nibbles. Byte i of `lows` gets the low nibbles of `first[i]` and `second[i]`, in that
// order, and byte i of `highs` gets their high nibbles. The outputs may be the inputs.
void pair_nibbles(const std::byte* first, const std::byte* second, size_t size, std::byte* lows, std::byte* highs);

uint64_t count_set_bits(const std::byte* in, uint64_t bits);

}  // namespace ferry
