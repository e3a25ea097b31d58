#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace ferry::tiff {

// The GeoKey directory. It has a header of four numbers, and then four for each key: its id, the tag that holds its
// value (0 if the value is inline), a count, and the value or its index in that tag.
class GeoKeys {
 public:
  static constexpr uint16_t kUserDefined = 32767;

  explicit GeoKeys(std::vector<uint16_t> directory = {}, std::vector<double> doubles = {})
      : directory_(std::move(directory)), doubles_(std::move(doubles)) {}
  // Both codes must be below kUserDefined.
  static GeoKeys for_epsg(uint16_t code, std::optional<uint16_t> vertical = {});
  // Returns the keys of a CRS that is defined only by WKT in a citation, which is GeoTIFF's free-text key. The citation
  // is the first `length` bytes of the GeoAsciiParams tag.
  static GeoKeys for_citation(uint16_t length, bool is_compound);

  const std::vector<uint16_t>& directory() const { return directory_; }
  const std::vector<double>& doubles() const { return doubles_; }
  bool has_crs() const;
  // Returns the WKT in `text` (GeoAsciiParams) if GDAL takes it as the whole CRS, and else an empty string.
  std::string_view cited_wkt(std::string_view text) const;
  // Returns the EPSG code that the keys name. Further keys may override parts of that CRS.
  std::optional<uint16_t> stated_code() const;
  // Returns the code of the CRS as GDAL reads the keys, or nullopt if they override a unit, a datum or a projection.
  std::optional<uint16_t> epsg() const;
  bool pixel_is_point() const;
  void set_pixel_is_point(bool is_point);

 private:
  // Returns the key's index in `directory_`, or the index at which to insert the key.
  size_t place_of(uint16_t id) const;
  size_t end() const;
  std::optional<uint16_t> find(uint16_t id) const;
  std::optional<double> find_real(uint16_t id) const;
  void set(uint16_t id, uint16_t value);
  bool overrides_unit(uint16_t code) const;
  bool overrides_base(uint16_t base) const;

  std::vector<uint16_t> directory_;
  std::vector<double> doubles_;
};

}  // namespace ferry::tiff
