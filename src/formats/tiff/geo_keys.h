#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

namespace ferry::tiff {

// The GeoKey directory: four numbers of header, then for each key its id, the tag that holds its value (0 for none), a
// count, and the value or its index in that tag.
class GeoKeys {
 public:
  static constexpr uint32_t kUserDefined = 32767;

  explicit GeoKeys(std::vector<uint16_t> directory = {}) : directory_(std::move(directory)) {}
  // `epsg` is below kUserDefined.
  static GeoKeys for_epsg(uint16_t epsg);

  const std::vector<uint16_t>& directory() const { return directory_; }
  std::optional<uint32_t> epsg() const;
  bool pixel_is_point() const;
  void set_pixel_is_point(bool is_point);

 private:
  // Where the key stands, or would.
  size_t place_of(uint16_t id) const;
  size_t end() const;
  std::optional<uint16_t> find(uint16_t id) const;
  void set(uint16_t id, uint16_t value);

  std::vector<uint16_t> directory_;
};

}  // namespace ferry::tiff
