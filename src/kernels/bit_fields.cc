#include "kernels/bit_fields.h"

#include <bit>

#include "base/bytes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/bit_fields.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::CappedTag<uint8_t, kUnpackingSlack> kBytes;
constexpr hn::Repartition<uint16_t, decltype(kBytes)> kPairs;

void unpack_nibbles(const uint8_t* in, size_t count, bool high_first, uint8_t* out) {
  for (size_t i = 0; i < count; i += hn::Lanes(kBytes)) {
    const auto both = hn::PromoteTo(kPairs, hn::LoadU(hn::Rebind<uint8_t, decltype(kPairs)>(), in + i / 2));
    const auto parted =
        high_first ? hn::Or(hn::ShiftRight<4>(both), hn::ShiftLeft<8>(both)) : hn::Or(both, hn::ShiftLeft<4>(both));
    hn::StoreU(hn::BitCast(kBytes, hn::And(parted, hn::Set(kPairs, 0x0F0F))), kBytes, out + i);
  }
}

// Each 16-bit lane gets the two bytes that hold its field. A multiplication acts as a per-lane left shift that moves
// the field to the top of the lane, and one right shift then brings all the fields down.
void unpack_any_width(const uint8_t* in, size_t count, uint32_t bits, uint8_t* out) {
  const hn::Full128<uint8_t> bytes;
  const hn::Full128<uint16_t> pairs;
  HWY_ALIGN uint16_t sources[16];
  HWY_ALIGN uint16_t lifts[8];
  for (uint32_t i = 0; i < 16; ++i) {
    const uint32_t first = i * bits / 8;
    sources[i] = static_cast<uint16_t>(first | (first + 1) % 16 << 8);
    lifts[i % 8] = static_cast<uint16_t>(1U << (16 - bits - i * bits % 8));
  }
  const auto lift = hn::Load(pairs, lifts);
  const auto early = hn::Load(pairs, sources);
  const auto late = hn::Load(pairs, sources + 8);
  const auto fields = [&](auto packed, auto from) HWY_ATTR {
    const auto lifted = hn::Mul(hn::TableLookupBytes(hn::BitCast(pairs, packed), from), lift);
    return hn::BitCast(bytes, hn::ShiftRightSame(lifted, static_cast<int>(16 - bits)));
  };
  for (size_t i = 0; i < count; i += 16, in += size_t{2} * bits) {
    const auto packed = hn::LoadU(bytes, in);
    hn::StoreU(hn::ConcatEven(bytes, fields(packed, late), fields(packed, early)), bytes, out + i);
  }
}

void pair_rows(const uint8_t* first, const uint8_t* second, size_t size, uint8_t* lows, uint8_t* highs) {
  const auto low = hn::Set(kPairs, 0x0F0F);
  size_t i = 0;
  for (; i + hn::Lanes(kBytes) <= size; i += hn::Lanes(kBytes)) {
    const auto a = hn::BitCast(kPairs, hn::LoadU(kBytes, first + i));
    const auto b = hn::BitCast(kPairs, hn::LoadU(kBytes, second + i));
    const auto swapped = hn::And(hn::Xor(hn::ShiftRight<4>(a), b), low);
    hn::StoreU(hn::BitCast(kBytes, hn::Xor(a, hn::ShiftLeft<4>(swapped))), kBytes, lows + i);
    hn::StoreU(hn::BitCast(kBytes, hn::Xor(b, swapped)), kBytes, highs + i);
  }
  for (; i < size; ++i) {
    const int swapped = (first[i] >> 4 ^ second[i]) & 15;
    lows[i] = static_cast<uint8_t>(first[i] ^ swapped << 4);
    highs[i] = static_cast<uint8_t>(second[i] ^ swapped);
  }
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace ferry {
namespace {

FERRY_DISPATCH(unpack_nibbles);
FERRY_DISPATCH(unpack_any_width);
FERRY_DISPATCH(pair_rows);

const uint8_t* numbers(const std::byte* bytes) { return reinterpret_cast<const uint8_t*>(bytes); }
uint8_t* numbers(std::byte* bytes) { return reinterpret_cast<uint8_t*>(bytes); }

}  // namespace

void unpack_bit_fields(const std::byte* in, size_t count, uint32_t bits, uint8_t* out) {
  bits == 4 ? unpack_nibbles(numbers(in), count, false, out) : unpack_any_width(numbers(in), count, bits, out);
}

void unpack_high_nibbles_first(const std::byte* in, size_t count, uint8_t* out) {
  unpack_nibbles(numbers(in), count, true, out);
}

void unpack_padded_words(const std::byte* in, size_t count, uint32_t bits, uint8_t* out) {
  const uint32_t per_word = 32 / bits;
  for (size_t i = 0; i < count; i += per_word, in += 4) {
    const auto word = load<uint32_t>(in);
    for (uint32_t k = 0; k < per_word; ++k) out[i + k] = static_cast<uint8_t>(word >> k * bits & ((1U << bits) - 1));
  }
}

void pair_nibbles(const std::byte* first, const std::byte* second, size_t size, std::byte* lows, std::byte* highs) {
  pair_rows(numbers(first), numbers(second), size, numbers(lows), numbers(highs));
}

uint64_t count_set_bits(const std::byte* in, uint64_t bits) {
  int64_t count = 0;
  for (; bits >= 64; bits -= 64, in += 8) count += std::popcount(load<uint64_t>(in));
  for (uint64_t i = 0; i < bits; ++i) count += static_cast<int>(in[i / 8]) >> i % 8 & 1;
  return static_cast<uint64_t>(count);
}

}  // namespace ferry
#endif
