// ggml's IQ2 and IQ3 blocks, in which the magnitudes of eight or four values are a point of a grid.
#include <algorithm>
#include <limits>

#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "encodings/ggml_tables.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_grid.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "encodings/ggml_batch-inl.h"
#include "kernels/codes-inl.h"
#include "kernels/grid_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

// Expands two sets of seven stored sign bits, in the low 14 bits, to 16 signs.
HWY_INLINE uint32_t with_parity(uint32_t sevens) {
  return kSignsWithParity[sevens & 127] | uint32_t{kSignsWithParity[sevens >> 7 & 127]} << 8;
}

HWY_INLINE Codes signed_by(Codes magnitudes, uint32_t signs) {
  const Codes negative = spread_bits(signs);
  return hn::Sub(hn::Xor(magnitudes, negative), negative);
}

HWY_INLINE void store_iq2(float* out, uint64_t first, uint64_t second, uint32_t signs, float scale,
                          uint32_t group_scale) {
  store_scaled(out, signed_by(codes_from(first, second), signs), odd_multiple(scale, group_scale & 15) * 0.125F);
}

FERRY_BLOCK_DECODER(decode_iq2_xxs, BlockIQ2_XXS) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint8_t* indexes = block.groups[i / 2].indexes + i % 2 * 2;
    const uint32_t packed = block.groups[i / 2].signs_and_scale.get();
    store_iq2(out + 16 * i, kIq2XxsGrid[indexes[0]], kIq2XxsGrid[indexes[1]], with_parity(packed >> (i % 2 * 14)),
              scale, packed >> 28);
  }
}

FERRY_BLOCK_DECODER(decode_iq2_xs, BlockIQ2_XS) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t first = block.entries[2 * i].get();
    const uint32_t second = block.entries[2 * i + 1].get();
    store_iq2(out + 16 * i, kIq2XsGrid[first & 511], kIq2XsGrid[second & 511],
              with_parity(first >> 9 | second >> 9 << 7), scale, uint32_t{block.groups[i / 2]} >> (i % 2 * 4));
  }
}

FERRY_BLOCK_DECODER(decode_iq2_s, BlockIQ2_S) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t high = uint32_t{block.high_bits[i / 2]} >> (i % 2 * 4);
    store_iq2(out + 16 * i, kIq2SGrid[block.indexes[2 * i] | (high & 3) << 8],
              kIq2SGrid[block.indexes[2 * i + 1] | (high >> 2 & 3) << 8], block.signs[i].get(), scale,
              uint32_t{block.groups[i / 2]} >> (i % 2 * 4));
  }
}

// Returns the 16 magnitudes of four grid entries. Bit i of `high` is the ninth bit of index i.
HWY_INLINE Codes iq3_magnitudes(const uint32_t* grid, const uint8_t* indexes, uint32_t high) {
  uint64_t entries[4];
  for (size_t i = 0; i < 4; ++i) entries[i] = grid[indexes[i] | (high >> i & 1) << 8];
  return codes_from(entries[0] | entries[1] << 32, entries[2] | entries[3] << 32);
}

FERRY_BLOCK_DECODER(decode_iq3_xxs, BlockIQ3_XXS) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t packed = block.signs_and_scale[i / 2].get();
    const Codes magnitudes = iq3_magnitudes(kIq3XxsGrid.data(), block.indexes + 4 * i, 0);
    store_scaled(out + 16 * i, signed_by(magnitudes, with_parity(packed >> (i % 2 * 14))),
                 odd_multiple(scale, packed >> 28) * 0.25F);
  }
}

FERRY_BLOCK_DECODER(decode_iq3_s, BlockIQ3_S) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t high = uint32_t{block.high_bits[i / 2]} >> (i % 2 * 4);
    const Codes magnitudes = iq3_magnitudes(kIq3SGrid.data(), block.indexes + 4 * i, high);
    store_scaled(out + 16 * i, signed_by(magnitudes, block.signs[i].get()),
                 odd_multiple(scale, block.groups[i / 4] >> (i / 2 % 2 * 4) & 15));
  }
}

constexpr GridRules kIq2XxsRules{.dimensions = 8,
                                 .group_size = 32,
                                 .distances = 2,
                                 .steps = 6,
                                 .step = 0.1F,
                                 .has_even_signs = true,
                                 .negligible = kNegligible,
                                 .reround = Reround::kAll,
                                 .fits_peak = true};
