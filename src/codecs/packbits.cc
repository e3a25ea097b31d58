// Decodes PackBits. A control byte n from 0 to 127 is followed by n + 1 literal bytes, and one from -1 to -127 by a
// byte that is repeated 1 - n times.
#include <algorithm>

#include "codecs/chunk_decoder.h"

namespace ferry {
namespace {

class PackBitsDecoder final : public StreamDecoder {
 public:
  size_t read(std::span<std::byte> out) override {
    size_t done = 0;
    while (done < out.size()) {
      if (unread_.size() < 2 && !input_.ended()) unread_ = input_.more(unread_.size());
      if (unread_.empty()) break;
      if (pending_ == 0) {
        const auto control = static_cast<int8_t>(unread_[0]);
        unread_ = unread_.subspan(1);
        repeats_ = control < 0;
        pending_ = control == -128 ? 0 : static_cast<size_t>(repeats_ ? 1 - control : 1 + control);
        continue;
      }
      const size_t count = std::min({pending_, out.size() - done, repeats_ ? pending_ : unread_.size()});
      repeats_ ? std::fill_n(&out[done], count, unread_[0]) : std::copy_n(unread_.data(), count, &out[done]);
      done += count;
      pending_ -= count;
      unread_ = unread_.subspan(!repeats_ ? count : pending_ == 0 ? 1 : 0);
    }
    return done;
  }

  // PackBits has no end mark, and some writers pad their chunks, so leftover input is not an error. A run that goes
  // past the chunk's decoded size is an error, since a damaged control byte nearly always causes one.
  void finish() override {
    if (verify_ && pending_ != 0 && !has_room()) fail_long_chunk();
  }

 private:
  void restart() override {
    unread_ = {};
    pending_ = 0;
  }

  std::span<const std::byte> unread_;
  size_t pending_ = 0;  // The bytes that the current run has still to produce.
  bool repeats_ = false;
};

}  // namespace

std::unique_ptr<ChunkDecoder> packbits_decoder() { return std::make_unique<PackBitsDecoder>(); }

}  // namespace ferry
