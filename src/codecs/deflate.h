// Builds raw Deflate streams from pieces that are compressed independently, on any thread, and then concatenated.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace ferry {

// Returns a piece that ends on a byte boundary and leaves the stream open. Every CPU gives the same bytes.
std::string deflate_piece(std::span<const std::byte> bytes);

// Returns a piece that holds `bytes` uncompressed. There must be at most 65,535 of them.
std::string stored_piece(std::string_view bytes);

// This empty final block closes a stream.
inline constexpr std::string_view kDeflateEnd{"\x03\x00", 2};

}  // namespace ferry