constexpr GridRules kIq2XsRules{.dimensions = 8,
                                .group_size = 16,
                                .distances = 2,
                                .steps = 9,
                                .step = 0.1F,
                                .has_even_signs = true,
                                .negligible = kNegligible};
constexpr GridRules kIq2SRules{.dimensions = 8,
                               .group_size = 16,
                               .distances = 1,
                               .steps = 9,
                               .step = 0.1F,
                               .has_even_signs = false,
                               .negligible = 1e-8F};
constexpr GridRules kIq3XxsRules{.dimensions = 4,
                                 .group_size = 32,
                                 .distances = 2,
                                 .steps = 15,
                                 .step = 0.2F,
                                 .has_even_signs = true,
                                 .negligible = 1e-8F};
constexpr GridRules kIq3SRules{.dimensions = 4,
                               .group_size = 32,
                               .distances = 3,
                               .steps = 9,
                               .step = 0.2F,
                               .has_even_signs = false,
                               .negligible = std::numeric_limits<float>::denorm_min(),
                               .reround = Reround::kAllIfAnyMoved};

// Fits one block in each lane and writes its scale. It then gives each lane's other fields, for a type to pack.
template <const GridRules& Rules>
class GridFields {
 public:
  // ggml multiplies the block's scale by `correction`, which it found by experiment.
  template <class Block>
  HWY_INLINE GridFields(const Grid& grid, const Floats* values, const Floats* weights, float correction,
                        Blocks<Block> out)
      : grid_(grid) {
    Floats scales[kGroups];
    for (size_t i = 0; i < kGroups; ++i) {
      GridSearch<Rules>::fit_group(grid, values + i * Rules.group_size, weights + i * Rules.group_size, i, fit_);
      scales[i] = fit_.scales.load(i);
    }
    const Floats largest = largest_magnitude(scales, kGroups);
    const Floats unit = largest / splat(31);
    for (size_t i = 0; i < kGroups; ++i) codes_.store(i, odd_multiple_code(scales[i], unit, 15));
    for (size_t lane = 0; lane < kLanes; ++lane) out.of_lane(lane) = {};
    out.put(&Block::scale, unit * splat(correction));
    largest_.store(0, largest);
  }

  HWY_INLINE bool has_scale(size_t lane) const { return largest_(0, lane) != 0; }
  HWY_INLINE bool is_skipped(size_t group, size_t lane) const { return fit_.skipped(group, lane) != 0; }
  HWY_INLINE uint32_t index(size_t point, size_t lane) const {
    return grid_.index(fit_.points[point / kPoints](point % kPoints, lane));
  }
  // Returns the signs of values 8 * i to 8 * i + 7.
  HWY_INLINE uint32_t signs(size_t i, size_t lane) const { return static_cast<uint32_t>(fit_.signs(i, lane)); }

  // Returns the scale codes of groups 2 * i and 2 * i + 1.
  HWY_INLINE uint8_t code_pair(size_t i, size_t lane) const {
    return static_cast<uint8_t>(codes_(2 * i, lane) | codes_(2 * i + 1, lane) << 4);
  }

  // Returns the word in which the XXS types keep the signs and the scale code of 32 values.
  HWY_INLINE uint32_t signs_and_code(size_t group, size_t lane) const {
    auto word = static_cast<uint32_t>(codes_(group, lane));
    for (size_t i = 4; i-- > 0;) word = word << 7 | signs(4 * group + i, lane);
    return word;
  }

 private:
  static constexpr size_t kGroups = kLaneValues / Rules.group_size;
  static constexpr size_t kPoints = Rules.group_size / Rules.dimensions;

  const Grid& grid_;
  typename GridSearch<Rules>::Fit fit_;
  LaneArray<int32_t, kGroups> codes_;
  LaneArray<float, 1> largest_;
};

void search_iq2_xxs(const Floats* values, const Floats* weights, Blocks<BlockIQ2_XXS> out) {
  const GridFields<kIq2XxsRules> fields(grid_of<kIq2XxsGrid, kIq2XxsRules.distances>(), values, weights, 1, out);
  for (size_t lane = 0; lane < kLanes; ++lane) {
    if (!fields.has_scale(lane)) continue;
    auto& groups = out.of_lane(lane).groups;
    for (size_t i = 0; i < 32; ++i) groups[i / 4].indexes[i % 4] = static_cast<uint8_t>(fields.index(i, lane));
    for (size_t i = 0; i < 8; ++i) groups[i].signs_and_scale.set(fields.signs_and_code(i, lane));
  }
}

