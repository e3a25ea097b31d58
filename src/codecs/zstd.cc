#include <fmt/core.h>
#define ZSTD_STATIC_LINKING_ONLY  // Declares ZSTD_d_forceIgnoreChecksum, which a shared libzstd accepts too.
#include <zstd.h>
#include <zstd_errors.h>

#include <new>
#include <utility>

#include "codecs/chunk_decoder.h"
#include "codecs/chunk_encoder.h"

namespace ferry {
namespace {

size_t checked(size_t result) {
  if (ZSTD_isError(result) == 0) return result;
  if (ZSTD_getErrorCode(result) == ZSTD_error_memory_allocation) throw std::bad_alloc();
  if (ZSTD_getErrorCode(result) == ZSTD_error_dstSize_tooSmall) fail_long_chunk();
  throw BadChunk(fmt::format("its ZSTD data is invalid ({})", ZSTD_getErrorName(result)));
}

class ZstdDecoder final : public StreamDecoder {
 public:
  ZstdDecoder() : context_(ZSTD_createDCtx(), ZSTD_freeDCtx) {
    if (!context_) throw std::bad_alloc();
  }

  size_t read(std::span<std::byte> out) override {
    ZSTD_outBuffer room{out.data(), out.size(), 0};
    while (room.pos < room.size && !ended_) {
      if (in_.pos == in_.size && !input_.ended()) {
        const std::span<const std::byte> piece = input_.more();
        in_ = {piece.data(), piece.size(), 0};
      }
      const std::pair before(in_.pos, room.pos);
      ended_ = checked(ZSTD_decompressStream(context_.get(), &room, &in_)) == 0;
      if (!ended_ && before == std::pair(in_.pos, room.pos)) throw BadChunk("its ZSTD data is cut short");
    }
    return room.pos;
  }

 private:
  void restart() override {
    ZSTD_DCtx_reset(context_.get(), ZSTD_reset_session_only);
    ZSTD_DCtx_setParameter(context_.get(), ZSTD_d_forceIgnoreChecksum, verify_ ? 0 : 1);
    in_ = {};
    ended_ = false;
  }

  // One call is faster than streaming, which copies every byte out of zstd's window buffer.
  std::optional<size_t> decode_at_once(const StoredChunk& chunk, std::byte* out) override {
    restart();
    const std::span<const std::byte> stored = input_.rest();
    const size_t frame = checked(ZSTD_findFrameCompressedSize(stored.data(), stored.size()));
    return checked(ZSTD_decompressDCtx(context_.get(), out, chunk.decoded_size, stored.data(), frame));
  }

  std::unique_ptr<ZSTD_DCtx, decltype(&ZSTD_freeDCtx)> context_;
  ZSTD_inBuffer in_ = {};
  bool ended_ = false;
};

class ZstdEncoder final : public ChunkEncoder {
 public:
  explicit ZstdEncoder(int level) : context_(ZSTD_createCCtx(), ZSTD_freeCCtx) {
    if (!context_) throw std::bad_alloc();
    ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_compressionLevel, level);
    ZSTD_CCtx_setParameter(context_.get(), ZSTD_c_checksumFlag, 1);
  }

  std::span<const std::byte> encode(std::span<const std::byte> bytes) override {
    const size_t room = ZSTD_compressBound(bytes.size());
    std::byte* out = output_.reserve(room);
    const size_t size = ZSTD_compress2(context_.get(), out, room, bytes.data(), bytes.size());
    if (ZSTD_isError(size) != 0) throw std::bad_alloc();  // With that much room, nothing else can go wrong.
    return {out, size};
  }

 private:
  std::unique_ptr<ZSTD_CCtx, decltype(&ZSTD_freeCCtx)> context_;
  ByteBuffer output_;
};

}  // namespace

std::unique_ptr<StreamDecoder> zstd_decoder() { return std::make_unique<ZstdDecoder>(); }

std::unique_ptr<ChunkEncoder> zstd_encoder(int level) { return std::make_unique<ZstdEncoder>(level); }

}  // namespace ferry
