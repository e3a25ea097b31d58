#include "feedback/grid_types.h"

#include "base/bytes.h"
#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "encodings/ggml_tables.h"

namespace ferry {
namespace {

uint16_t leading_scale(const std::byte* block) { return load<uint16_t>(block); }
void set_leading_scale(std::byte* block, uint16_t bits) { store(block, bits); }

uint16_t iq1_m_scale(const std::byte* bytes) {
  const auto& block = *reinterpret_cast<const BlockIQ1_M*>(bytes);
  uint32_t bits = 0;
  for (size_t i = 0; i < 4; ++i) bits |= uint32_t{block.groups[i].get()} >> 12 << 4 * i;
  return static_cast<uint16_t>(bits);
}

void set_iq1_m_scale(std::byte* bytes, uint16_t bits) {
  auto& block = *reinterpret_cast<BlockIQ1_M*>(bytes);
  for (size_t i = 0; i < 4; ++i) block.groups[i].set(uint32_t{bits} >> 4 * i << 12);
}

// Writes the low bytes of the first `count` indexes. Returns their other bits side by side, `width` for each index.
uint32_t split_indexes(const GridStrip& fields, size_t count, size_t width, uint8_t* low_bytes) {
  uint32_t high_bits = 0;
  for (size_t i = 0; i < count; ++i) {
    low_bytes[i] = static_cast<uint8_t>(fields.indexes[i]);
    high_bits |= fields.indexes[i] >> 8 << width * i;
  }
  return high_bits;
}

void pack_sign_bytes(const GridStrip& fields, Unaligned<uint16_t>* pairs) {
  for (size_t i = 0; i < 2; ++i) pairs[i].set(fields.signs[2 * i] | fields.signs[2 * i + 1] << 8);
}

// Returns the word in which the XXS types keep a strip's signs and scale code.
uint32_t xxs_signs_and_code(const GridStrip& fields) {
  uint32_t word = fields.codes[0];
  for (size_t i = kStripOctets; i-- > 0;) word = word << 7 | (fields.signs[i] & 127);
  return word;
}

uint8_t iq2_code_pair(const GridStrip& fields) { return static_cast<uint8_t>(fields.codes[0] | fields.codes[2] << 4); }

void pack_iq1_s(const GridStrip& fields, size_t strip, std::byte* bytes) {
  auto& block = *reinterpret_cast<BlockIQ1_S*>(bytes);
  const uint32_t high_bits = split_indexes(fields, 4, 3, block.indexes + 4 * strip);
  block.groups[strip].set(high_bits | fields.codes[0] << 12 | fields.signs[0] << 15);
}

void pack_iq1_m(const GridStrip& fields, size_t strip, std::byte* bytes) {
  auto& block = *reinterpret_cast<BlockIQ1_M*>(bytes);
  uint32_t nibbles = split_indexes(fields, 4, 4, block.indexes + 4 * strip);
  for (size_t i = 0; i < kStripOctets; ++i) nibbles |= fields.signs[i] << (4 * i + 3);
  store(block.high_bits + 2 * strip, static_cast<uint16_t>(nibbles));
  auto& shared = block.groups[strip / 2];
  shared.set(shared.get() | (fields.codes[0] | fields.codes[2] << 3) << strip % 2 * 6);
}

void pack_iq2_xxs(const GridStrip& fields, size_t strip, std::byte* bytes) {
  auto& group = reinterpret_cast<BlockIQ2_XXS*>(bytes)->groups[strip];
  split_indexes(fields, 4, 0, group.indexes);
  group.signs_and_scale.set(xxs_signs_and_code(fields));
}

void pack_iq2_xs(const GridStrip& fields, size_t strip, std::byte* bytes) {
  auto& block = *reinterpret_cast<BlockIQ2_XS*>(bytes);
  for (size_t i = 0; i < 4; ++i) block.entries[4 * strip + i].set(fields.indexes[i] | (fields.signs[i] & 127) << 9);
  block.groups[strip] = iq2_code_pair(fields);
}

void pack_iq2_s(const GridStrip& fields, size_t strip, std::byte* bytes) {
  auto& block = *reinterpret_cast<BlockIQ2_S*>(bytes);
  block.high_bits[strip] = static_cast<uint8_t>(split_indexes(fields, 4, 2, block.indexes + 4 * strip));
  pack_sign_bytes(fields, block.signs + 2 * strip);
  block.groups[strip] = iq2_code_pair(fields);
}

void pack_iq3_xxs(const GridStrip& fields, size_t strip, std::byte* bytes) {
  auto& block = *reinterpret_cast<BlockIQ3_XXS*>(bytes);
  split_indexes(fields, 8, 0, block.indexes + 8 * strip);
  block.signs_and_scale[strip].set(xxs_signs_and_code(fields));
}

void pack_iq3_s(const GridStrip& fields, size_t strip, std::byte* bytes) {
  auto& block = *reinterpret_cast<BlockIQ3_S*>(bytes);
  block.high_bits[strip] = static_cast<uint8_t>(split_indexes(fields, 8, 1, block.indexes + 8 * strip));
  pack_sign_bytes(fields, block.signs + 2 * strip);
  block.groups[strip / 2] |= static_cast<uint8_t>(fields.codes[0] << strip % 2 * 4);
}

// clang-format off
constexpr GridType kGridTypes[] = {
    {.spec = &kIQ1_S, .codebook = codebook_of<kIq1Grid>, .signs = GridSigns::kShiftByGroup, .group_octets = 4,
     .top_code = 7, .unit = 1, .peak_level = 1.15F, .mean_level = 0.75F, .gain = 0.09F, .tried_candidates = 3,
     .scale = leading_scale, .set_scale = set_leading_scale, .pack = pack_iq1_s},
    {.spec = &kIQ1_M, .codebook = codebook_of<kIq1Grid>, .signs = GridSigns::kShiftByOctet, .group_octets = 2,
     .top_code = 7, .unit = 1, .peak_level = 1.15F, .mean_level = 0.75F, .gain = 0.08F, .tried_candidates = 2,
     .scale = iq1_m_scale, .set_scale = set_iq1_m_scale, .pack = pack_iq1_m},
    {.spec = &kIQ2_XXS, .codebook = codebook_of<kIq2XxsGrid>, .signs = GridSigns::kEven, .group_octets = 4,
     .top_code = 15, .unit = 0.125F, .peak_level = 41, .mean_level = 21, .gain = 0.045F, .tried_candidates = 6,
     .scale = leading_scale, .set_scale = set_leading_scale, .pack = pack_iq2_xxs},
    {.spec = &kIQ2_XS, .codebook = codebook_of<kIq2XsGrid>, .signs = GridSigns::kEven, .group_octets = 2,
     .top_code = 15, .unit = 0.125F, .peak_level = 41, .mean_level = 22, .gain = 0.035F, .tried_candidates = 5,
     .scale = leading_scale, .set_scale = set_leading_scale, .pack = pack_iq2_xs},
    {.spec = &kIQ2_S, .codebook = codebook_of<kIq2SGrid>, .signs = GridSigns::kFree, .group_octets = 2,
     .top_code = 15, .unit = 0.125F, .peak_level = 41, .mean_level = 22, .gain = 0.025F, .tried_candidates = 5,
     .scale = leading_scale, .set_scale = set_leading_scale, .pack = pack_iq2_s},
    {.spec = &kIQ3_XXS, .codebook = codebook_of<kIq3XxsGrid>, .signs = GridSigns::kEven, .group_octets = 4,
     .top_code = 15, .unit = 0.25F, .peak_level = 56, .mean_level = 26, .gain = 0.012F, .tried_candidates = 6,
     .scale = leading_scale, .set_scale = set_leading_scale, .pack = pack_iq3_xxs},
    {.spec = &kIQ3_S, .codebook = codebook_of<kIq3SGrid>, .signs = GridSigns::kFree, .group_octets = 4,
     .top_code = 15, .unit = 1, .peak_level = 13.6F, .mean_level = 6.3F, .gain = 0.008F, .tried_candidates = 5,
     .scale = leading_scale, .set_scale = set_leading_scale, .pack = pack_iq3_s},
};
// clang-format on

}  // namespace

const GridType* find_grid_type(Encoding encoding) {
  for (const GridType& type : kGridTypes) {
    if (type.spec == &encoding.spec()) return &type;
  }
  return nullptr;
}

}  // namespace ferry
