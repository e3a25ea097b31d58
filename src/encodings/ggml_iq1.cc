// ggml's IQ1_S and IQ1_M blocks, in which eight values are a point of a ternary grid, shifted by 1/8.
#include "encodings/ggml.h"
#include "encodings/ggml_blocks.h"
#include "encodings/ggml_tables.h"
#include "kernels/dispatch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/ggml_iq1.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "encodings/ggml_batch-inl.h"
#include "kernels/codes-inl.h"
#include "kernels/ternary_search-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

// Writes 16 IQ1 values from the grid entries `first` and `second`. Before scaling, 1/8 (ggml's IQ1S_DELTA) is added to
// value i, or subtracted if bit i of `down` is set.
HWY_INLINE void store_iq1(float* out, uint32_t first, uint32_t second, uint32_t down, float scale) {
  const Codes eighths = hn::ShiftLeft<3>(codes_from(kIq1Grid[first], kIq1Grid[second]));
  store_scaled(out, hn::Add(eighths, hn::Or(spread_bits(down), all_codes(1))), scale * 0.125F);
}

FERRY_BLOCK_DECODER(decode_iq1_s, BlockIQ1_S) {
  const float scale = block.scale.get();
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t group = block.groups[i / 2].get();
    const uint32_t high = group >> (i % 2 * 6);
    store_iq1(out + 16 * i, block.indexes[2 * i] | (high & 7) << 8, block.indexes[2 * i + 1] | (high >> 3 & 7) << 8,
              (group >> 15) * 0xFFFF, odd_multiple(scale, group >> 12 & 7));
  }
}

FERRY_BLOCK_DECODER(decode_iq1_m, BlockIQ1_M) {
  uint32_t scale_bits = 0;
  for (size_t i = 0; i < 4; ++i) scale_bits |= uint32_t{block.groups[i].get()} >> 12 << (4 * i);
  const float scale = half_to_float(static_cast<uint16_t>(scale_bits));
  for (size_t i = 0; i < 16; ++i) {
    const uint32_t high = block.high_bits[i];
    store_iq1(out + 16 * i, block.indexes[2 * i] | (high & 7) << 8, block.indexes[2 * i + 1] | (high >> 4 & 7) << 8,
              (high >> 3 & 1) * 0xFF | (high >> 7) * 0xFF00,
              odd_multiple(scale, block.groups[i / 4].get() >> (i % 4 * 3) & 7));
  }
}

const Grid& iq1_grid() { return grid_of<kIq1Grid, 3>(); }

// The groups of one block in each lane, with their scales rounded to odd multiples of a unit.
template <size_t Size>
struct Iq1Groups {
  static constexpr size_t kCount = kLaneValues / Size;

  TernaryFit<Size> fits[kCount];
  LaneArray<int32_t, kCount> codes;
  LaneArray<float, 1> largest_scale;

  HWY_INLINE Iq1Groups(const Floats* values, const Floats* weights, float negligible) {
    Floats scales[kCount];
    for (size_t i = 0; i < kCount; ++i) {
      fit_ternary(iq1_grid(), values + i * Size, weights + i * Size, negligible, fits[i]);
      scales[i] = fits[i].scale.load(0);
    }
    largest_scale.store(0, largest_magnitude(scales, kCount));
    for (size_t i = 0; i < kCount; ++i) codes.store(i, odd_multiple_code(scales[i], unit(), 7));
  }

  HWY_INLINE Floats unit() const { return largest_scale.load(0) / splat(15); }
  HWY_INLINE uint32_t code(size_t group, size_t lane) const { return static_cast<uint32_t>(codes(group, lane)); }

  // ggml writes no shifts for a block whose scales are all 0.
  HWY_INLINE uint32_t is_shifted_down(size_t group, size_t point, size_t lane) const {
    return largest_scale(0, lane) != 0 && fits[group].is_shifted_down(point, lane);
  }
};

