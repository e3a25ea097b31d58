#include "kernels/mxfp4.h"

#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/mxfp4.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::Full128<uint8_t> kBlockCodes;

void pack_fp4(const std::byte* codes, const std::byte* scales, size_t count, std::byte* blocks) {
  for (size_t i = 0; i < count; ++i, codes += kMxfp4CodeBytes, blocks += kMxfp4BlockBytes) {
    const auto pairs = hn::LoadU(kBlockCodes, reinterpret_cast<const uint8_t*>(codes));
    const auto even = hn::And(pairs, hn::Set(kBlockCodes, 15));
    const auto odd = hn::ShiftRight<4>(pairs);
    const auto first_half = hn::InterleaveLower(kBlockCodes, even, odd);
    const auto second_half = hn::InterleaveUpper(kBlockCodes, even, odd);
    blocks[0] = scales[i];
    hn::StoreU(hn::Or(first_half, hn::ShiftLeft<4>(second_half)), kBlockCodes, reinterpret_cast<uint8_t*>(blocks + 1));
  }
}

void unpack_fp4(const std::byte* blocks, size_t count, std::byte* codes, std::byte* scales) {
  for (size_t i = 0; i < count; ++i, codes += kMxfp4CodeBytes, blocks += kMxfp4BlockBytes) {
    const auto halves = hn::LoadU(kBlockCodes, reinterpret_cast<const uint8_t*>(blocks + 1));
    const auto first_half = hn::And(halves, hn::Set(kBlockCodes, 15));
    const auto second_half = hn::ShiftRight<4>(halves);
    const auto even = hn::ConcatEven(kBlockCodes, second_half, first_half);
    const auto odd = hn::ConcatOdd(kBlockCodes, second_half, first_half);
    scales[i] = blocks[0];
    hn::StoreU(hn::Or(even, hn::ShiftLeft<4>(odd)), kBlockCodes, reinterpret_cast<uint8_t*>(codes));
  }
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {

HWY_EXPORT(pack_fp4);
HWY_EXPORT(unpack_fp4);

void pack_mxfp4_blocks(const std::byte* codes, const std::byte* scales, size_t count, std::byte* blocks) {
  HWY_DYNAMIC_DISPATCH(pack_fp4)(codes, scales, count, blocks);
}

void unpack_mxfp4_blocks(const std::byte* blocks, size_t count, std::byte* codes, std::byte* scales) {
  HWY_DYNAMIC_DISPATCH(unpack_fp4)(blocks, count, codes, scales);
}

}  // namespace ferry
#endif
