// The layouts of the blocks are in ggml_blocks.h.
#include "feedback/level_types.h"

#include <algorithm>

#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"

namespace ferry {
namespace {

// Adds `Width` bits of each code, from bit `From` on, to the byte of the same index, at bit `to`.
template <int Width, int From = 0, size_t Count = kStripColumns>
void deposit(const uint8_t* __restrict codes, size_t to, uint8_t* __restrict bytes) {
  for (size_t i = 0; i < Count; ++i) bytes[i] |= static_cast<uint8_t>((codes[i] >> From & ((1 << Width) - 1)) << to);
}

void deposit_nibbles(const StripCodes& strip, uint8_t* bytes) {
  deposit<4, 0, 16>(strip.codes, 0, bytes);
  deposit<4, 0, 16>(strip.codes + 16, 4, bytes);
}

template <class Block>
void pack_strip(const StripCodes& strip, size_t /*index*/, Block& block) {
  deposit_nibbles(strip, block.nibbles);
  if constexpr (requires { block.fifth_bits; }) {
    uint32_t bits = 0;
    for (size_t i = 0; i < kStripColumns; ++i) bits |= (uint32_t{strip.codes[i]} >> 4) << i;
    block.fifth_bits.set(bits);
  }
}

void pack_strip(const StripCodes& strip, size_t /*index*/, BlockQ8_0& block) {
  for (size_t i = 0; i < kStripColumns; ++i) block.codes[i] = static_cast<int8_t>(strip.codes[i] - 127);
}

void pack_strip(const StripCodes& strip, size_t index, BlockQ2_K& block) {
  deposit<2>(strip.codes, index % 4 * 2, block.pairs[index / 4]);
  for (size_t i = 0; i < 2; ++i)
    block.groups[2 * index + i] = static_cast<uint8_t>(strip.scales[i] | strip.minimums[i] << 4);
}

void pack_strip(const StripCodes& strip, size_t index, BlockQ3_K& block) {
  deposit<2>(strip.codes, index % 4 * 2, block.pairs[index / 4]);
  deposit<1, 2>(strip.codes, index, block.third_bits);
  for (size_t group = 2 * index; group < 2 * index + 2; ++group) {
    const auto stored = static_cast<uint8_t>(strip.scales[group % 2] + 32);
    deposit<4, 0, 1>(&stored, group / 8 * 4, &block.group_nibbles[group % 8]);
    deposit<2, 4, 1>(&stored, group / 4 * 2, &block.group_pairs[group % 4]);
  }
}

template <class Block>
requires std::is_same_v<decltype(Block::groups), SixBitGroups>
void pack_strip(const StripCodes& strip, size_t index, Block& block) {
  deposit<4>(strip.codes, index % 2 * 4, block.nibbles[index / 2]);
  if constexpr (requires { block.fifth_bits; }) deposit<1, 4>(strip.codes, index, block.fifth_bits);
  const auto put = [&](int multiple, uint8_t* firsts, size_t nibble_shift) {
    const auto stored = static_cast<uint8_t>(multiple);
    if (index < 4) return deposit<6, 0, 1>(&stored, 0, firsts + index);
    deposit<4, 0, 1>(&stored, nibble_shift, &block.groups.nibbles.bytes[index - 4]);
    deposit<2, 4, 1>(&stored, 6, &firsts[index - 4]);
  };
  put(strip.scales[0], block.groups.first_scales.bytes, 0);
  put(strip.minimums[0], block.groups.first_minimums.bytes, 4);
}

void pack_strip(const StripCodes& strip, size_t index, BlockQ6_K& block) {
  deposit<4>(strip.codes, index % 4 / 2 * 4, block.nibbles[index / 4] + index % 2 * 32);
  deposit<2, 4>(strip.codes, index % 4 * 2, block.pairs[index / 4]);
  for (size_t i = 0; i < 2; ++i) block.groups[2 * index + i] = static_cast<int8_t>(strip.scales[i]);
}

void pack_strip(const StripCodes& strip, size_t index, BlockIQ4_XS& block) {
  deposit_nibbles(strip, block.nibbles[index]);
  const auto stored = static_cast<uint32_t>(strip.scales[0] + 32);
  block.group_nibbles.set(block.group_nibbles.get() | (stored & 15) << (4 * index));
  block.group_pairs.set(block.group_pairs.get() | (stored >> 4) << (2 * index));
}

template <class Block>
void pack_as(const StripCodes& strip, size_t index, std::byte* block) {
  pack_strip(strip, index, *reinterpret_cast<Block*>(block));
}

using enum LevelType::Levels;

// The searches and the headroom were chosen by the loss on real weights and moments. Q8_0 leaves out the level -128,
// which ggml's dot products cannot negate.
constexpr LevelType kLevelTypes[] = {
    {&kQ4_0, kSymmetric, -8, 7, 32, 0, 0, 0, {16, 6.8F, 9.2F}, 1, pack_as<BlockQ4_0>},
    {&kQ5_0, kSymmetric, -16, 15, 32, 0, 0, 0, {16, 13.8F, 17}, 1, pack_as<BlockQ5_0>},
    {&kQ8_0, kSymmetric, -127, 127, 32, 0, 0, 0, {8, 120, 127.4F}, 1, pack_as<BlockQ8_0>},
    {&kQ4_1, kAffine, 0, 15, 32, 0, 0, 0, {24, -0.7F, 0.6F}, 1, pack_as<BlockQ4_1>},
    {&kQ5_1, kAffine, 0, 31, 32, 0, 0, 0, {24, -1, 0.5F}, 1, pack_as<BlockQ5_1>},
    {&kIQ4_NL, kIq4, 0, 15, 32, 0, 0, 0, {16, 100, 145}, 1, pack_as<BlockIQ4_NL>},
    {&kIQ4_XS, kIq4, 0, 15, 32, -32, 31, 0, {16, 100, 145}, 1.1F, pack_as<BlockIQ4_XS>},
    {&kQ2_K, kAffine, 0, 3, 16, 0, 15, 80, {24, -0.2F, 0.8F}, 1, pack_as<BlockQ2_K>},
    {&kQ3_K, kSymmetric, -4, 3, 16, -32, 31, 108, {16, 3.2F, 5.2F}, 1.1F, pack_as<BlockQ3_K>},
    {&kQ4_K, kAffine, 0, 15, 32, 0, 63, 0, {24, -0.7F, 0.6F}, 1.1F, pack_as<BlockQ4_K>},
    {&kQ5_K, kAffine, 0, 31, 32, 0, 63, 0, {24, -1, 0.5F}, 1.1F, pack_as<BlockQ5_K>},
    {&kQ6_K, kSymmetric, -32, 31, 16, -128, 127, 208, {16, 26, 32.6F}, 1.1F, pack_as<BlockQ6_K>},
};

}  // namespace

const LevelType* find_level_type(Encoding encoding) {
  const auto* found = std::ranges::find(kLevelTypes, &encoding.spec(), &LevelType::spec);
  return found == std::end(kLevelTypes) ? nullptr : found;
}

}  // namespace ferry
