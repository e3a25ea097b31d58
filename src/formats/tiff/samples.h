// How samples are stored, and the way from a codec's rows to bands.
#pragma once

#include <optional>

#include "base/byte_buffer.h"
#include "formats/tiff/tags.h"
#include "raster/image.h"

namespace ferry::tiff {

struct SampleType {
  SampleFormat format = kUnsigned;
  uint32_t bits = 1;
};

// The narrowest dtype that holds every value. Empty if there is none.
std::optional<DType> dtype_for(SampleType type);
// The type that stores a dtype as it is. Empty if there is none.
std::optional<SampleType> sample_type_for(DType dtype);

struct RowFormat {
  SampleType type;
  DType dtype = DType::kU8;
  uint32_t samples = 1;  // In each pixel of a chunk.
  bool big_endian = false;
  Predictor predictor = kNoPredictor;

  // Each row starts on a byte.
  uint64_t row_bytes(uint64_t pixels) const {
    return ceil_div(saturating_mul(pixels, uint64_t{samples} * type.bits), 8);
  }
  bool allows_predictor() const;
};

// Whether the samples are integers of fewer bits than their dtype has.
inline bool is_packed(const RowFormat& format) {
  return (format.type.format == kUnsigned || format.type.format == kSigned) &&
         format.type.bits != 8 * Encoding(format.dtype).block_bytes();
}

// Packs `count` such samples, high bit first, into whole bytes. False if one of them needs more bits.
bool pack_samples(const std::byte* in, size_t count, const RowFormat& format, std::byte* out);

// Undoes packing, byte order, interleaving and the predictor, in buffers that stay in the cache. For one thread.
class RowUnpacker {
 public:
  explicit RowUnpacker(const RowFormat& format);

  // `stored` is whole rows of `columns` pixels. The result may point into it, and lasts until the next call.
  raster::Planes unpack(const std::byte* stored, raster::Interval rows, size_t columns);

 private:
  // The two buffers take turns.
  std::byte* fresh(size_t size) { return buffers_[turn_ ^= 1].reserve(size); }
  // Runs `step` on each plane, making planes of `size` bytes.
  template <class Step>
  void each_plane(size_t size, Step step);

  void split(size_t count, size_t width);
  void undo_byte_differences(size_t rows, size_t columns);
  void undo_packing_and_differences(size_t rows, size_t columns);
  void widen(size_t count);

  RowFormat format_;
  bool packed_;   // Samples are not of the size of a machine's number.
  size_t width_;  // Of a sample, once it is unpacked.
  ByteBuffer buffers_[2];
  int turn_ = 0;
  raster::Planes planes_;
};

}  // namespace ferry::tiff
