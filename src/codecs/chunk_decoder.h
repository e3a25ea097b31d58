// Decodes the chunks (tiles or strips) of an image. Each codec has a file of its own.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>

#include "base/byte_buffer.h"
#include "tensorferry/encoding.h"
#include "tensorferry/io.h"

namespace ferry {

// Says what is wrong with a chunk's bytes. The code that catches this exception adds the chunk's name.
struct BadChunk : std::runtime_error {
  using std::runtime_error::runtime_error;
};

[[noreturn]] void fail_short_chunk();
[[noreturn]] void fail_long_chunk();

// Moves `decoded` past its first `size` bytes, and returns them. Throws BadChunk if it has fewer.
const std::byte* take_front(std::span<const std::byte>& decoded, size_t size);

struct StoredChunk {
  const Source* source = nullptr;
  uint64_t offset = 0;
  uint64_t size = 0;
  bool reversed_bits = false;  // Whether the bits of each stored byte are reversed (TIFF's FillOrder 2).
  // The most bytes that the chunk may decode to, including any rows of padding.
  uint64_t decoded_size = 0;
  // Whether the caller will read all of the chunk's rows and then call `finish`.
  bool wanted_whole = false;
  // If false, the codec's checksum is ignored.
  bool verify = true;
};

// Reads a chunk's stored bytes from its source, a piece at a time.
class ChunkInput {
 public:
  // This many zero bytes follow each piece, so a decoder may load past its end.
  static constexpr size_t kPadding = 16;

  void start(const StoredChunk& chunk);
  bool ended() const { return done_ == chunk_.size; }
  // Returns the last `keep` bytes of the previous piece, followed by the next piece if any bytes are left.
  std::span<std::byte> more(size_t keep = 0);
  // Returns the next `size` bytes, or all that are left if those are fewer.
  std::span<std::byte> next(uint64_t size) { return take(0, std::min(size, chunk_.size - done_)); }
  std::span<std::byte> rest() { return next(chunk_.size); }

 private:
  std::span<std::byte> take(size_t keep, size_t size);

  StoredChunk chunk_;
  uint64_t done_ = 0;
  ByteBuffer buffer_;
  size_t filled_ = 0;
};

// The size and type of a chunk's pixels, against which JPEG, WebP and LERC check their own headers.
struct PixelLayout {
  uint64_t width = 0;
  uint64_t height = 0;  // This is an upper bound, since the last strip may be shorter.
  uint32_t samples = 0;
  DType dtype = DType::kU8;
};

// Decodes one chunk after another, on one thread, reusing its buffers. Bad data throws BadChunk.
class ChunkDecoder {
 public:
  virtual ~ChunkDecoder() = default;

  virtual void start(const StoredChunk& chunk) = 0;
  // Returns the next `size` decoded bytes, which must be whole rows. The result is aligned for the sample type, and is
  // valid until the next call.
  virtual const std::byte* next(size_t size) = 0;
  // Checks what can only be checked at the end of the chunk, such as a checksum.
  virtual void finish() {}
};

// A decoder that can produce any number of bytes at a time.
class StreamDecoder : public ChunkDecoder {
 public:
  void start(const StoredChunk& chunk) final;
  const std::byte* next(size_t size) final;
  void finish() override;

  // Fills `out`, and returns fewer bytes only at the stream's proper end. The chunk must not be `wanted_whole`.
  virtual size_t read(std::span<std::byte> out) = 0;

 protected:
  // Returns whether `next` has so far given fewer bytes than the chunk's `decoded_size`.
  bool has_room() const { return room_ != 0; }

  ChunkInput input_;
  bool verify_ = true;

 private:
  // Resets the codec's state before the first `read` of a chunk.
  virtual void restart() {}
  // Decodes and checks a whole small chunk, and returns its decoded size. Returning nothing makes the chunk stream
  // through `read` instead.
  virtual std::optional<size_t> decode_at_once(const StoredChunk& /*chunk*/, std::byte* /*out*/) { return {}; }

  ByteBuffer output_;
  uint64_t room_ = 0;
  std::optional<std::span<const std::byte>> decoded_;
};

// A decoder that can only decode a whole chunk at once.
class WholeChunkDecoder : public ChunkDecoder {
 public:
  void start(const StoredChunk& chunk) final { unread_ = decode(chunk); }
  const std::byte* next(size_t size) final { return take_front(unread_, size); }

 private:
  virtual std::span<const std::byte> decode(const StoredChunk& chunk) = 0;

  std::span<const std::byte> unread_;
};

// These decoders stream: their memory use depends on what `next` asks for, and not on the size of the chunk.
std::unique_ptr<StreamDecoder> copying_decoder();
std::unique_ptr<StreamDecoder> zlib_decoder(bool samples_are_bytes);
std::unique_ptr<StreamDecoder> zstd_decoder();
std::unique_ptr<StreamDecoder> xz_decoder();
std::unique_ptr<ChunkDecoder> lzw_decoder();
std::unique_ptr<ChunkDecoder> packbits_decoder();

// `tables` is TIFF's JPEGTables tag, or empty. Colours are converted, to RGB, only if `from_ycbcr` is true.
std::unique_ptr<ChunkDecoder> jpeg_decoder(const PixelLayout& layout, std::string tables, bool from_ycbcr);
std::unique_ptr<ChunkDecoder> webp_decoder(const PixelLayout& layout);
// `outer`, if not null, first decompresses each LERC blob. With `mask_is_alpha`, if a u8 blob has one sample fewer than
// `layout`, its validity mask becomes the last sample: 255 where valid, and 0 elsewhere.
std::unique_ptr<ChunkDecoder> lerc_decoder(const PixelLayout& layout, std::unique_ptr<StreamDecoder> outer,
                                           bool mask_is_alpha);

}  // namespace ferry
