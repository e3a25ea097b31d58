// Decodes TIFF's LZW.
//
// The stream is a series of codes of 9 to 12 bits. Codes below 256 stand for single bytes, 256 clears the table, and
// 257 ends the stream. Every other code indexes a table that grows as it is decoded: each code adds an entry, which is
// that code's string followed by the next byte of output. The codes widen as the table grows.
//
// Every entry therefore already stands in the output, so the table holds only offsets and lengths, and nearly every
// code is one fixed 16-byte copy (`copy_short_strings`). The remaining codes go to `take_rare_code`. No entry refers to
// output from before a Clear code, so the decoder streams by segments: the codes between two Clear codes.
#include <algorithm>
#include <cstring>
#include <utility>

#include "base/bytes.h"
#include "codecs/chunk_decoder.h"

namespace ferry {
namespace {

constexpr uint32_t kClear = 256;
constexpr uint32_t kEnd = 257;
constexpr uint32_t kFirstString = 258;
// Like libtiff, the decoder tolerates writers that send up to 1,024 more codes after the table is full.
constexpr uint32_t kMostSlots = 4096 + 1024;
constexpr size_t kMostSegmentInput = kMostSlots * 12 / 8 + 8;
constexpr size_t kShortCopy = 16;
constexpr size_t kSegmentRoom = (kMostSlots + 1) * kShortCopy;  // Room for a whole segment of short strings.
constexpr size_t kAlphabet = 256;                               // The buffer starts with the 256 one-byte strings.

class LzwDecoder final : public ChunkDecoder {
 public:
  LzwDecoder() {
    buffer_.reserve(kAlphabet + kSegmentRoom);
    for (uint32_t code = 0; code < kAlphabet; ++code) {
      buffer_.data()[code] = static_cast<std::byte>(code);
      table_[code] = {code, 1};
    }
    table_[kClear] = table_[kEnd] = {0, kShortCopy + 1};  // This length keeps the control codes out of the hot loop.
  }

  void start(const StoredChunk& chunk) override {
    input_.start(chunk);
    piece_ = input_.more();
    bit_ = 0;
    begin_ = end_ = kAlphabet;
    room_ = chunk.decoded_size;
    state_ = State::kRunning;
    // Before TIFF 5.0, codes were packed low bit first. Such a stream is recognized by its opening Clear code.
    old_style_ = piece_.size() >= 2 && piece_[0] == std::byte{0} && (piece_[1] & std::byte{1}) != std::byte{0};
  }

  const std::byte* next(size_t size) override {
    if (end_ - begin_ < size) drop_what_was_taken();
    while (end_ - begin_ < size) {
      if (state_ == State::kInvalid) throw BadChunk("its LZW data is invalid");
      if (state_ != State::kRunning) fail_short_chunk();
      decode_segment();
    }
    room_ -= size;
    return buffer_.data() + std::exchange(begin_, begin_ + size);
  }

  // Some writers omit or garble the end code, which is tolerated. A stream that ends properly must not be too long.
  void finish() override {
    while (end_ - begin_ <= room_ && state_ == State::kRunning) {
      room_ -= end_ - begin_;
      begin_ = end_ = kAlphabet;
      decode_segment();
    }
    if (end_ - begin_ <= room_) return;
    // There is too much output. A garbled end code can decode as one surplus string, but only a few bits of padding
    // follow it. So a stream without a proper end fails only if both its input and its surplus output go well beyond
    // that.
    const bool goes_on = state_ == State::kRunning && (piece_.size() - bit_ / 8 > kShortCopy || !input_.ended());
    if (state_ == State::kEnded || (goes_on && end_ - begin_ > room_ + kShortCopy)) fail_long_chunk();
  }

 private:
  enum class State : uint8_t { kRunning, kEnded, kOutOfInput, kInvalid };

  struct String {
    uint32_t start;
    uint32_t length;
  };

  void drop_what_was_taken() {
    std::memmove(buffer_.data() + kAlphabet, buffer_.data() + begin_, end_ - begin_);
    end_ -= begin_ - kAlphabet;
    begin_ = kAlphabet;
  }

  void make_room(size_t size) {
    if (const size_t needed = end_ + size + kSegmentRoom; needed > buffer_.capacity()) {
      buffer_.reserve(2 * needed, end_);
    }
  }

  void decode_segment() {
    if (const size_t left = piece_.size() - bit_ / 8; left < kMostSegmentInput && !input_.ended()) {
      piece_ = input_.more(left);
      bit_ %= 8;
    }
    make_room(0);
    slot_ = kFirstString;
    old_style_ ? decode_widths<true>() : decode_widths<false>();
  }

