#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>

#include "codecs/chunk_decoder.h"

struct inflate_state;

namespace ferry {

enum class InflateFault : uint8_t { kNone, kInvalid, kCut };

struct Inflated {
  size_t size;  // This is less than the caller asked for only at the stream's end.
  InflateFault fault = InflateFault::kNone;
};

// Inflates a stream with ISA-L until `out` is full or the stream ends. Zip members and TIFF chunks both use it. `more`
// returns the next compressed bytes, or an empty span when there are none left.
Inflated inflate_into(inflate_state& state, std::span<std::byte> out,
                      const std::function<std::span<std::byte>()>& more);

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
  std::unique_ptr<inflate_state> state_;
  ChunkInput input_;
  uint64_t piece_bytes_ = 0;
};

}  // namespace ferry
