#include "codecs/inflate.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>

namespace ferry {

Inflater::Inflater(const Source& source, uint64_t offset, uint64_t size)
    : source_(source), offset_(offset), end_(offset + size), state_(std::make_unique_for_overwrite<inflate_state>()) {
  isal_inflate_init(state_.get());
}

Inflater::~Inflater() = default;

std::optional<size_t> Inflater::read(std::span<std::byte> out) {
  constexpr size_t kLargestStep = size_t{1} << 30;
  size_t done = 0;
  while (done < out.size() && state_->block_state != ISAL_BLOCK_FINISH) {
    if (state_->avail_in == 0 && offset_ < end_) refill();
    const uint32_t had_input = state_->avail_in;
    const auto wanted = static_cast<uint32_t>(std::min(out.size() - done, kLargestStep));
    state_->next_out = reinterpret_cast<uint8_t*>(&out[done]);
    state_->avail_out = wanted;
    if (isal_inflate(state_.get()) != ISAL_DECOMP_OK) return std::nullopt;

    done += wanted - state_->avail_out;
    const bool stuck = state_->avail_out == wanted && state_->avail_in == had_input;
    if (stuck && state_->block_state != ISAL_BLOCK_FINISH) return std::nullopt;
  }
  return done;
}

void Inflater::refill() {
  // Starts small, since many streams are opened just for their first bytes.
  const uint64_t ahead = std::clamp<uint64_t>(4 * input_.size(), 1 << 10, 256 << 10);
  input_.resize(std::min(ahead, end_ - offset_));
  source_.read(offset_, input_);
  offset_ += input_.size();
  state_->next_in = reinterpret_cast<uint8_t*>(input_.data());
  state_->avail_in = static_cast<uint32_t>(input_.size());
}

}  // namespace ferry
