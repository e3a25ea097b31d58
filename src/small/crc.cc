// Takes the place of codecs/crc.cc, and gives the same checksums without ISA-L.
#include "codecs/crc.h"

#include <zlib.h>

namespace ferry {

uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t crc) {
  if (bytes.empty()) return crc;  // zlib answers a null pointer with its initial value.
  return static_cast<uint32_t>(crc32_z(crc, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size()));
}

// Only the few bytes of a fingerprint come here, so a bit at a time is fast enough.
uint64_t crc64_of(std::span<const std::byte> bytes, uint64_t crc) {
  constexpr uint64_t kPolynomial = 0xC96C5795D7870F42;  // ECMA-182's, reflected.
  crc = ~crc;
  for (const std::byte byte : bytes) {
    crc ^= static_cast<uint64_t>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * kPolynomial);
  }
  return ~crc;
}

}  // namespace ferry
