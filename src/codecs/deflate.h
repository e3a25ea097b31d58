// Raw Deflate streams made of pieces that are compressed apart, on any thread, and joined end to end.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>

namespace ferry {

// Ends on a byte boundary, with the stream still open. The same input gives the same bytes on every CPU.
std::string deflate_piece(std::span<const std::byte> bytes);

// A piece that holds `bytes`, of which there are at most 65,535, uncompressed.
std::string stored_piece(std::string_view bytes);

// Closes a stream: an empty final block.
inline constexpr std::string_view kDeflateEnd{"\x03\x00", 2};

}  // namespace ferry
