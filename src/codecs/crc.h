// Zip's CRC-32, also of data that arrives in any order.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace ferry {

// Continues from `crc`, the checksum of what came before.
uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t crc = 0);

// What a range whose own checksum is `crc` contributes to that of a whole in which `bytes_after` follow it. The
// checksum of the whole is the exclusive or of the shares of ranges that cover it once.
uint32_t crc32_share(uint32_t crc, uint64_t bytes_after);

// CRC-64/XZ, which continues likewise.
uint64_t crc64_of(std::span<const std::byte> bytes, uint64_t crc = 0);

}  // namespace ferry
