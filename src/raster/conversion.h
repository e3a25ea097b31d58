#pragma once

#include <optional>
#include <vector>

#include "raster/image.h"
#include "raster/sample.h"

namespace ferry::raster {

// What a read does to the stored values on their way out.
class Conversion {
 public:
  enum class Nodata : uint8_t {
    kKeep,
    kToNan,
    kToValidity,  // The result is bools: whether the value is not nodata.
  };

  struct Options {
    DType to;
    Nodata nodata = Nodata::kKeep;
    // In place of the image's own nodata.
    std::optional<Number> invalid = {};
    // Empty, or one of each for each of the image's bands.
    std::vector<double> scales = {};
    std::vector<double> offsets = {};
    std::optional<Number> fill_value = {};
  };

  // Throws std::invalid_argument for options that do not go together.
  Conversion(const Image& image, Options options);

  DType to() const { return options_.to; }
  size_t out_bytes() const { return out_bytes_; }
  bool copies() const { return copies_; }
  bool only_casts() const { return options_.nodata == Nodata::kKeep && options_.scales.empty(); }

  // Returns how many values overflowed, and throws Error for one that an integer cannot hold.
  uint64_t apply(uint32_t band, const std::byte* in, size_t count, std::byte* out) const;

  // What stands for a chunk that was never written, and for what lies outside the image.
  Sample unwritten(uint32_t band) const;
  Sample outside(uint32_t band) const;

 private:
  uint64_t apply_step(uint32_t band, const std::byte* in, size_t count, std::byte* out) const;
  bool fits_f32(double scale, double offset) const;
  void mark_valid(const std::byte* in, size_t count, std::byte* out) const;
  uint64_t cast(DType from, const std::byte* in, size_t count, std::byte* out) const;

  const Image& image_;
  Options options_;
  size_t in_bytes_;
  size_t out_bytes_;
  bool copies_;
  std::optional<NodataRange> invalid_;
  std::optional<Sample> outside_;
};

}  // namespace ferry::raster
