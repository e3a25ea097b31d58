#include <isa-l/igzip_lib.h>
#include <libdeflate.h>

#include <new>

#include "codecs/chunk_decoder.h"
#include "codecs/chunk_encoder.h"
#include "codecs/inflate.h"

namespace ferry {
namespace {

class ZlibDecoder final : public StreamDecoder {
 public:
  explicit ZlibDecoder(bool samples_are_bytes) : samples_are_bytes_(samples_are_bytes) {}

  size_t read(std::span<std::byte> out) override {
    const Inflated result = inflate_into(state_, out, [this] { return input_.more(); });
    if (result.fault == InflateFault::kInvalid) throw BadChunk("its Deflate data is invalid");
    if (result.fault == InflateFault::kCut) throw BadChunk("its Deflate data is cut short");
    if (unchecked_) {
      checksum_ = libdeflate_adler32(checksum_, out.data(), result.size);
      unchecked_ = state_.block_state != ISAL_BLOCK_FINISH;
      if (!unchecked_ && read_checksum() != checksum_) throw BadChunk("its Deflate data does not match its checksum");
    }
    return result.size;
  }

 private:
  static constexpr size_t kHeaderBytes = 2;  // A zlib stream is this header, raw Deflate, and an Adler-32 checksum.

  // Checks the zlib header here, and gives ISA-L only the raw Deflate data. ISA-L could verify the Adler-32 checksum
  // itself, but libdeflate computes it several times as fast.
  void restart() override {
    isal_inflate_init(&state_);
    constexpr unsigned kDeflateMethod = 8;
    constexpr unsigned kDictionaryFlag = 0x20;
    const std::span<const std::byte> bytes = input_.next(kHeaderBytes);
    if (bytes.size() < kHeaderBytes) throw BadChunk("its Deflate data is cut short");
    const unsigned header = static_cast<unsigned>(bytes[0]) << 8 | static_cast<unsigned>(bytes[1]);
    if ((header >> 8 & 0xF) != kDeflateMethod || header % 31 != 0 || (header & kDictionaryFlag) != 0)
      throw BadChunk("its Deflate data is invalid");
    checksum_ = 1;
    unchecked_ = verify_;
  }

  // Reads the big-endian checksum after the stream. ISA-L may already hold some of its bytes in its bit buffer.
  uint32_t read_checksum() {
    uint64_t held = state_.read_in >> state_.read_in_length % 8;
    int held_bytes = state_.read_in_length / 8;
    std::span<const std::byte> rest(reinterpret_cast<const std::byte*>(state_.next_in), state_.avail_in);
    uint32_t stored = 0;
    for (int i = 0; i < 4; ++i, --held_bytes, held >>= 8) {
      if (held_bytes <= 0 && rest.empty()) rest = input_.more();
      if (held_bytes <= 0 && rest.empty()) throw BadChunk("its Deflate data is cut short");
      stored = stored << 8 | (held_bytes > 0 ? static_cast<uint8_t>(held) : static_cast<uint8_t>(*take_front(rest, 1)));
    }
    return stored;
  }

  // Decodes a chunk with libdeflate, which builds its Huffman tables faster than ISA-L. The exception is a large,
  // poorly compressed chunk of one-byte samples. That is left to stream through ISA-L, which is faster there because it
  // decodes several short codes in one step.
  std::optional<size_t> decode_at_once(const StoredChunk& chunk, std::byte* out) override {
    if (samples_are_bytes_ && chunk.size >= 32 << 10 && chunk.decoded_size < 4 * chunk.size) return std::nullopt;
    if (!whole_) whole_.reset(libdeflate_alloc_decompressor());
    if (!whole_) throw std::bad_alloc();
    if (!verify_) input_.next(kHeaderBytes);
    const std::span<const std::byte> stored = input_.rest();
    size_t size = 0;
    const auto decompress = verify_ ? libdeflate_zlib_decompress : libdeflate_deflate_decompress;
    const libdeflate_result result =
        decompress(whole_.get(), stored.data(), stored.size(), out, chunk.decoded_size, &size);
    if (result == LIBDEFLATE_INSUFFICIENT_SPACE) fail_long_chunk();
    if (result != LIBDEFLATE_SUCCESS) throw BadChunk("its Deflate data is invalid, or does not match its checksum");
    return size;
  }

  bool samples_are_bytes_;
  bool unchecked_ = false;  // The stream's checksum is still to be checked.
  uint32_t checksum_ = 1;
  std::unique_ptr<libdeflate_decompressor, decltype(&libdeflate_free_decompressor)> whole_{
      nullptr, libdeflate_free_decompressor};
  inflate_state state_;  // This is large, so it stays uninitialized until `restart`.
};

// Unlike ISA-L, libdeflate makes the same bytes on every CPU.
class ZlibEncoder final : public ChunkEncoder {
 public:
  explicit ZlibEncoder(int level) : compressor_(libdeflate_alloc_compressor(level), libdeflate_free_compressor) {
    if (!compressor_) throw std::bad_alloc();
  }

  std::span<const std::byte> encode(std::span<const std::byte> bytes) override {
    const size_t room = libdeflate_zlib_compress_bound(compressor_.get(), bytes.size());
    std::byte* out = output_.reserve(room);
    return {out, libdeflate_zlib_compress(compressor_.get(), bytes.data(), bytes.size(), out, room)};
  }

 private:
  std::unique_ptr<libdeflate_compressor, decltype(&libdeflate_free_compressor)> compressor_;
  ByteBuffer output_;
};

}  // namespace

std::unique_ptr<StreamDecoder> zlib_decoder(bool samples_are_bytes) {
  return std::make_unique<ZlibDecoder>(samples_are_bytes);
}

std::unique_ptr<ChunkEncoder> zlib_encoder(int level) { return std::make_unique<ZlibEncoder>(level); }

}  // namespace ferry
