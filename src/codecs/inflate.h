#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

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

}  // namespace ferry
