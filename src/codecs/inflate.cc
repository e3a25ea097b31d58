#include "codecs/inflate.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>

namespace ferry {

Inflated inflate_into(inflate_state& state, std::span<std::byte> out,
                      const std::function<std::span<std::byte>()>& more) {
  constexpr size_t kLargestStep = size_t{1} << 30;
  size_t done = 0;
  while (done < out.size() && state.block_state != ISAL_BLOCK_FINISH) {
    if (const std::span<std::byte> input = state.avail_in == 0 ? more() : std::span<std::byte>(); !input.empty()) {
      state.next_in = reinterpret_cast<uint8_t*>(input.data());
      state.avail_in = static_cast<uint32_t>(input.size());
    }
    const uint32_t had_input = state.avail_in;
    const auto wanted = static_cast<uint32_t>(std::min(out.size() - done, kLargestStep));
    state.next_out = reinterpret_cast<uint8_t*>(&out[done]);
    state.avail_out = wanted;
    if (isal_inflate(&state) != ISAL_DECOMP_OK) return {done, InflateFault::kInvalid};

    done += wanted - state.avail_out;
    const bool stuck = state.avail_out == wanted && state.avail_in == had_input;
    if (stuck && state.block_state != ISAL_BLOCK_FINISH) return {done, InflateFault::kCut};
  }
  return {done};
}

Inflater::Inflater(const Source& source, uint64_t offset, uint64_t size)
    : state_(std::make_unique_for_overwrite<inflate_state>()) {
  isal_inflate_init(state_.get());
  input_.start({.source = &source, .offset = offset, .size = size});
}

Inflater::~Inflater() = default;

std::optional<size_t> Inflater::read(std::span<std::byte> out) {
  const Inflated result = inflate_into(*state_, out, [this] {
    // Reads start small and grow, because many zip members are opened only for their header.
    piece_bytes_ = std::clamp<uint64_t>(4 * piece_bytes_, 1 << 10, 256 << 10);
    return input_.next(piece_bytes_);
  });
  return result.fault == InflateFault::kNone ? std::optional(result.size) : std::nullopt;
}

}  // namespace ferry
