#include <lzma.h>

#include <new>

#include "codecs/chunk_decoder.h"

namespace ferry {
namespace {

class XzDecoder final : public StreamDecoder {
 public:
  ~XzDecoder() override { lzma_end(&stream_); }

  size_t read(std::span<std::byte> out) override {
    stream_.next_out = reinterpret_cast<uint8_t*>(out.data());
    stream_.avail_out = out.size();
    while (stream_.avail_out != 0 && !ended_) {
      if (stream_.avail_in == 0 && !input_.ended()) {
        const std::span<const std::byte> piece = input_.more();
        stream_.next_in = reinterpret_cast<const uint8_t*>(piece.data());
        stream_.avail_in = piece.size();
      }
      const lzma_ret status = lzma_code(&stream_, LZMA_RUN);
      if (status == LZMA_MEM_ERROR) throw std::bad_alloc();
      if (status == LZMA_BUF_ERROR) throw BadChunk("its LZMA data is cut short");
      ended_ = status == LZMA_STREAM_END;
      if (!ended_ && status != LZMA_OK) throw BadChunk("its LZMA data is invalid");
    }
    return out.size() - stream_.avail_out;
  }

 private:
  void restart() override {
    constexpr uint64_t kMostMemory = 256 << 20;  // The strongest preset needs 65 MiB.
    if (lzma_stream_decoder(&stream_, kMostMemory, verify_ ? 0 : LZMA_IGNORE_CHECK) != LZMA_OK) throw std::bad_alloc();
    stream_.avail_in = 0;
    ended_ = false;
  }

  lzma_stream stream_ = {};
  bool ended_ = false;
};

}  // namespace

std::unique_ptr<StreamDecoder> xz_decoder() { return std::make_unique<XzDecoder>(); }

}  // namespace ferry
