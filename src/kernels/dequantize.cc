#include "kernels/dequantize.h"

#include <algorithm>

#include "base/bytes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/dequantize.cc"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "kernels/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferry::HWY_NAMESPACE {
namespace {

HWY_INLINE Ints codes_at(const uint8_t* codes) {
  return hn::PromoteTo(kInts, hn::LoadU(hn::Rebind<uint8_t, decltype(kInts)>(), codes));
}

void convert_integers(const uint8_t* codes, size_t count, int sign, float* out) {
  size_t i = 0;
#pragma GCC unroll 4
  for (; i + kLanes <= count; i += kLanes)
    hn::StoreU(to_floats(hn::Xor(codes_at(codes + i), ints(sign)) - ints(sign)), kFloats, out + i);
  for (; i < count; ++i) out[i] = static_cast<float>((codes[i] ^ sign) - sign);
}

// Looks up each of the four bytes of the floats with its own byte shuffle, and then interleaves the four results.
void look_up_planes(const uint8_t* codes, size_t count, const NibbleTable* table, float* out) {
  const hn::Repartition<uint8_t, decltype(kInts)> bytes;
  const hn::Repartition<uint16_t, decltype(kInts)> pairs;
  // Interleaving works within each 128-bit block of a vector. So the codes are first dealt to those blocks round-robin,
  // four at a time, which makes the floats come out in order.
  HWY_ALIGN int32_t order[kLanes];
  for (size_t i = 0; i < kLanes; ++i) order[i] = static_cast<int32_t>(i % 4 * (kLanes / 4) + i / 4);
  const auto dealing = hn::SetTableIndices(kInts, order);
  hn::Vec<decltype(bytes)> planes[4];
  for (size_t k = 0; k < 4; ++k) planes[k] = hn::LoadDup128(bytes, table->planes[k]);

  size_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
    const auto dealt =
        hn::BitCast(bytes, hn::TableLookupLanes(hn::BitCast(kInts, hn::LoadU(bytes, codes + i)), dealing));
    const auto plane = [&](size_t k) HWY_ATTR { return hn::TableLookupBytes(planes[k], dealt); };
    const auto put = [&](auto low_bytes, auto high_bytes, float* to) HWY_ATTR {
      const auto low = hn::BitCast(pairs, low_bytes);
      const auto high = hn::BitCast(pairs, high_bytes);
      hn::StoreU(hn::BitCast(kFloats, hn::InterleaveLower(pairs, low, high)), kFloats, to);
      hn::StoreU(hn::BitCast(kFloats, hn::InterleaveUpper(pairs, low, high)), kFloats, to + kLanes);
    };
    put(hn::InterleaveLower(bytes, plane(0), plane(1)), hn::InterleaveLower(bytes, plane(2), plane(3)), out + i);
    put(hn::InterleaveUpper(bytes, plane(0), plane(1)), hn::InterleaveUpper(bytes, plane(2), plane(3)),
        out + i + 2 * kLanes);
  }
  for (; i < count; ++i) {
    for (size_t k = 0; k < 4; ++k) reinterpret_cast<uint8_t*>(out + i)[k] = table->planes[k][codes[i]];
  }
}

HWY_INLINE float masked(float value, float mask) { return mask == 0 ? 0 : value; }
HWY_INLINE Floats masked(Floats value, Floats mask) { return hn::IfThenZeroElse(mask == splat(0), value); }

template <Operation How, class T>
HWY_INLINE T combined(T value, T operand) {
  if constexpr (How == Operation::kSubtract) return value - operand;
  if constexpr (How == Operation::kMultiply) return value * operand;
  if constexpr (How == Operation::kDivide) return value / operand;
  if constexpr (How == Operation::kMask) return masked(value, operand);
  return value + operand;
}

template <Operation How>
HWY_INLINE void combine_at(float* values, Floats operands) {
  hn::StoreU(combined<How>(hn::LoadU(kFloats, values), operands), kFloats, values);
}

template <Operation How>
HWY_INLINE void apply_to_run(float operand, float* values, size_t count) {
  size_t i = 0;
  for (; i + 4 * kLanes <= count; i += 4 * kLanes) {
#pragma GCC unroll 4
    for (size_t k = 0; k < 4; ++k) combine_at<How>(values + i + k * kLanes, splat(operand));
  }
  for (; i + kLanes <= count; i += kLanes) combine_at<How>(values + i, splat(operand));
  for (; i < count; ++i) values[i] = combined<How>(values[i], operand);
}

// Handles the commonest small group sizes with an unrolled loop. Returns the number of whole groups that it did.
template <Operation How, size_t Group>
HWY_INLINE size_t apply_to_small_groups(const float* operands, float* values, size_t count) {
  for (size_t group = 0; group < count / Group; ++group) {
    const Floats operand = splat(operands[group]);
#pragma GCC unroll 8
    for (size_t i = 0; i < Group; i += kLanes) combine_at<How>(values + group * Group + i, operand);
  }
  return count / Group;
}

template <Operation How>
void apply_to_groups(const Operands& operands, float* values, size_t count) {
  const float* next = operands.values;
  const uint64_t group = operands.group;
  size_t i = std::min<uint64_t>(group - operands.phase, count);
  apply_to_run<How>(*next++, values, i);
  const size_t done = group == 16   ? apply_to_small_groups<How, 16>(next, values + i, count - i)
                      : group == 32 ? apply_to_small_groups<How, 32>(next, values + i, count - i)
                      : group == 64 ? apply_to_small_groups<How, 64>(next, values + i, count - i)
                                    : 0;
  for (i += done * group, next += done; i < count; i += group)
    apply_to_run<How>(*next++, values + i, std::min<uint64_t>(group, count - i));
}

