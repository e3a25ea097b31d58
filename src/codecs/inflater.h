#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "codecs/chunk_decoder.h"

namespace ferry {

// Decompresses a raw Deflate stream that lies in a range of a Source.
class Inflater {
 public:
  // No Deflate stream decodes to more than this many times its size.
  static constexpr uint64_t kMostExpansion = 1032;

  Inflater(const Source& source, uint64_t offset, uint64_t size);
  ~Inflater();

  // Returns less than `out.size()` only at the stream's proper end, and nothing if the stream is corrupt or cut.
  std::optional<size_t> read(std::span<std::byte> out);

 private:
  struct State;

  // Reads start small and grow, because many zip members are opened only for their header.
  std::span<std::byte> next_piece() {
    piece_bytes_ = std::clamp<uint64_t>(4 * piece_bytes_, 1 << 10, 256 << 10);
    return input_.next(piece_bytes_);
  }

  std::unique_ptr<State> state_;
  ChunkInput input_;
  uint64_t piece_bytes_ = 0;
};

}  // namespace ferry
