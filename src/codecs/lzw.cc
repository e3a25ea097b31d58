// TIFF's LZW. Each new string is the last one plus the byte that follows it, so it already stands in the output: the
// table holds only places and lengths, and nearly every code is one 16-byte copy. No string reaches back past a Clear
// code, so the stretch between two of them, a segment, is the unit of streaming.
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
// Like libtiff, we bear with writers that go on for a while after the table is full.
constexpr uint32_t kMostSlots = 4096 + 1024;
constexpr size_t kMostSegmentInput = kMostSlots * 12 / 8 + 8;
constexpr size_t kShortCopy = 16;
constexpr size_t kSegmentRoom = (kMostSlots + 1) * kShortCopy;  // Enough until a long string comes.
constexpr size_t kAlphabet = 256;                               // The buffer starts with the strings of one byte.

class LzwDecoder final : public ChunkDecoder {
 public:
  LzwDecoder() {
    buffer_.reserve(kAlphabet + kSegmentRoom);
    for (uint32_t code = 0; code < kAlphabet; ++code) {
      buffer_.data()[code] = static_cast<std::byte>(code);
      table_[code] = {code, 1};
    }
    table_[kClear] = table_[kEnd] = {0, kShortCopy + 1};  // Sends them the slow way.
  }

  void start(const StoredChunk& chunk) override {
    input_.start(chunk);
    piece_ = input_.more();
    bit_ = 0;
    begin_ = end_ = kAlphabet;
    room_ = chunk.decoded_size;
    state_ = State::kRunning;
    // Before TIFF 5.0, codes were packed low bit first. This is how their opening Clear looks.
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

  // Writers leave out the end code, or garble it. But a stream that ends properly must not be too long.
  void finish() override {
    while (end_ - begin_ <= room_ && state_ == State::kRunning) {
      room_ -= end_ - begin_;
      begin_ = end_ = kAlphabet;
      decode_segment();
    }
    if (end_ - begin_ <= room_) return;
    // A garbled end code is followed by a few bits of padding, and never by a further segment that decodes.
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
    constexpr uint32_t kLate = OldStyle ? 1 : 0;  // The usual codes widen one code early.
    if (decode_codes<9, OldStyle>(512 + kLate) && decode_codes<10, OldStyle>(1024 + kLate) &&
        decode_codes<11, OldStyle>(2048 + kLate) && decode_codes<12, OldStyle>(kMostSlots)) {
      state_ = State::kInvalid;
    }
  }

  // Decodes codes of one width until the table reaches `end_slot`. False if the segment ends first.
  template <uint32_t Width, bool OldStyle>
  bool decode_codes(uint32_t end_slot) {
    constexpr uint32_t kGroup = 56 / Width;  // So many come of one load.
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

  // The hot loop. Returns the code that it cannot handle, or kMostSlots when less than a group is left.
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

  // A long string, the newest one, a control code or a wrong one. False if it ends the segment.
  bool take_rare_code(uint32_t code) {
    if (code == kClear || code == kEnd || code >= slot_) {
      state_ = code == kClear ? State::kRunning : code == kEnd ? State::kEnded : State::kInvalid;
      return false;
    }
    const String string = table_[code];
    make_room(string.length);
    std::byte* const out = buffer_.data();
    // The newest string ends with its own first byte, which is being written only now.
    std::memcpy(out + end_, out + string.start, string.length - 1);
    out[end_ + string.length - 1] = out[string.start + string.length - 1];
    table_[slot_++] = {static_cast<uint32_t>(end_), string.length + 1};
    end_ += string.length;
    return true;
  }

  ChunkInput input_;
  std::span<const std::byte> piece_;
  size_t bit_ = 0;  // In the piece.
  bool old_style_ = false;
  State state_ = State::kRunning;

  ByteBuffer buffer_;
  size_t begin_ = 0;  // The output that is not yet taken.
  size_t end_ = 0;
  uint64_t room_ = 0;
  uint32_t slot_ = 0;  // The code that the next string will start.
  String table_[kMostSlots] = {};
};

}  // namespace

std::unique_ptr<ChunkDecoder> lzw_decoder() { return std::make_unique<LzwDecoder>(); }

}  // namespace ferry
