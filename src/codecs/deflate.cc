// This file uses zlib, because ISA-L's output differs between CPUs and libdeflate cannot leave a stream open.
#include "codecs/deflate.h"

#define ZLIB_CONST
#include <zlib.h>

#include <memory>
#include <new>

#include "base/bytes.h"

namespace ferry {
namespace {

std::string deflate_with(std::span<const std::byte> bytes, int strategy) {
  constexpr int kLevel = 4;
  constexpr int kMemoryLevel = 8;
  constexpr size_t kFlushBytes = 16;
  z_stream stream = {};
  if (deflateInit2(&stream, kLevel, Z_DEFLATED, -MAX_WBITS, kMemoryLevel, strategy) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, decltype(&deflateEnd)> cleanup(&stream, deflateEnd);

  std::string out(deflateBound(&stream, static_cast<uInt>(bytes.size())) + kFlushBytes, '\0');
  stream.next_in = reinterpret_cast<const Bytef*>(bytes.data());
  stream.avail_in = static_cast<uInt>(bytes.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  deflate(&stream, Z_SYNC_FLUSH);
  out.resize(stream.total_out);
  return out;
}

// Searching for repeats is most of Deflate's work, and model weights have few. So this compresses a sample both ways,
// and picks the faster Z_RLE if its output is at most 1/64 larger.
int strategy_for(std::span<const std::byte> bytes) {
  constexpr size_t kSample = 32 << 10;
  if (bytes.size() < 8 * kSample) return Z_DEFAULT_STRATEGY;
  const auto sample = bytes.subspan(bytes.size() / 2, kSample);
  const size_t searched = deflate_with(sample, Z_DEFAULT_STRATEGY).size();
  return deflate_with(sample, Z_RLE).size() <= searched + searched / 64 ? Z_RLE : Z_DEFAULT_STRATEGY;
}

}  // namespace

std::string deflate_piece(std::span<const std::byte> bytes) { return deflate_with(bytes, strategy_for(bytes)); }

std::string stored_piece(std::string_view bytes) {
  std::string out(1, '\0');
  put<uint16_t>(out, static_cast<uint16_t>(bytes.size()));
  put<uint16_t>(out, static_cast<uint16_t>(~bytes.size()));
  return out.append(bytes);
}

}  // namespace ferry