// The factors 1.125 and 1.1125 in these two encoders are ggml's, which found them by experiment.
void search_iq1_s(const Floats* values, const Floats* weights, Blocks<BlockIQ1_S> out) {
  const Iq1Groups<32> groups(values, weights, 1e-12F);
  const Grid& grid = iq1_grid();
  out.put(&BlockIQ1_S::scale, groups.unit() * splat(1.125F));
  for (size_t lane = 0; lane < kLanes; ++lane) {
    BlockIQ1_S& block = out.of_lane(lane);
    for (size_t group = 0; group < 8; ++group) {
      uint32_t packed = groups.code(group, lane) << 12 | groups.is_shifted_down(group, 0, lane) << 15;
      for (size_t point = 0; point < 4; ++point) {
        const uint32_t index = grid.index(groups.fits[group].points(point, lane));
        block.indexes[4 * group + point] = static_cast<uint8_t>(index);
        packed |= index >> 8 << 3 * point;
      }
      block.groups[group].set(packed);
    }
  }
}

void search_iq1_m(const Floats* values, const Floats* weights, Blocks<BlockIQ1_M> out) {
  const Iq1Groups<16> groups(values, weights, 1e-7F);
  auto sums = Correlation::zero();
  for (size_t i = 0; i < 16; ++i) {
    const Floats code = to_floats(groups.codes.load(i));
    groups.fits[i].add_to(sums, values + 16 * i, weights + 16 * i, code + code + splat(1));
  }
  const Mask refits = hn::And(sums.square > splat(0), groups.largest_scale.load(0) != splat(0));
  LaneArray<int32_t, 1> scale_bits;
  scale_bits.store(0, out.to_half(choose(refits, sums.product / sums.square, groups.unit()) * splat(1.1125F)).bits);

  const Grid& grid = iq1_grid();
  for (size_t lane = 0; lane < kLanes; ++lane) {
    BlockIQ1_M& block = out.of_lane(lane);
    for (size_t group = 0; group < 16; ++group) {
      uint32_t high_bits = 0;
      for (size_t point = 0; point < 2; ++point) {
        const uint32_t index = grid.index(groups.fits[group].points(point, lane));
        block.indexes[2 * group + point] = static_cast<uint8_t>(index);
        high_bits |= (index >> 8 | groups.is_shifted_down(group, point, lane) << 3) << 4 * point;
      }
      block.high_bits[group] = static_cast<uint8_t>(high_bits);
    }
    for (size_t i = 0; i < 4; ++i) {
      uint32_t packed = static_cast<uint32_t>(scale_bits(0, lane)) >> 4 * i << 12;
      for (size_t k = 0; k < 4; ++k) packed |= groups.code(4 * i + k, lane) << 3 * k;
      block.groups[i].set(packed);
    }
  }
}

FERRY_ENCODER(encode_iq1_m, BlockIQ1_M, weigh_by_squares<BlockIQ1_M, search_iq1_m>);
FERRY_WEIGHTED_ENCODER(encode_iq1_s_weighted, BlockIQ1_S, Sigma2::kTwiceOfBlock, search_iq1_s);
FERRY_WEIGHTED_ENCODER(encode_iq1_m_weighted, BlockIQ1_M, Sigma2::kTwiceOfBlock, search_iq1_m);

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

FERRY_DISPATCH(decode_iq1_s);
FERRY_DISPATCH(decode_iq1_m);
FERRY_DISPATCH(encode_iq1_m);
FERRY_DISPATCH(encode_iq1_s_weighted);
FERRY_DISPATCH(encode_iq1_m_weighted);

constexpr EncodingSpec kIQ1_S =
    block_spec<BlockIQ1_S>("iq1_s", decode_iq1_s, {nullptr, encode_iq1_s_weighted}, {0, 2, 1}, {34, 2, 8});
constexpr EncodingSpec kIQ1_M =
    block_spec<BlockIQ1_M>("iq1_m", decode_iq1_m, {encode_iq1_m, encode_iq1_m_weighted}, {48, 2, 4});

}  // namespace ferry
#endif
