// Computes checksums, including zip's CRC-32 of data that arrives in any order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ferry {

// Returns the CRC-32 of `bytes`, continuing from `crc`, which is the checksum of the bytes before them.
uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t crc = 0);

// Returns what a range with the checksum `crc` contributes to the CRC-32 of a stream that has `bytes_after` more bytes.
// If ranges cover the stream exactly once, the exclusive or of their shares is the stream's CRC-32.
uint32_t crc32_share(uint32_t crc, uint64_t bytes_after);

// Returns the CRC-64/XZ of `bytes`, continuing from `crc` in the same way.
uint64_t crc64_of(std::span<const std::byte> bytes, uint64_t crc = 0);

}  // namespace ferry
