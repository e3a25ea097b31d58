// The code that each GPU thread runs. It also compiles for the host, where tests compare it with the CPU's decoders.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

#include "encodings/ggml_blocks.h"

#ifdef __CUDACC__
#define FERRY_ON_GPU __device__ inline
#else
#define FERRY_ON_GPU inline
#endif

namespace ferry::cuda {

using Counter = unsigned long long;  // This is the 64-bit type that atomicAdd takes.

inline constexpr unsigned kThreadsPerBlock = 256;

// Rounds to nearest even. A NaN keeps its sign and the top of its payload.
FERRY_ON_GPU uint16_t narrow_to_bf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const bool is_nan = (bits & 0x7FFFFFFF) > 0x7F800000;
  return static_cast<uint16_t>((is_nan ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

FERRY_ON_GPU uint16_t narrow_to_half(float value, unsigned& overflows) {
  constexpr uint32_t kSmallestNormal = (127 - 14) << 23;
  constexpr uint32_t kRoundsToInfinity = 0x477FF000;
  const auto bits = std::bit_cast<uint32_t>(value);
  const uint32_t magnitude = bits & 0x7FFFFFFF;
  uint32_t code = 0x7C00;
  if (magnitude > 0x7F800000) {
    code |= 0x200 | (magnitude >> 13 & 0x3FF);
  } else if (magnitude >= kRoundsToInfinity) {
    overflows += magnitude != 0x7F800000 ? 1 : 0;
  } else if (magnitude < kSmallestNormal) {
    // The last mantissa bit of 0.5 is worth the smallest f16, so the addition rounds to an f16 subnormal.
    code = std::bit_cast<uint32_t>(std::bit_cast<float>(magnitude) + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else {
    code = (magnitude - ((127 - 15) << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
  }
  return static_cast<uint16_t>(code | (bits >> 16 & 0x8000));
}

// A group of values, aligned so that one instruction stores them all.
template <class T, unsigned Count>
struct alignas(sizeof(T) * Count) Pack {
  T values[Count];
};

// Converts `floats` to `to`, which is f32, f16 or bf16, and stores them as element `index` of the array of Packs at
// `out`. Returns how many values overflowed.
template <unsigned Count>
FERRY_ON_GPU unsigned store_floats(const Pack<float, Count>& floats, DType to, std::byte* out, uint64_t index) {
  unsigned overflows = 0;
  if (to == DType::kF32) {
    reinterpret_cast<Pack<float, Count>*>(out)[index] = floats;
    return overflows;
  }
  Pack<uint16_t, Count> narrow = {};
  for (unsigned i = 0; i < Count; ++i)
    narrow.values[i] =
        to == DType::kF16 ? narrow_to_half(floats.values[i], overflows) : narrow_to_bf16(floats.values[i]);
  reinterpret_cast<Pack<uint16_t, Count>*>(out)[index] = narrow;
  return overflows;
}

// Quantized blocks.

enum class BlockType : uint8_t { kQ4_0, kQ8_0, kQ4_K, kQ5_K, kQ6_K };

// With four values for each thread, a warp writes 512 contiguous bytes of f32.
inline constexpr unsigned kValuesPerThread = 4;

struct DecodeJob {
  const std::byte* blocks = nullptr;
  std::byte* out = nullptr;      // Aligned to 16 bytes.
  Counter* overflows = nullptr;  // Needed only for f16.
  uint64_t values = 0;
  BlockType type = BlockType::kQ4_0;
  DType to = DType::kF32;
};

FERRY_ON_GPU float widened(const Half& half) {
  return half_to_float(static_cast<uint16_t>(half.bytes[0] | half.bytes[1] << 8));
}

FERRY_ON_GPU float value_in(const BlockQ4_0& block, unsigned i) {
  const int code = block.nibbles[i % 16] >> (i / 16 * 4) & 15;
  return widened(block.scale) * static_cast<float>(code - 8);
}

FERRY_ON_GPU float value_in(const BlockQ8_0& block, unsigned i) {
  return widened(block.scale) * static_cast<float>(block.codes[i]);
}

template <class Block>
FERRY_ON_GPU float value_by_six_bit_groups(const Block& block, unsigned i, int fifth_bit) {
  const unsigned group = i / 32;
  const int first_scale = block.groups.first_scales.bytes[group % 4];
  const int first_minimum = block.groups.first_minimums.bytes[group % 4];
  const int nibbles = block.groups.nibbles.bytes[group % 4];
  const int scale = group < 4 ? first_scale & 63 : (nibbles & 15) | first_scale >> 6 << 4;
  const int minimum = group < 4 ? first_minimum & 63 : nibbles >> 4 | first_minimum >> 6 << 4;
  const int code = (block.nibbles[i / 64][i % 32] >> (group % 2 * 4) & 15) | fifth_bit << 4;
  return widened(block.scale) * static_cast<float>(scale) * static_cast<float>(code) -
         widened(block.minimum) * static_cast<float>(minimum);
}

FERRY_ON_GPU float value_in(const BlockQ4_K& block, unsigned i) { return value_by_six_bit_groups(block, i, 0); }

FERRY_ON_GPU float value_in(const BlockQ5_K& block, unsigned i) {
  return value_by_six_bit_groups(block, i, block.fifth_bits[i % 32] >> (i / 32) & 1);
}

FERRY_ON_GPU float value_in(const BlockQ6_K& block, unsigned i) {
  const int low = block.nibbles[i / 128][i % 64] >> (i / 64 % 2 * 4) & 15;
  const int high = block.pairs[i / 128][i % 32] >> (i / 32 % 4 * 2) & 3;
  const int8_t group_scale = block.groups[i / 16];
  return widened(block.scale) * static_cast<float>(group_scale) * static_cast<float>((low | high << 4) - 32);
}

template <class Block>
FERRY_ON_GPU unsigned decode_as(const DecodeJob& job, uint64_t thread) {
  const uint64_t first = thread * kValuesPerThread;
  if (first >= job.values) return 0;
  const Block& block = reinterpret_cast<const Block*>(job.blocks)[first / Block::kValues];
  Pack<float, kValuesPerThread> floats = {};
  for (unsigned i = 0; i < kValuesPerThread; ++i)
    floats.values[i] = value_in(block, static_cast<unsigned>(first % Block::kValues) + i);
  return store_floats(floats, job.to, job.out, thread);
}

// Decodes one thread's share of the job, and returns how many values overflowed.
FERRY_ON_GPU unsigned decode_blocks(const DecodeJob& job, uint64_t thread) {
  switch (job.type) {
    case BlockType::kQ4_0: return decode_as<BlockQ4_0>(job, thread);
    case BlockType::kQ8_0: return decode_as<BlockQ8_0>(job, thread);
    case BlockType::kQ4_K: return decode_as<BlockQ4_K>(job, thread);
    case BlockType::kQ5_K: return decode_as<BlockQ5_K>(job, thread);
    default: return decode_as<BlockQ6_K>(job, thread);
  }
}

// Copying pixels from decoded tiles into the bands of the result.

// A rectangle of one band to copy. `from` and the strides refer to the input, `to` to the output, all in samples.
struct Patch {
  uint64_t from = 0;
  uint64_t row_stride = 0;
  uint64_t column_stride = 0;
  uint64_t to = 0;
  uint64_t rows = 0;
  uint64_t columns = 0;
};

struct PixelJob {
  const Patch* patches = nullptr;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  Counter* overflows = nullptr;  // Needed only for f16.
  uint64_t out_row_stride = 0;
  // If these two dtypes differ, `from` is f32 or an integer of up to 32 bits, and `to` is f32, f16 or bf16.
  DType from = DType::kU8;
  DType to = DType::kU8;
  uint32_t from_bytes = 1;
};

template <class T>
FERRY_ON_GPU T sample_at(const std::byte* samples, uint64_t index) {
  return reinterpret_cast<const T*>(samples)[index];
}

FERRY_ON_GPU float float_at(const PixelJob& job, uint64_t index) {
  switch (job.from) {
    case DType::kU8: return sample_at<uint8_t>(job.in, index);
    case DType::kI8: return sample_at<int8_t>(job.in, index);
    case DType::kU16: return sample_at<uint16_t>(job.in, index);
    case DType::kI16: return sample_at<int16_t>(job.in, index);
    case DType::kU32: return static_cast<float>(sample_at<uint32_t>(job.in, index));
    case DType::kI32: return static_cast<float>(sample_at<int32_t>(job.in, index));
    default: return sample_at<float>(job.in, index);
  }
}

// Copies this thread's pixels of a patch that `threads` threads share. Returns how many values overflowed.
FERRY_ON_GPU Counter copy_pixels(const PixelJob& job, uint64_t patch_index, uint64_t thread, uint64_t threads) {
  const Patch patch = job.patches[patch_index];
  Counter overflows = 0;
  for (uint64_t i = thread; i < patch.rows * patch.columns; i += threads) {
    const uint64_t row = i / patch.columns;
    const uint64_t column = i % patch.columns;
    const uint64_t from = patch.from + row * patch.row_stride + column * patch.column_stride;
    const uint64_t to = patch.to + row * job.out_row_stride + column;
    if (job.from != job.to) {
      overflows += store_floats(Pack<float, 1>{{float_at(job, from)}}, job.to, job.out, to);
    } else if (job.from_bytes == 1) {
      job.out[to] = job.in[from];
    } else if (job.from_bytes == 2) {
      reinterpret_cast<uint16_t*>(job.out)[to] = sample_at<uint16_t>(job.in, from);
    } else {
      reinterpret_cast<uint32_t*>(job.out)[to] = sample_at<uint32_t>(job.in, from);
    }
  }
  return overflows;
}

}  // namespace ferry::cuda