template <Operation How>
void apply_as(const Operands& operands, float* values, size_t count) {
  const float* table = operands.values;
  const int32_t* indexes = operands.indexes;
  if (indexes == nullptr && operands.group != 1) return apply_to_groups<How>(operands, values, count);
  size_t i = 0;
  for (; indexes != nullptr && i + kLanes <= count; i += kLanes)
    combine_at<How>(values + i, hn::GatherIndex(kFloats, table, hn::LoadU(kInts, indexes + i)));
  for (; i + kLanes <= count; i += kLanes) combine_at<How>(values + i, hn::LoadU(kFloats, table + i));
  for (; i < count; ++i) values[i] = combined<How>(values[i], indexes != nullptr ? table[indexes[i]] : table[i]);
}

void apply_any(Operation operation, const Operands* operands, float* values, size_t count) {
  switch (operation) {
    case Operation::kSubtract: return apply_as<Operation::kSubtract>(*operands, values, count);
    case Operation::kMultiply: return apply_as<Operation::kMultiply>(*operands, values, count);
    case Operation::kDivide: return apply_as<Operation::kDivide>(*operands, values, count);
    case Operation::kAdd: return apply_as<Operation::kAdd>(*operands, values, count);
    case Operation::kMask: return apply_as<Operation::kMask>(*operands, values, count);
  }
}

// A scale that was stored as f16 or bf16 has a lowest byte of 0 once it is widened to f32. This function packs each
// zero point into that byte of its scale, so that one gather fetches both. Returns false if any scale uses that byte,
// or if any zero point is not an integer from 0 to 255.
bool pack_pairs(const float* zeros, const float* scales, size_t entries, int32_t* pairs) {
  Ints misfits = ints(0);
  for (size_t next = 0; next < entries; next += kLanes) {
    const size_t i = std::min(next, entries - kLanes);
    const Floats zero = hn::LoadU(kFloats, zeros + i);
    const Ints byte = hn::And(hn::ConvertTo(kInts, zero), ints(255));
    const Ints scale = bits_of(hn::LoadU(kFloats, scales + i));
    misfits = hn::Or(misfits, hn::Or(hn::And(scale, ints(255)), hn::Xor(bits_of(to_floats(byte)), bits_of(zero))));
    hn::StoreU(hn::Or(scale, byte), kInts, pairs + i);
  }
  return hn::AllTrue(kInts, misfits == ints(0));
}

void shift_and_scale_by_index(const uint8_t* codes, size_t count, const float* zeros, const Operands& scales,
                              size_t entries, float* out) {
  constexpr size_t kMostPairs = 1024;
  int32_t pairs[kMostPairs];
  const bool paired = entries >= kLanes && entries <= kMostPairs && pack_pairs(zeros, scales.values, entries, pairs);
  size_t i = 0;
  for (; paired && i + kLanes <= count; i += kLanes) {
    const Ints pair = hn::GatherIndex(kInts, pairs, hn::LoadU(kInts, scales.indexes + i));
    const Floats steps = to_floats(codes_at(codes + i) - hn::And(pair, ints(255)));
    hn::StoreU(steps * from_bits(hn::And(pair, ints(~255))), kFloats, out + i);
  }
  convert_integers(codes + i, count - i, 0, out + i);
  apply_as<Operation::kSubtract>({.values = zeros, .indexes = scales.indexes + i}, out + i, count - i);
  apply_as<Operation::kMultiply>({.values = scales.values, .indexes = scales.indexes + i}, out + i, count - i);
}

void shift_and_scale_any(const uint8_t* codes, size_t count, const float* zeros, const Operands* scales, size_t entries,
                         float* out) {
  if (scales->indexes != nullptr) return shift_and_scale_by_index(codes, count, zeros, *scales, entries, out);
  const uint64_t group = scales->group;
  const float* scale = scales->values;
  for (uint64_t i = 0, border = group - scales->phase; i < count; border += group, ++zeros, ++scale) {
    const uint64_t end = std::min<uint64_t>(border, count);
    const Floats shift = splat(*zeros);
    const Floats factor = splat(*scale);
    for (; i + kLanes <= end; i += kLanes)
      hn::StoreU((to_floats(codes_at(codes + i)) - shift) * factor, kFloats, out + i);
    for (; i < end; ++i) out[i] = (static_cast<float>(codes[i]) - *zeros) * *scale;
  }
}

}  // namespace
}  // namespace ferry::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
#include "kernels/dispatch.h"

namespace ferry {
namespace {

FERRY_DISPATCH(convert_integers);
FERRY_DISPATCH(look_up_planes);
FERRY_DISPATCH(apply_any);
FERRY_DISPATCH(shift_and_scale_any);

}  // namespace

void integers_to_floats(const uint8_t* codes, size_t count, int sign, float* out) {
  convert_integers(codes, count, sign, out);
}

NibbleTable::NibbleTable(const float* values) : planes{} {
  for (size_t i = 0; i < 16; ++i) {
    for (size_t k = 0; k < 4; ++k) planes[k][i] = static_cast<uint8_t>(load<uint32_t>(values + i) >> 8 * k);
  }
}

void look_up(const uint8_t* codes, size_t count, const NibbleTable& table, float* out) {
  look_up_planes(codes, count, &table, out);
}

void apply(Operation operation, const Operands& operands, float* values, size_t count) {
  if (count != 0) apply_any(operation, &operands, values, count);
}

void shift_and_scale(const uint8_t* codes, size_t count, const float* zeros, const Operands& scales, size_t entries,
                     float* out) {
  shift_and_scale_any(codes, count, zeros, &scales, entries, out);
}

}  // namespace ferry
#endif
