// Decoding the tiles and strips of an image. Each codec has a file of its own.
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

// Says what is wrong with a chunk's bytes. Whoever catches it adds which chunk it is.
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
  bool reversed_bits = false;  // Within each stored byte.
  // The most that it may decode to, with any rows of padding.
  uint64_t decoded_size = 0;
  // The caller will take all the rows that it knows of, and call `finish`.
  bool wanted_whole = false;
  // If false, the codec's checksum is ignored.
  bool verify = true;
};

// A chunk's stored bytes, a piece at a time.
class ChunkInput {
 public:
  // So many zeros follow each piece.
  static constexpr size_t kPadding = 16;

  void start(const StoredChunk& chunk);
  bool ended() const { return done_ == chunk_.size; }
  // The last `keep` bytes of the piece before, and more unless it has ended.
  std::span<std::byte> more(size_t keep = 0);
  // So many bytes, or else all that is left.
  std::span<std::byte> next(uint64_t size) { return take(0, std::min(size, chunk_.size - done_)); }
  std::span<std::byte> rest() { return next(chunk_.size); }

 private:
  std::span<std::byte> take(size_t keep, size_t size);

  StoredChunk chunk_;
  uint64_t done_ = 0;
  ByteBuffer buffer_;
  size_t filled_ = 0;
};

// What the image codecs check their own headers against.
struct PixelLayout {
  uint64_t width = 0;
  uint64_t height = 0;  // At most.
  uint32_t samples = 0;
  DType dtype = DType::kU8;
};

// Decodes one chunk after another, on one thread, reusing its buffers. Bad data throws BadChunk.
class ChunkDecoder {
 public:
  virtual ~ChunkDecoder() = default;

  virtual void start(const StoredChunk& chunk) = 0;
  // The next `size` bytes, which are whole rows, aligned as their samples. They last until the next call.
  virtual const std::byte* next(size_t size) = 0;
  // Checks what can only be checked at the end of the chunk, such as a checksum.
  virtual void finish() {}
};

// A decoder that makes bytes in any number that it is asked for.
class StreamDecoder : public ChunkDecoder {
 public:
  void start(const StoredChunk& chunk) final;
  const std::byte* next(size_t size) final;
  void finish() override;

  // For a chunk that is not `wanted_whole`. Makes fewer than `out.size()` bytes only at the stream's proper end.
  virtual size_t read(std::span<std::byte> out) = 0;

 protected:
  // Whether the chunk may decode to more bytes than `next` has given.
  bool has_room() const { return room_ != 0; }

  ChunkInput input_;
  bool verify_ = true;

 private:
  // Gets ready for `read`.
  virtual void restart() {}
  // Decodes and checks all of a small chunk in one call, and returns its size. Empty if streaming is as fast.
  virtual std::optional<size_t> decode_at_once(const StoredChunk& /*chunk*/, std::byte* /*out*/) { return {}; }

  ByteBuffer output_;
  uint64_t room_ = 0;
  std::optional<std::span<const std::byte>> decoded_;
};

// A decoder that can only make a whole chunk at once.
class WholeChunkDecoder : public ChunkDecoder {
 public:
  void start(const StoredChunk& chunk) final { unread_ = decode(chunk); }
  const std::byte* next(size_t size) final { return take_front(unread_, size); }

 private:
  virtual std::span<const std::byte> decode(const StoredChunk& chunk) = 0;

  std::span<const std::byte> unread_;
};

// These hold about as much as `next` asks for, whatever the size of the chunk.
std::unique_ptr<StreamDecoder> copying_decoder();
std::unique_ptr<StreamDecoder> zlib_decoder(bool samples_are_bytes);
std::unique_ptr<StreamDecoder> zstd_decoder();
std::unique_ptr<StreamDecoder> xz_decoder();
std::unique_ptr<ChunkDecoder> lzw_decoder();
std::unique_ptr<ChunkDecoder> packbits_decoder();

// `tables` is a JPEG stream without an image, or empty. Only with `from_ycbcr` are the colours converted, to RGB.
std::unique_ptr<ChunkDecoder> jpeg_decoder(const PixelLayout& layout, std::string tables, bool from_ycbcr);
std::unique_ptr<ChunkDecoder> webp_decoder(const PixelLayout& layout);
// `outer`, if not null, unwraps each blob. With `mask_is_alpha`, a blob may hold its last sample as its mask.
std::unique_ptr<ChunkDecoder> lerc_decoder(const PixelLayout& layout, std::unique_ptr<StreamDecoder> outer,
                                           bool mask_is_alpha);

}  // namespace ferry
