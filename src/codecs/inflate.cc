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

}  // namespace ferry
