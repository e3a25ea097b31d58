#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "raster/image.h"
#include "raster/masks.h"
#include "raster/sample.h"

namespace ferry::raster {

// Converts stored values to a read's result: casts them, applies scales and offsets, and handles nodata.
class Conversion {
 public:
  enum class Nodata : uint8_t {
    kKeep,
    kToNan,
    kToValidity,  // Gives bools that are true where the value is not nodata.
    kBlanking,    // Overwrites the output with NaN where the input is nodata, and leaves other values unchanged.
  };

  struct Options {
    DType to;
    Nodata nodata = Nodata::kKeep;
    // With kToNan, the pixels that this mask hides become NaN too. With kToValidity and kBlanking, the mask is itself
    // the image being converted, and 0 counts as its nodata.
    Mask mask = {};
    // Both are empty, or have an item for each of the image's bands.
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
  const Mask& mask() const { return options_.mask; }
  // Returns the conversion that applies `mask` to the result in a second pass, or null if there is no mask to apply.
  const Conversion* blanking() const { return blanking_.get(); }

  // Converts `count` values of `band`. Returns how many overflowed a floating dtype, and throws Error for a value that
  // an integer dtype cannot hold.
  uint64_t apply(uint32_t band, const std::byte* in, size_t count, std::byte* out) const;

  // Return the result's value for a chunk that was never written, and for pixels outside the image.
  Sample unwritten(uint32_t band) const;
  Sample outside(uint32_t band) const;

 private:
  uint64_t apply_step(uint32_t band, const std::byte* in, size_t count, std::byte* out) const;
  bool fits_f32(double scale, double offset) const;
  const std::optional<NodataRange>& invalid(uint32_t band) const { return invalid_[invalid_.size() == 1 ? 0 : band]; }
  void blank(uint32_t band, const std::byte* in, size_t count, std::byte* out) const;
  void mark_valid(uint32_t band, const std::byte* in, size_t count, std::byte* out) const;
  uint64_t cast(DType from, const std::byte* in, size_t count, std::byte* out) const;

  const Image& image_;
  Options options_;
  size_t in_bytes_;
  size_t out_bytes_;
  bool copies_;
  std::vector<std::optional<NodataRange>> invalid_;  // One range for all bands, or one for each.
  std::optional<Sample> outside_;
  std::shared_ptr<const Conversion> blanking_;
};

}  // namespace ferry::raster
