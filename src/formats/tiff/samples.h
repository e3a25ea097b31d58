// TIFF's sample types, and the conversion of a codec's output rows to one plane for each band.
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

// Returns the narrowest dtype that holds every value of the type, if there is one.
std::optional<DType> dtype_for(SampleType type);
// Returns the sample type that stores a dtype unchanged, if there is one.
std::optional<SampleType> sample_type_for(DType dtype);

struct RowFormat {
  SampleType type;
  DType dtype = DType::kU8;
  uint32_t samples = 1;  // Samples per pixel in a chunk, which is 1 for a planar image.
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

// Packs `count` samples, high bit first, and pads to a whole byte. Returns false if a sample needs more bits.
bool pack_samples(const std::byte* in, size_t count, const RowFormat& format, std::byte* out);

// Undoes bit packing, byte order, interleaving and the predictor, in buffers that stay in the cache. Not thread-safe.
class RowUnpacker {
 public:
  explicit RowUnpacker(const RowFormat& format);

  // `stored` holds whole rows of `columns` pixels. The result may point into `stored`, and is valid until the next
  // call.
  raster::Planes unpack(const std::byte* stored, raster::Interval rows, size_t columns);

 private:
  // The steps of unpacking alternate between two buffers. Returns the one that the previous step did not write.
  std::byte* fresh(size_t size) { return buffers_[turn_ ^= 1].reserve(size); }
  // Calls `step(in, out)` on each plane of `planes_`, and then points `planes_` at the outputs, of `size` bytes each.
  template <class Step>
  void each_plane(size_t size, Step step);

  void split(size_t count, size_t width);
  void undo_float_predictor(size_t rows, size_t columns);
  void undo_packing_and_predictor(size_t rows, size_t columns);
  void widen(size_t count);

  RowFormat format_;
  bool packed_;   // A sample is not of 8, 16, 32, 64 or 128 bits.
  size_t width_;  // The bytes of an unpacked sample.
  ByteBuffer buffers_[2];
  int turn_ = 0;
  raster::Planes planes_;
};

}  // namespace ferry::tiff