void search_iq2_xs(const Floats* values, const Floats* weights, Blocks<BlockIQ2_XS> out) {
  const GridFields<kIq2XsRules> fields(grid_of<kIq2XsGrid, kIq2XsRules.distances>(), values, weights, 1, out);
  for (size_t lane = 0; lane < kLanes; ++lane) {
    if (!fields.has_scale(lane)) continue;
    BlockIQ2_XS& block = out.of_lane(lane);
    for (size_t i = 0; i < 32; ++i) block.entries[i].set(fields.index(i, lane) | fields.signs(i, lane) << 9);
    for (size_t i = 0; i < 8; ++i) block.groups[i] = fields.code_pair(i, lane);
  }
}

void search_iq2_s(const Floats* values, const Floats* weights, Blocks<BlockIQ2_S> out) {
  const GridFields<kIq2SRules> fields(grid_of<kIq2SGrid, kIq2SRules.distances>(), values, weights, 0.9875F, out);
  for (size_t lane = 0; lane < kLanes; ++lane) {
    BlockIQ2_S& block = out.of_lane(lane);
    for (size_t i = 0; i < 8; ++i) {
      uint32_t high_bits = 0;
      for (size_t k = 0; k < 4; ++k) {
        const uint32_t index = fields.index(4 * i + k, lane);
        block.indexes[4 * i + k] = static_cast<uint8_t>(index);
        high_bits |= index >> 8 << 2 * k;
      }
      block.high_bits[i] = static_cast<uint8_t>(high_bits);
      block.groups[i] = fields.code_pair(i, lane);
    }
    for (size_t i = 0; i < 16; ++i) block.signs[i].set(fields.signs(2 * i, lane) | fields.signs(2 * i + 1, lane) << 8);
  }
}

void search_iq2_s_unweighted(const Floats* values, Blocks<BlockIQ2_S> out) {
  const Floats sigma2 = sum_of_squares(values, kLaneValues) * splat(2.0F / kLaneValues);
  Floats weights[kLaneValues];
  for (size_t i = 0; i < kLaneValues; ++i) weights[i] = splat(0.25F) * sigma2 + values[i] * values[i];
  search_iq2_s(values, weights, out);
}

void search_iq3_xxs(const Floats* values, const Floats* weights, Blocks<BlockIQ3_XXS> out) {
  const GridFields<kIq3XxsRules> fields(grid_of<kIq3XxsGrid, kIq3XxsRules.distances>(), values, weights, 1.0125F, out);
  for (size_t lane = 0; lane < kLanes; ++lane) {
    if (!fields.has_scale(lane)) continue;
    BlockIQ3_XXS& block = out.of_lane(lane);
    for (size_t i = 0; i < 64; ++i) block.indexes[i] = static_cast<uint8_t>(fields.index(i, lane));
    for (size_t i = 0; i < 8; ++i) block.signs_and_scale[i].set(fields.signs_and_code(i, lane));
  }
}

void search_iq3_s(const Floats* values, const Floats* weights, Blocks<BlockIQ3_S> out) {
  const GridFields<kIq3SRules> fields(grid_of<kIq3SGrid, kIq3SRules.distances>(), values, weights, 1.033F, out);
  for (size_t lane = 0; lane < kLanes; ++lane) {
    BlockIQ3_S& block = out.of_lane(lane);
    // ggml leaves no room for the indexes and signs of a group of zeros, so those of later groups move forward.
    for (size_t group = 0, place = 0; group < 8; ++group) {
      if (fields.is_skipped(group, lane)) continue;
      uint32_t high_bits = 0;
      for (size_t k = 0; k < 8; ++k) {
        const uint32_t index = fields.index(8 * group + k, lane);
        block.indexes[8 * place + k] = static_cast<uint8_t>(index);
        high_bits |= index >> 8 << k;
      }
      block.high_bits[group] = static_cast<uint8_t>(high_bits);
      for (size_t k = 0; k < 2; ++k) {
        const size_t first = 4 * group + 2 * k;
        block.signs[2 * place + k].set(fields.signs(first, lane) | fields.signs(first + 1, lane) << 8);
      }
      ++place;
    }
    for (size_t i = 0; i < 4; ++i) block.groups[i] = fields.code_pair(i, lane);
  }
}

