#pragma once

#include <cstddef>
#include <memory>
#include <span>

namespace ferry {

// Compresses one tile after another, on one thread. The same input gives the same bytes on every CPU.
class ChunkEncoder {
 public:
  virtual ~ChunkEncoder() = default;

  // The result is valid until the next call.
  virtual std::span<const std::byte> encode(std::span<const std::byte> bytes) = 0;
};

// Levels are 1 to 12.
std::unique_ptr<ChunkEncoder> zlib_encoder(int level);
// Levels are 1 to 22.
std::unique_ptr<ChunkEncoder> zstd_encoder(int level);

}  // namespace ferry
