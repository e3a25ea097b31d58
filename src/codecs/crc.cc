#include "codecs/crc.h"

#include <isa-l/crc.h>
#include <isa-l/crc64.h>
#include <zlib.h>

#include <algorithm>
#include <limits>

namespace ferry {

uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t crc) {
  return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

uint32_t crc32_share(uint32_t crc, uint64_t bytes_after) {
  while (bytes_after > 0) {  // On Windows, zlib's offsets have 32 bits.
    const uint64_t step = std::min<uint64_t>(bytes_after, std::numeric_limits<z_off_t>::max());
    crc = static_cast<uint32_t>(crc32_combine(crc, 0, static_cast<z_off_t>(step)));
    bytes_after -= step;
  }
  return crc;
}

uint64_t crc64_of(std::span<const std::byte> bytes, uint64_t crc) {
  return crc64_ecma_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

}  // namespace ferry
