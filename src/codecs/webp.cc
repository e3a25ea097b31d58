#include <fmt/core.h>
#include <webp/decode.h>

#include "codecs/chunk_decoder.h"

namespace ferry {
namespace {

class WebpDecoder final : public WholeChunkDecoder {
 public:
  explicit WebpDecoder(const PixelLayout& layout) : layout_(layout) {}

 private:
  std::span<const std::byte> decode(const StoredChunk& chunk) override {
    input_.start(chunk);
    const std::span<const std::byte> stored = input_.rest();
    const auto* in = reinterpret_cast<const uint8_t*>(stored.data());
    int width = 0;
    int height = 0;
    if (WebPGetInfo(in, stored.size(), &width, &height) == 0) throw BadChunk("its WebP header is invalid");
    if (static_cast<uint64_t>(width) != layout_.width || static_cast<uint64_t>(height) > layout_.height) {
      throw BadChunk(fmt::format("its WebP image has {} rows of {} pixels, not {} of {}", height, width, layout_.height,
                                 layout_.width));
    }
    // WebP drops the alpha of a fully opaque chunk, and the RGBA decoder restores it as 255.
    const int row_bytes = width * static_cast<int>(layout_.samples);
    const size_t size = static_cast<size_t>(row_bytes) * static_cast<size_t>(height);
    const auto decode_into = layout_.samples == 4 ? WebPDecodeRGBAInto : WebPDecodeRGBInto;
    if (decode_into(in, stored.size(), reinterpret_cast<uint8_t*>(output_.reserve(size)), size, row_bytes) == nullptr)
      throw BadChunk("its WebP data is invalid");
    return {output_.data(), size};
  }

  PixelLayout layout_;
  ChunkInput input_;
  ByteBuffer output_;
};

}  // namespace

std::unique_ptr<ChunkDecoder> webp_decoder(const PixelLayout& layout) { return std::make_unique<WebpDecoder>(layout); }

}  // namespace ferry
