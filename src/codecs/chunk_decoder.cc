#include "codecs/chunk_decoder.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace ferry {
namespace {

std::byte reversed(std::byte byte) {
  auto bits = static_cast<unsigned>(byte);
  bits = (bits & 0x0F) << 4 | bits >> 4;
  bits = (bits & 0x33) << 2 | (bits >> 2 & 0x33);
  return static_cast<std::byte>((bits & 0x55) << 1 | (bits >> 1 & 0x55));
}

class CopyingDecoder final : public StreamDecoder {
 public:
  size_t read(std::span<std::byte> out) override {
    const std::span<const std::byte> piece = input_.next(out.size());
    std::ranges::copy(piece, out.begin());
    return piece.size();
  }
};

}  // namespace

std::unique_ptr<StreamDecoder> copying_decoder() { return std::make_unique<CopyingDecoder>(); }

void fail_short_chunk() { throw BadChunk("its data ends before its last pixel"); }

void fail_long_chunk() { throw BadChunk("it decodes to more bytes than it has room for"); }

const std::byte* take_front(std::span<const std::byte>& decoded, size_t size) {
  if (size > decoded.size()) fail_short_chunk();
  return std::exchange(decoded, decoded.subspan(size)).data();
}

void ChunkInput::start(const StoredChunk& chunk) {
  chunk_ = chunk;
  done_ = 0;
  filled_ = 0;
}

std::span<std::byte> ChunkInput::more(size_t keep) {
  constexpr uint64_t kPieceBytes = 128 << 10;
  return take(keep, std::min(kPieceBytes, chunk_.size - done_));
}

std::span<std::byte> ChunkInput::take(size_t keep, size_t size) {
  if (keep != 0) std::memmove(buffer_.data(), buffer_.data() + filled_ - keep, keep);
  filled_ = keep + size;
  const std::span<std::byte> fresh(buffer_.reserve(filled_ + kPadding, keep) + keep, size);
  if (size != 0) chunk_.source->read(chunk_.offset + done_, fresh);
  done_ += size;
  if (chunk_.reversed_bits) std::ranges::transform(fresh, fresh.begin(), reversed);
  std::fill_n(buffer_.data() + filled_, kPadding, std::byte{0});
  return {buffer_.data(), filled_};
}

void StreamDecoder::start(const StoredChunk& chunk) {
  constexpr uint64_t kMostAtOnce = 4 << 20;
  input_.start(chunk);
  verify_ = chunk.verify;
  room_ = chunk.decoded_size;
  decoded_.reset();
  if (chunk.wanted_whole && room_ <= kMostAtOnce) {
    if (const auto size = decode_at_once(chunk, output_.reserve(room_))) decoded_.emplace(output_.data(), *size);
  }
  if (!decoded_) restart();
}

const std::byte* StreamDecoder::next(size_t size) {
  if (decoded_) return take_front(*decoded_, size);
  if (read({output_.reserve(size), size}) != size) fail_short_chunk();
  room_ -= size;
  return output_.data();
}

void StreamDecoder::finish() {
  constexpr uint64_t kStepBytes = 256 << 10;
  while (!decoded_) {
    const size_t wanted = std::min(room_ + 1, kStepBytes);
    const size_t made = read({output_.reserve(wanted), wanted});
    if (made < wanted) return;
    if (made > room_) fail_long_chunk();
    room_ -= made;
  }
}

}  // namespace ferry
