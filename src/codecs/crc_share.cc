#include <zlib.h>

#include <algorithm>
#include <limits>

#include "codecs/crc.h"

namespace ferry {

uint32_t crc32_share(uint32_t crc, uint64_t bytes_after) {
  while (bytes_after > 0) {  // On Windows, zlib's offsets have 32 bits.
    const uint64_t step = std::min<uint64_t>(bytes_after, std::numeric_limits<z_off_t>::max());
    crc = static_cast<uint32_t>(crc32_combine(crc, 0, static_cast<z_off_t>(step)));
    bytes_after -= step;
  }
  return crc;
}

}  // namespace ferry
