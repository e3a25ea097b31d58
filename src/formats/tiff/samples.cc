#include "formats/tiff/samples.h"

#include <bit>
#include <cstring>

#include "base/bytes.h"
#include "encodings/transcode.h"
#include "kernels/pixels.h"
#include "kernels/reorder.h"

namespace ferry::tiff {
namespace {

struct TypeRow {
  SampleType type;
  DType dtype;
};

// A dtype's first row is the sample type that stores it unchanged. Its later rows are types that widen to it.
constexpr TypeRow kTypes[] = {
    {{kUnsigned, 8}, DType::kU8},         {{kUnsigned, 16}, DType::kU16},      {{kUnsigned, 32}, DType::kU32},
    {{kUnsigned, 64}, DType::kU64},       {{kSigned, 8}, DType::kI8},          {{kSigned, 16}, DType::kI16},
    {{kSigned, 32}, DType::kI32},         {{kSigned, 64}, DType::kI64},        {{kFloat, 16}, DType::kF16},
    {{kFloat, 32}, DType::kF32},          {{kFloat, 64}, DType::kF64},         {{kComplexFloat, 64}, DType::kC64},
    {{kComplexFloat, 128}, DType::kC128}, {{kFloat, 24}, DType::kF32},         {{kComplexFloat, 32}, DType::kC64},
    {{kComplexSigned, 16}, DType::kC64},  {{kComplexSigned, 32}, DType::kC64}, {{kComplexSigned, 64}, DType::kC128},
};

uint32_t machine_bits(uint32_t bits) { return std::max(std::bit_ceil(bits), 8U); }

bool is_complex(SampleType type) { return type.format == kComplexSigned || type.format == kComplexFloat; }

// Unpacks samples that are stored high bit first, and extends the sign of signed ones.
template <class T>
void unpack_bits(const std::byte* in, size_t count, SampleType type, T* out) {
  const uint64_t sign = type.format == kSigned ? (uint64_t{1} << type.bits) / 2 : 0;
  uint64_t held = 0;
  uint32_t held_bits = 0;
  const auto take = [&](uint32_t bits) {
    for (; held_bits < bits; held_bits += 8) held = held << 8 | static_cast<uint8_t>(*in++);
    held_bits -= bits;
    return held >> held_bits & ((uint64_t{1} << bits) - 1);
  };
  for (size_t i = 0; i < count; ++i) {
    uint64_t value = take(std::min(type.bits, 32U));
    if (sizeof(T) == 8) value = value << (type.bits - 32) | take(type.bits - 32);
    out[i] = static_cast<T>((value ^ sign) - sign);
  }
}

void unpack_single_bits(const std::byte* in, size_t count, std::byte* out) {
  for (size_t i = 0; i < count / 8; ++i) {
    store(out + 8 * i, (static_cast<uint8_t>(in[i]) * uint64_t{0x8040201008040201}) >> 7 & 0x0101010101010101);
  }
  unpack_bits(in + count / 8, count % 8, {kUnsigned, 1}, reinterpret_cast<uint8_t*>(out + count / 8 * 8));
}

// Unlike integers of odd sizes, a float of three bytes follows the file's byte order.
void unpack_low_byte_first(const std::byte* in, size_t count, uint32_t* out) {
  for (size_t i = 0; i < count; ++i, in += 3) out[i] = load<uint16_t>(in) | uint32_t{load<uint8_t>(in + 2)} << 16;
}

void unpack_row(const std::byte* in, size_t count, SampleType type, bool big_endian, std::byte* out) {
  if (type.bits == 1 && type.format == kUnsigned) return unpack_single_bits(in, count, out);
  if (type.format == kFloat && !big_endian) return unpack_low_byte_first(in, count, reinterpret_cast<uint32_t*>(out));
  switch (machine_bits(type.bits)) {
    case 8: return unpack_bits(in, count, type, reinterpret_cast<uint8_t*>(out));
    case 16: return unpack_bits(in, count, type, reinterpret_cast<uint16_t*>(out));
    case 32: return unpack_bits(in, count, type, reinterpret_cast<uint32_t*>(out));
    default: return unpack_bits(in, count, type, reinterpret_cast<uint64_t*>(out));
  }
}

// A 24-bit float has a sign, 7 bits of exponent with a bias of 63, and 16 bits of mantissa.
float from_float24(uint32_t code) {
  const uint32_t exponent = code >> 16 & 0x7F;
  const uint32_t mantissa = code & 0xFFFF;
  const uint32_t magnitude = exponent == 0 ? std::bit_cast<uint32_t>(static_cast<float>(mantissa) * 0x1p-78F)
                                           : (exponent == 0x7F ? 0xFF : exponent + 127 - 63) << 23 | mantissa << 7;
  return std::bit_cast<float>((code & 0x800000) << 8 | magnitude);
}

}  // namespace

std::optional<DType> dtype_for(SampleType type) {
  if (type.bits == 0 || type.bits > 128) return std::nullopt;
  if (type.format == kUnsigned || type.format == kSigned) type.bits = machine_bits(type.bits);
  for (const TypeRow& row : kTypes) {
    if (row.type.format == type.format && row.type.bits == type.bits) return row.dtype;
  }
  return std::nullopt;
}

std::optional<SampleType> sample_type_for(DType dtype) {
  const auto* row = std::ranges::find(kTypes, dtype, &TypeRow::dtype);
  return row == std::end(kTypes) ? std::nullopt : std::optional(row->type);
}

bool RowFormat::allows_predictor() const {
  if (predictor == kHorizontalPredictor) return type.bits == machine_bits(type.bits) && type.bits <= 64;
  return predictor == kNoPredictor || (predictor == kFloatPredictor && type.format == kFloat);
}

bool pack_samples(const std::byte* in, size_t count, const RowFormat& format, std::byte* out) {
  const uint32_t bits = format.type.bits;
  const uint32_t width = machine_bits(bits) / 8;
  const uint64_t sign = format.type.format == kSigned ? uint64_t{1} << ((bits - 1) % 64) : 0;
  const uint64_t all_bits = ~uint64_t{0} >> (64 - 8 * width);
  uint64_t held = 0;
  uint32_t held_bits = 0;
  const auto give = [&](uint64_t value, uint32_t size) {
    held = held << size | (value & ((uint64_t{1} << size) - 1));
    for (held_bits += size; held_bits >= 8; held_bits -= 8) *out++ = static_cast<std::byte>(held >> (held_bits - 8));
  };
  for (size_t i = 0; i < count; ++i, in += width) {
    const uint64_t value = width == 1   ? load<uint8_t>(in)
                           : width == 2 ? load<uint16_t>(in)
                           : width == 4 ? load<uint32_t>(in)
                                        : load<uint64_t>(in);
    if (((value + sign) & all_bits) >> bits != 0) return false;
    if (bits > 32) give(value >> 32, bits - 32);
    give(value, std::min(bits, 32U));
  }
  if (held_bits != 0) give(0, 8 - held_bits);
  return true;
}

RowUnpacker::RowUnpacker(const RowFormat& format)
    : format_(format),
      packed_(format.type.bits != machine_bits(format.type.bits)),
      width_(machine_bits(format.type.bits) / 8) {}

raster::Planes RowUnpacker::unpack(const std::byte* stored, raster::Interval rows, size_t columns) {
  planes_ = {stored, 0, columns * Encoding(format_.dtype).block_bytes(), rows};
  format_.predictor == kFloatPredictor ? undo_float_predictor(rows.size(), columns)
                                       : undo_packing_and_predictor(rows.size(), columns);
  widen(rows.size() * columns);
  return planes_;
}

template <class Step>
void RowUnpacker::each_plane(size_t size, Step step) {
  std::byte* out = fresh(size * format_.samples);
  for (size_t plane = 0; plane < format_.samples; ++plane)
    step(planes_.data + plane * planes_.band_stride, out + plane * size);
  planes_.data = out;
  planes_.band_stride = size;
}

void RowUnpacker::split(size_t count, size_t width) {
  if (format_.samples == 1) return;
  // The stride is an odd multiple of 64 bytes, since planes that lie a multiple of 4 KiB apart would all compete for
  // the same cache sets.
  planes_.band_stride = round_up(count * width, 64) | 64;
  std::byte* out = fresh(planes_.band_stride * format_.samples);
  split_planes(planes_.data, {count, format_.samples, width, static_cast<ptrdiff_t>(planes_.band_stride)}, out);
  planes_.data = out;
}

// Undoes the floating-point predictor. In either byte order, a row holds the top byte of every sample, then the next
// byte, and so on. Each byte is stored as its difference from the byte one pixel before it.
void RowUnpacker::undo_float_predictor(size_t rows, size_t columns) {
  const size_t bytes = format_.type.bits / 8;
  const size_t row_bytes = columns * bytes;
  split(rows * row_bytes, 1);
  each_plane(rows * row_bytes, [&](const std::byte* in, std::byte* out) { running_sums(in, rows, row_bytes, 1, out); });
  each_plane(rows * row_bytes, [&](const std::byte* in, std::byte* out) {
    for (size_t at = 0; at < rows * row_bytes; at += row_bytes)
      join_planes(in + at + row_bytes - columns, {columns, bytes, 1, -static_cast<ptrdiff_t>(columns)}, out + at);
  });
  if (!packed_) return;
  each_plane(rows * columns * width_,
             [&](const std::byte* in, std::byte* out) { unpack_row(in, rows * columns, format_.type, false, out); });
}

void RowUnpacker::undo_packing_and_predictor(size_t rows, size_t columns) {
  const size_t row_samples = columns * format_.samples;
  const size_t size = rows * row_samples * width_;
  // The real and imaginary parts of a complex sample are byte-swapped separately. With a predictor, the whole sample is
  // swapped as one integer.
  const size_t swapped = is_complex(format_.type) && format_.predictor == kNoPredictor ? width_ / 2 : width_;
  if (packed_) {
    std::byte* out = fresh(size);
    for (size_t row = 0; row < rows; ++row) {
      unpack_row(planes_.data + row * format_.row_bytes(columns), row_samples, format_.type, format_.big_endian,
                 out + row * row_samples * width_);
    }
    planes_.data = out;
  } else if (format_.big_endian && swapped > 1) {
    auto* out = static_cast<std::byte*>(std::memcpy(fresh(size), planes_.data, size));
    swap_bytes(out, size / swapped, swapped);
    planes_.data = out;
  }
  split(rows * columns, width_);
  if (format_.predictor != kHorizontalPredictor) return;
  each_plane(rows * columns * width_,
             [&](const std::byte* in, std::byte* out) { running_sums(in, rows, columns, width_, out); });
}

void RowUnpacker::widen(size_t count) {
  const SampleType type = format_.type;
  const size_t size = Encoding(format_.dtype).nbytes(count);
  if (type.format == kFloat && type.bits == 24) {
    each_plane(size, [&](const std::byte* in, std::byte* out) {
      for (size_t i = 0; i < count; ++i) store(out + 4 * i, from_float24(load<uint32_t>(in + 4 * i)));
    });
  } else if (is_complex(type) && size != count * width_) {
    const SampleFormat format = type.format == kComplexSigned ? kSigned : kFloat;
    const DType part = dtype_for({format, type.bits / 2}).value_or(DType::kI16);
    const DType wide = real_dtype(format_.dtype);
    each_plane(size, [&](const std::byte* in, std::byte* out) { transcode(part, in, 2 * count, wide, out); });
  }
}

}  // namespace ferry::tiff