  template <bool OldStyle>
  void decode_widths() {
    constexpr uint32_t kLate = OldStyle ? 1 : 0;  // Old-style streams widen their codes one code later.
    if (decode_codes<9, OldStyle>(512 + kLate) && decode_codes<10, OldStyle>(1024 + kLate) &&
        decode_codes<11, OldStyle>(2048 + kLate) && decode_codes<12, OldStyle>(kMostSlots)) {
      state_ = State::kInvalid;
    }
  }

  // Decodes codes of one width until the table reaches `end_slot`. Returns false if the segment ends first.
  template <uint32_t Width, bool OldStyle>
  bool decode_codes(uint32_t end_slot) {
    constexpr uint32_t kGroup = 56 / Width;  // One 64-bit load yields this many codes.
    const auto last_slot =
        static_cast<uint32_t>(std::min<size_t>(end_slot, slot_ + (piece_.size() * 8 - bit_) / Width));
    while (slot_ < last_slot) {
      const uint32_t first_slot = slot_;
      const uint32_t code = last_slot - slot_ >= kGroup ? copy_short_strings<Width, OldStyle, kGroup>(last_slot)
                                                        : copy_short_strings<Width, OldStyle, 1>(last_slot);
      bit_ += size_t{slot_ - first_slot} * Width;
      if (code == kMostSlots) continue;
      bit_ += Width;
      if (!take_rare_code(code)) return false;
    }
    if (slot_ < end_slot) state_ = State::kOutOfInput;
    return slot_ == end_slot;
  }

  // The hot loop. Returns the first code that it cannot handle, or kMostSlots when fewer than `Group` codes are left.
  template <uint32_t Width, bool OldStyle, uint32_t Group>
  uint32_t copy_short_strings(uint32_t last_slot) {
    const std::byte* const in = piece_.data();
    std::byte* const out = buffer_.data();
    String* const table = table_;
    size_t end = end_;
    size_t slot = slot_;
    const auto stop = [&](size_t code) {
      end_ = end;
      slot_ = static_cast<uint32_t>(slot);
      return static_cast<uint32_t>(code);
    };
    for (size_t bit = bit_; slot + Group <= last_slot; bit += size_t{Group} * Width) {
      const auto stored = load<uint64_t>(in + bit / 8);
      const uint64_t word = OldStyle ? stored >> bit % 8 : __builtin_bswap64(stored) << bit % 8;
#pragma GCC unroll 8
      for (uint32_t i = 0; i < Group; ++i) {
        const size_t code = word >> (OldStyle ? i * Width : 64 - (i + 1) * Width) & ((1U << Width) - 1);
        const String string = table[code];
        if (code + 1 >= slot || string.length > kShortCopy) [[unlikely]] {
          return stop(code);
        }
        store(out + end, load<std::array<std::byte, kShortCopy>>(out + string.start));
        table[slot++] = {static_cast<uint32_t>(end), string.length + 1};
        end += string.length;
      }
    }
    return stop(kMostSlots);
  }

  // Handles a long string, the newest entry, a control code or an invalid code. Returns false if the segment ends.
  bool take_rare_code(uint32_t code) {
    if (code == kClear || code == kEnd || code >= slot_) {
      state_ = code == kClear ? State::kRunning : code == kEnd ? State::kEnded : State::kInvalid;
      return false;
    }
    const String string = table_[code];
    make_room(string.length);
    std::byte* const out = buffer_.data();
    // If `code` is the newest entry, its string ends with the first byte that this copy writes. So the last byte is
    // copied after the others.
    std::memcpy(out + end_, out + string.start, string.length - 1);
    out[end_ + string.length - 1] = out[string.start + string.length - 1];
    table_[slot_++] = {static_cast<uint32_t>(end_), string.length + 1};
    end_ += string.length;
    return true;
  }

  ChunkInput input_;
  std::span<const std::byte> piece_;
  size_t bit_ = 0;  // The position of the next code in `piece_`.
  bool old_style_ = false;
  State state_ = State::kRunning;

  ByteBuffer buffer_;
  size_t begin_ = 0;  // The output from `begin_` to `end_` has not been returned yet.
  size_t end_ = 0;
  uint64_t room_ = 0;
  uint32_t slot_ = 0;  // The table entry that the next code will define.
  String table_[kMostSlots] = {};
};

}  // namespace

std::unique_ptr<ChunkDecoder> lzw_decoder() { return std::make_unique<LzwDecoder>(); }

}  // namespace ferry
