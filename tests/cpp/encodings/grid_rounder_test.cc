// Tests the rounder of the IQ1, IQ2 and IQ3 types on one tile of blocks, with no feedback between strips.
#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "encodings/ggml_tables.h"
#include "feedback/grid_types.h"
#include "feedback/strip_rounder.h"
#include "kernels/minifloat.h"
#include "support.h"

namespace ferry::test {
namespace {

using GridRounders = OnEveryTarget;
INSTANTIATE_ON_EVERY_TARGET(GridRounders);

constexpr const char* kGridNames[] = {"iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"};
constexpr size_t kGridColumns = 256;
constexpr size_t kGridTile = kTileRows * kGridColumns;

struct RoundedTile {
  Bytes bytes;
  std::vector<float> values;  // Row by row, as the rounder reported them.
};

// `weights` and `targets` hold 16 rows of one block. Every strip has the same `moments`.
RoundedTile round_grid_tile(Encoding encoding, std::span<const float> weights, std::span<const float> targets,
                            const std::vector<float>& moments) {
  RoundedTile tile{Bytes(encoding.nbytes(kGridTile)), std::vector<float>(kGridTile)};
  TileBlocks blocks;
  for (size_t row = 0; row < kTileRows; ++row) blocks[row] = &tile.bytes[row * encoding.block_bytes()];
  const auto by_column = [](size_t i) { return i % kGridColumns * kTileRows + i / kGridColumns; };
  alignas(64) float in[kGridTile];
  alignas(64) float out[kGridTile];

  const auto rounder = grid_rounder(encoding);
  for (size_t i = 0; i < kGridTile; ++i) in[by_column(i)] = weights[i];
  EXPECT_TRUE(rounder->start_blocks(in, blocks));
  for (size_t i = 0; i < kGridTile; ++i) in[by_column(i)] = targets[i];
  rounder->use_moments(moments.data());
  for (const size_t strip : {5U, 0U, 7U, 2U, 3U, 1U, 6U, 4U}) {
    const size_t first = strip * kStripColumns * kTileRows;
    EXPECT_TRUE(rounder->round(in + first, strip, blocks, out + first));
  }
  for (size_t i = 0; i < kGridTile; ++i) tile.values[i] = out[by_column(i)];
  return tile;
}

std::vector<float> decode_grid_tile(Encoding encoding, const Bytes& bytes) {
  std::vector<float> values(kGridTile);
  encoding.spec().decode(bytes.data(), kGridTile, values.data());
  return values;
}

template <class Entry>
std::vector<float> strip_matrix(Entry entry) {
  std::vector<float> matrix(kStripColumns * kStripColumns);
  for (size_t i = 0; i < matrix.size(); ++i) matrix[i] = entry(i / kStripColumns, i % kStripColumns);
  return matrix;
}

// The importances differ by a factor of up to 9, and one column outweighs all the others.
float column_root(size_t column) { return column == 13 ? 32 : static_cast<float>(1 + column * column % 7 % 3); }

// Returns moments in which columns that are `n` apart have the correlation `correlation` to the power of `n`.
std::vector<float> chained_moments(float correlation) {
  return strip_matrix([&](size_t i, size_t j) {
    float entry = column_root(i) * column_root(j);
    for (size_t k = std::min(i, j); k < std::max(i, j); ++k) entry *= correlation;
    return entry;
  });
}

double grid_tile_loss(std::span<const float> targets, std::span<const float> values, std::span<const float> moments) {
  double loss = 0;
  for (size_t i = 0; i < targets.size(); ++i) {
    const size_t first = i - i % kStripColumns;
    for (size_t j = 0; j < kStripColumns; ++j) {
      loss += double{targets[i] - values[i]} * moments[i % kStripColumns * kStripColumns + j] *
              (targets[first + j] - values[first + j]);
    }
  }
  return loss;
}

TEST(OctetMetric, SplitsTheLossAmongTheOctets) {
  const std::vector<float> moments = chained_moments(-0.8F);
  OctetMetric metric;
  metric.set(moments.data());
  const std::vector<float> errors = gaussian(kStripColumns, 1);
  std::vector<float> fed = errors;
  for (size_t j = 0; j < kStripColumns; ++j) {
    for (size_t i = 0; i < j / kOctet * kOctet; ++i) fed[j] += errors[i] * metric.feedback[j][i];
  }
  double sum = 0;
  for (size_t j = 0; j < kStripColumns; ++j) {
    for (size_t k = 0; k < kOctet; ++k) sum += fed[j] * metric.blocks[j][k] * fed[j / kOctet * kOctet + k];
  }
  const double loss = grid_tile_loss(errors, std::vector<float>(kStripColumns), moments);
  EXPECT_NEAR(sum * std::ranges::max(moments) / loss, 1, 1e-3);
}

// Returns the least loss of eight values at one scale, by trying every entry of `grid` with every choice of signs that
// could win. `shift` is 0 unless the type is IQ1.
float least_octet_loss(const GridType& type, std::span<const int8_t> grid, const float* values, const float* weights,
                       float scale, float shift) {
  constexpr float kNever = std::numeric_limits<float>::infinity();
  const size_t dimensions = type.codebook().dimensions();
  std::array<float, 2> least = {0, kNever};  // With no sign flipped, and with one.
  for (size_t first = 0; first < kOctet; first += dimensions) {
    std::array<float, 2> own = {kNever, kNever};
    for (size_t entry = 0; entry < grid.size(); entry += dimensions) {
      float loss = 0;
      float flip = kNever;
      for (size_t i = first; i < first + dimensions; ++i) {
        const float value = shift == 0 ? std::abs(values[i]) : values[i];
        const float level = scale * (static_cast<float>(grid[entry + i - first]) + shift);
        loss += weights[i] * (value - level) * (value - level);
        flip = std::min(flip, 4 * weights[i] * value * level);
      }
      own = {std::min(own[0], loss), std::min(own[1], loss + flip)};
    }
    least = {least[0] + own[0], std::min(least[0] + own[1], least[1] + own[0])};
  }
  const bool is_odd = std::count_if(values, values + kOctet, [](float value) { return value < 0; }) % 2 != 0;
  return least[type.signs == GridSigns::kEven && is_odd ? 1 : 0];
}

float least_group_loss(const GridType& type, std::span<const int8_t> grid, const float* values, const float* weights,
                       float block_scale) {
  const bool shifts = type.signs == GridSigns::kShiftByGroup || type.signs == GridSigns::kShiftByOctet;
  float least = std::numeric_limits<float>::infinity();
  for (int code = 0; code <= type.top_code; ++code) {
    const float scale = block_scale * type.unit * static_cast<float>(2 * code + 1);
    float all_up = 0;
    float all_down = 0;
    float mixed = 0;
    for (size_t i = 0; i < type.group_octets * kOctet; i += kOctet) {
      const float up = least_octet_loss(type, grid, values + i, weights + i, scale, shifts ? 0.125F : 0);
      const float down = shifts ? least_octet_loss(type, grid, values + i, weights + i, scale, -0.125F) : up;
      all_up += up;
      all_down += down;
      mixed += std::min(up, down);
    }
    least = std::min(least, type.signs == GridSigns::kShiftByOctet ? mixed : std::min(all_up, all_down));
  }
  return least;
}

// With diagonal moments, the best bytes for a block's scale can be found by trying them all.
TEST(GridRounder, ComesCloseToAnExhaustiveScalarSearch) {
  const auto bytes_of = [](const auto& grid) {
    return std::span(reinterpret_cast<const int8_t*>(grid.data()), sizeof(grid));
  };
  const std::span<const int8_t> grids[] = {bytes_of(kIq1Grid),   bytes_of(kIq1Grid),  bytes_of(kIq2XxsGrid),
                                           bytes_of(kIq2XsGrid), bytes_of(kIq2SGrid), bytes_of(kIq3XxsGrid),
                                           bytes_of(kIq3SGrid)};
  const std::vector<float> weights = gaussian(kGridTile, 2);
  const std::vector<float> moments = chained_moments(0);
  OctetMetric metric;
  metric.set(moments.data());
  for (size_t i = 0; i < std::size(grids); ++i) {
    const Encoding encoding = Encoding::parse(kGridNames[i]);
    const GridType& type = *find_grid_type(encoding);
    const RoundedTile tile = round_grid_tile(encoding, weights, weights, moments);
    double found = 0;
    double least = 0;
    for (size_t row = 0; row < kTileRows; ++row) {
      const size_t first = row * kGridColumns + row % 8 * kStripColumns;
      float aims[kStripColumns];
      for (size_t j = 0; j < kStripColumns; ++j) {
        aims[j] = weights[first + j] * (1 + type.gain * metric.coarseness[j]);
        found += metric.diagonal[j] * std::pow(aims[j] - tile.values[first + j], 2);
      }
      const float scale = half_to_float(type.scale(&tile.bytes[row * encoding.block_bytes()]));
      for (size_t j = 0; j < kStripColumns; j += type.group_octets * kOctet) {
        least += least_group_loss(type, grids[i], aims + j, metric.diagonal + j, scale);
      }
    }
    EXPECT_GT(found / least, 0.9999) << kGridNames[i];
    EXPECT_LT(found / least, 1.02) << kGridNames[i];
  }
}

TEST(GridRounder, LosesLessThanAnImportanceMatrixDoes) {
  const std::vector<float> weights = gaussian(kGridTile, 3);
  std::vector<float> importance(kGridColumns);
  for (size_t j = 0; j < kGridColumns; ++j) importance[j] = std::pow(column_root(j % kStripColumns), 2.0F);
  for (const char* name : kGridNames) {
    const Encoding encoding = Encoding::parse(name);
    Bytes bytes(encoding.nbytes(kGridTile));
    encoding.spec().encode_weighted({weights.data(), kTileRows, kGridColumns, importance.data()}, bytes.data());
    for (const auto& [correlation, share] : {std::pair(0.0F, 0.95), std::pair(0.9F, 0.85)}) {
      const std::vector<float> moments = chained_moments(correlation);
      const double loss = grid_tile_loss(weights, round_grid_tile(encoding, weights, weights, moments).values, moments);
      EXPECT_LT(loss / grid_tile_loss(weights, decode_grid_tile(encoding, bytes), moments), share)
          << name << " " << correlation;
    }
  }
}

TEST(GridRounder, KeepsTheSizeOfTheWeights) {
  const std::vector<float> identity = strip_matrix([](size_t i, size_t j) { return i == j ? 1.0F : 0; });
  for (const char* name : kGridNames) {
    // The smaller size puts the blocks' scales among f16's subnormals.
    for (const float size : {1.0F, 2e-5F}) {
      std::vector<float> weights = gaussian(kGridTile, 4);
      for (float& weight : weights) weight *= size;
      const RoundedTile tile = round_grid_tile(Encoding::parse(name), weights, weights, identity);
      const double slope = std::inner_product(weights.begin(), weights.end(), tile.values.begin(), 0.0) /
                           std::inner_product(weights.begin(), weights.end(), weights.begin(), 0.0);
      EXPECT_NEAR(slope, 1, name[2] == '1' ? 0.2 : name[2] == '2' ? 0.09 : 0.03) << name << " " << size;
    }
  }
}

// The inputs are made without the standard library's distributions, which differ between its versions.
TEST_P(GridRounders, GiveTheSameBytesOnEveryCpu) {
  constexpr uint32_t kChecksums[] = {4164884570, 1612120870, 1008504422, 3598442351,
                                     1017818727, 2217086323, 3021568817};
  std::mt19937 random(5);
  std::vector<float> weights(kGridTile);
  for (float& weight : weights) {
    for (int i = 0; i < 3; ++i) weight += static_cast<float>(random() % 1001) - 500;
  }
  for (size_t i = 0; i < std::size(kGridNames); ++i) {
    const RoundedTile tile = round_grid_tile(Encoding::parse(kGridNames[i]), weights, weights, chained_moments(0.5F));
    uint32_t checksum = 0;
    for (const std::byte byte : tile.bytes) checksum = checksum * 31 + std::to_integer<uint32_t>(byte);
    EXPECT_EQ(checksum, kChecksums[i]) << kGridNames[i];
  }
}

std::vector<std::vector<float>> awkward_strip_moments() {
  const std::vector<float> noise = gaussian(kStripColumns * kStripColumns, 6);
  return {chained_moments(0.5F),
          chained_moments(1),
          chained_moments(-3),
          noise,
          strip_matrix([](size_t, size_t) { return 0.0F; }),
          strip_matrix([](size_t, size_t) { return -1.0F; }),
          strip_matrix([](size_t, size_t) { return std::numeric_limits<float>::max(); }),
          strip_matrix([](size_t i, size_t j) { return i == j ? 1e-44F : 1e38F; }),
          strip_matrix([](size_t i, size_t j) { return std::ldexp(i == j ? 1.0F : 0.99F, 4 * int(i + j) - 140); })};
}

TEST_P(GridRounders, ReportWhatTheDecoderGivesWhateverTheInput) {
  const std::vector<float> weights = awkward_weights(kGridTile);
  std::vector<float> far = gaussian(kGridTile, 7);
  for (float& target : far) target *= 1e8F;
  for (const char* name : kGridNames) {
    const Encoding encoding = Encoding::parse(name);
    for (const std::vector<float>& moments : awkward_strip_moments()) {
      for (const std::vector<float>& targets : {weights, far}) {
        const RoundedTile tile = round_grid_tile(encoding, weights, targets, moments);
        const std::vector<float> decoded = decode_grid_tile(encoding, tile.bytes);
        ASSERT_TRUE(std::ranges::all_of(decoded, [](float value) { return std::isfinite(value); })) << name;
        ASSERT_TRUE(std::ranges::equal(std::as_bytes(std::span(decoded)), std::as_bytes(std::span(tile.values))))
            << name;
      }
    }
  }
}

TEST_P(GridRounders, KeepZeroBlocksAndTreatRowsApart) {
  const std::vector<float> targets = gaussian(kGridTile, 8);
  std::vector<float> weights = targets;
  std::fill_n(weights.begin(), kGridColumns, 0.0F);
  for (const char* name : kGridNames) {
    const Encoding encoding = Encoding::parse(name);
    std::vector<float> expected = round_grid_tile(encoding, targets, targets, chained_moments(0.5F)).values;
    std::fill_n(expected.begin(), kGridColumns, 0.0F);
    EXPECT_EQ(round_grid_tile(encoding, weights, targets, chained_moments(0.5F)).values, expected) << name;
  }
}

TEST_P(GridRounders, RefuseAScaleThatOverflows) {
  alignas(64) float values[kGridTile] = {};
  values[kGridTile - 1] = -1e9F;
  for (const char* name : kGridNames) {
    const Encoding encoding = Encoding::parse(name);
    Bytes bytes(encoding.nbytes(kGridTile));
    TileBlocks blocks;
    for (size_t row = 0; row < kTileRows; ++row) blocks[row] = &bytes[row * encoding.block_bytes()];
    EXPECT_FALSE(grid_rounder(encoding)->start_blocks(values, blocks)) << name;
  }
}

TEST(GridRounder, KnowsNoOtherType) { EXPECT_EQ(grid_rounder(Encoding::parse("iq4_xs")), nullptr); }

}  // namespace
}  // namespace ferry::test