FERRY_ENCODER(encode_iq2_s, BlockIQ2_S, search_iq2_s_unweighted);
FERRY_ENCODER(encode_iq3_xxs, BlockIQ3_XXS, weigh_by_squares<BlockIQ3_XXS, search_iq3_xxs>);
FERRY_ENCODER(encode_iq3_s, BlockIQ3_S, weigh_by_squares<BlockIQ3_S, search_iq3_s>);
FERRY_WEIGHTED_ENCODER(encode_iq2_xxs_weighted, BlockIQ2_XXS, Sigma2::kOfBlock, search_iq2_xxs);
FERRY_WEIGHTED_ENCODER(encode_iq2_xs_weighted, BlockIQ2_XS, Sigma2::kOfBlock, search_iq2_xs);
FERRY_WEIGHTED_ENCODER(encode_iq2_s_weighted, BlockIQ2_S, Sigma2::kTwiceOfBlock, search_iq2_s);
FERRY_WEIGHTED_ENCODER(encode_iq3_xxs_weighted, BlockIQ3_XXS, Sigma2::kTwiceOfBlock, search_iq3_xxs);
FERRY_WEIGHTED_ENCODER(encode_iq3_s_weighted, BlockIQ3_S, Sigma2::kTwiceOfBlock, search_iq3_s);

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(decode_iq2_xxs);
FERRY_DISPATCH(decode_iq2_xs);
FERRY_DISPATCH(decode_iq2_s);
FERRY_DISPATCH(decode_iq3_xxs);
FERRY_DISPATCH(decode_iq3_s);
FERRY_DISPATCH(encode_iq2_s);
FERRY_DISPATCH(encode_iq3_xxs);
FERRY_DISPATCH(encode_iq3_s);
FERRY_DISPATCH(encode_iq2_xxs_weighted);
FERRY_DISPATCH(encode_iq2_xs_weighted);
FERRY_DISPATCH(encode_iq2_s_weighted);
FERRY_DISPATCH(encode_iq3_xxs_weighted);
FERRY_DISPATCH(encode_iq3_s_weighted);

namespace {

// Adds to `outcome` the IQ3_S blocks in which a group of zeros comes before other values, which `search_iq3_s` then
// moves forward, as ggml does.
Outcome with_damaged_blocks(Outcome outcome, const float* values, size_t count) {
  const auto are_zeros = [](const float* begin, const float* end) {
    return std::all_of(begin, end, [](float value) { return value == 0; });
  };
  for (const float* block = values; block < values + count; block += 256) {
    const float* group = block;
    while (group < block + 256 && !are_zeros(group, group + 32)) group += 32;
    if (!are_zeros(group, block + 256)) ++outcome.damaged_blocks;
  }
  return outcome;
}

constexpr Encoders kIq3SEncoders{[](const float* in, size_t count, std::byte* out) {
                                   return with_damaged_blocks(encode_iq3_s(in, count, out), in, count);
                                 },
                                 [](const WeightedRows& rows, std::byte* out) {
                                   return with_damaged_blocks(encode_iq3_s_weighted(rows, out), rows.values,
                                                              rows.count * rows.columns);
                                 }};

}  // namespace

constexpr EncodingSpec kIQ2_XXS =
    block_spec<BlockIQ2_XXS>("iq2_xxs", decode_iq2_xxs, {nullptr, encode_iq2_xxs_weighted}, {0, 2, 1}, {2, 4, 16});
constexpr EncodingSpec kIQ2_XS =
    block_spec<BlockIQ2_XS>("iq2_xs", decode_iq2_xs, {nullptr, encode_iq2_xs_weighted}, {0, 2, 33});
constexpr EncodingSpec kIQ2_S =
    block_spec<BlockIQ2_S>("iq2_s", decode_iq2_s, {encode_iq2_s, encode_iq2_s_weighted}, {0, 2, 1});
constexpr EncodingSpec kIQ3_XXS = block_spec<BlockIQ3_XXS>(
    "iq3_xxs", decode_iq3_xxs, {encode_iq3_xxs, encode_iq3_xxs_weighted}, {0, 2, 1}, {66, 4, 8});
constexpr EncodingSpec kIQ3_S = block_spec<BlockIQ3_S>("iq3_s", decode_iq3_s, kIq3SEncoders, {0, 2, 1});

}  // namespace ferry
#endif
