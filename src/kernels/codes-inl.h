// Helpers for block decoders, which unpack 16 small integers (codes) at a time and scale them into floats.
#if defined(FERRY_KERNELS_CODES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRY_KERNELS_CODES_INL_H
#undef FERRY_KERNELS_CODES_INL_H
#else
#define FERRY_KERNELS_CODES_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

// Codes is a vector of 16 bytes. Arithmetic on the bytes wraps, and `store_scaled` reads them as signed.
constexpr hn::Full128<uint8_t> kCodes;
using Codes = hn::Vec<decltype(kCodes)>;

HWY_INLINE Codes load_codes(const void* bytes) { return hn::LoadU(kCodes, static_cast<const uint8_t*>(bytes)); }

HWY_INLINE Codes all_codes(int value) { return hn::Set(kCodes, static_cast<uint8_t>(value)); }

// Returns the bytes of `first` and then of `second`, each from its lowest byte.
HWY_INLINE Codes codes_from(uint64_t first, uint64_t second) {
  const hn::Full128<uint64_t> words;
  return hn::BitCast(kCodes, hn::InterleaveLower(words, hn::Set(words, first), hn::Set(words, second)));
}

// Returns the `width` bits of each byte that start at bit `shift`.
HWY_INLINE Codes field(Codes bytes, size_t shift, int width) {
  const auto pairs = hn::BitCast(hn::Full128<uint16_t>(), bytes);
  return hn::And(hn::BitCast(kCodes, hn::ShiftRightSame(pairs, static_cast<int>(shift))), all_codes((1 << width) - 1));
}

// Returns codes 16 * group to 16 * group + 15 of a block's 256 two-bit codes. ggml_blocks.h describes this packing,
// which it calls "bit pairs".
HWY_INLINE Codes bit_pairs(const uint8_t (&runs)[2][32], size_t group) {
  return field(load_codes(runs[group / 8] + group % 2 * 16), group % 8 / 2 * 2, 2);
}

// Returns `value` in each byte whose bit `bit` is set, and 0 in the others.
HWY_INLINE Codes where_bit(Codes bytes, size_t bit, int value) {
  return hn::IfThenElseZero(hn::TestBit(bytes, all_codes(1 << bit)), all_codes(value));
}

// Returns all ones in byte i if bit i of `bits` is set, and 0 if it is not.
HWY_INLINE Codes spread_bits(uint32_t bits) {
  const Codes pair = hn::BitCast(kCodes, hn::Set(hn::Full128<uint16_t>(), static_cast<uint16_t>(bits)));
  const Codes repeated = hn::TableLookupBytes(pair, codes_from(0, 0x0101010101010101));
  return hn::VecFromMask(kCodes, hn::TestBit(repeated, codes_from(0x8040201008040201, 0x8040201008040201)));
}

HWY_INLINE Codes minus(Codes codes, int value) { return hn::Sub(codes, all_codes(value)); }

// Writes 16 floats: scale * code, plus the offset if one is given. The product and the sum are rounded separately.
template <class... Offset>
HWY_INLINE void store_scaled(float* out, Codes codes, float scale, Offset... offset) {
  const hn::CappedTag<float, 16> floats;
  const hn::RebindToSigned<decltype(floats)> ints;
  const hn::Full128<int8_t> signed_codes;
  HWY_ALIGN int8_t lanes[16];
  hn::Store(hn::BitCast(signed_codes, codes), signed_codes, lanes);
#pragma GCC unroll 4
  for (size_t i = 0; i < 16; i += hn::MaxLanes(floats)) {
    const auto code = hn::PromoteTo(ints, hn::LoadU(hn::Rebind<int8_t, decltype(ints)>(), lanes + i));
    auto value = hn::Mul(hn::Set(floats, scale), hn::ConvertTo(floats, code));
    ((value = hn::Add(value, hn::Set(floats, offset))), ...);
    hn::StoreU(value, floats, out + i);
  }
}

}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

// Starts the definition of a decoder; the body that follows decodes `block` into `out`.
#undef FERRY_BLOCK_DECODER
#define FERRY_BLOCK_DECODER(name, Block)                                                                   \
  HWY_INLINE void name##_block(const Block& block, float* out);                                            \
  void name(const std::byte* in, size_t count, float* out) {                                               \
    const auto* blocks = reinterpret_cast<const Block*>(in);                                               \
    for (size_t i = 0; i < count / Block::kValues; ++i) name##_block(blocks[i], out + i * Block::kValues); \
  }                                                                                                        \
  HWY_INLINE void name##_block(const Block& block, float* out)

#endif
