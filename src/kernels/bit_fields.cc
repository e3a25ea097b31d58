#include "kernels/bit_fields.h"

#include <algorithm>
#include <bit>

#include "base/bytes.h"

namespace ferry {
namespace {

// Moves each field to a byte of its own, by halving three times.
uint64_t spread(uint64_t word, uint32_t bits) {
  const auto split = [&](uint32_t fields, uint64_t each_part) {
    const uint64_t mask = ((uint64_t{1} << fields * bits) - 1) * each_part;
    word = (word & mask) | (word >> fields * bits & mask) << fields * 8;
  };
  split(4, 1);
  split(2, 0x0000000100000001);
  split(1, 0x0001000100010001);
  return word;
}

}  // namespace

void unpack_bit_fields(const std::byte* in, size_t groups, uint32_t bits, bool is_signed, float* out) {
  constexpr size_t kStep = 128;
  const int sign = is_signed ? 1 << (bits - 1) : 0;
  for (size_t first = 0; first < groups; first += kStep) {
    const size_t count = std::min(kStep, groups - first);
    uint8_t codes[8 * kStep];
    for (size_t i = 0; i < count; ++i) store(codes + 8 * i, spread(load<uint64_t>(in + (first + i) * bits), bits));
    for (size_t i = 0; i < 8 * count; ++i) out[8 * first + i] = static_cast<float>((codes[i] ^ sign) - sign);
  }
}

uint64_t count_set_bits(const std::byte* in, uint64_t bits) {
  int64_t count = 0;
  for (; bits >= 64; bits -= 64, in += 8) count += std::popcount(load<uint64_t>(in));
  for (uint64_t i = 0; i < bits; ++i) count += static_cast<int>(in[i / 8]) >> i % 8 & 1;
  return static_cast<uint64_t>(count);
}

}  // namespace ferry
