// Reads and writes gemma.cpp's NUQ groups (see sbs.h). sbs_clusters-inl.h chooses each group's table.
#include <algorithm>

#include "base/scratch.h"
#include "encodings/sbs.h"
#include "kernels/dispatch.h"
#include "kernels/magnitude.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "encodings/sbs_nuq.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "encodings/sbs_clusters-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

constexpr size_t kGroupBytes = kCentres + kGroupValues / 2;

// Replaces each 4-bit index of a group with the SFP byte that it picks from the group's table.
HWY_INLINE void look_up(const std::byte* group, std::byte* out) {
  const hn::Full128<uint8_t> bytes;
  const auto* in = reinterpret_cast<const uint8_t*>(group);
  const auto table = hn::LoadU(bytes, in);
  for (size_t i = 0; i < kGroupValues; i += 32) {
    const auto pairs = hn::LoadU(bytes, in + kCentres + i / 2);
    const auto even = hn::TableLookupBytes(table, hn::And(pairs, hn::Set(bytes, 15)));
    const auto odd = hn::TableLookupBytes(table, hn::ShiftRight<4>(pairs));
    hn::StoreU(hn::InterleaveLower(bytes, even, odd), bytes, reinterpret_cast<uint8_t*>(out) + i);
    hn::StoreU(hn::InterleaveUpper(bytes, even, odd), bytes, reinterpret_cast<uint8_t*>(out) + i + 16);
  }
}

void decode_nuq(const std::byte* in, size_t count, float* out) {
  std::byte codes[kGroupValues];
  for (; count >= kGroupValues; count -= kGroupValues, in += kGroupBytes, out += kGroupValues) {
    look_up(in, codes);
    kSfp.decode(codes, kGroupValues, out);
  }
  if (count == 0) return;
  std::byte group[kGroupBytes] = {};
  std::copy_n(in, kCentres + (count + 1) / 2, group);
  look_up(group, codes);
  kSfp.decode(codes, count, out);
}

Outcome encode_nuq(const float* in, size_t count, std::byte* out) {
  const Scratch room(sizeof(Clustering));
  Outcome outcome;
  auto* clustering = new (room.bytes().data()) Clustering;
  for (size_t first = 0; first < count; first += kGroupValues, out += kGroupBytes) {
    const size_t size = std::min(kGroupValues, count - first);
    const Fault fault = sfp_fault(ferry::largest_magnitude(in + first, size));
    if (fault != Fault::kNone) return {0, fault};

    outcome.underflows += count_below(in + first, size, kSmallestSfp / 2);
    clustering->run(in + first, size);
    kSfp.encode(clustering->centres(), kCentres, out);
    const int32_t* indexes = clustering->indexes();
    for (size_t i = 0; i < (size + 1) / 2; ++i)
      out[kCentres + i] = static_cast<std::byte>(indexes[2 * i] | indexes[2 * i + 1] << 4);
  }
  return outcome;
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferry {
namespace {

FERRY_DISPATCH(decode_nuq);
FERRY_DISPATCH(encode_nuq);

}  // namespace

constexpr EncodingSpec kNuq{.name = "nuq",
                            .block_values = 256,
                            .block_bytes = 144,
                            .head_bytes = 16,
                            .largest = kLargestSfp,
                            .decode = decode_nuq,
                            .encode = encode_nuq};

}  // namespace ferry
#endif
