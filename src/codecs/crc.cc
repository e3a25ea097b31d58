#include "codecs/crc.h"

#include <isa-l/crc.h>
#include <isa-l/crc64.h>

namespace ferry {

uint32_t crc32_of(std::span<const std::byte> bytes, uint32_t crc) {
  return crc32_gzip_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

uint64_t crc64_of(std::span<const std::byte> bytes, uint64_t crc) {
  return crc64_ecma_refl(crc, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

}  // namespace ferry
