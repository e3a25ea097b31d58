#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

namespace ferry::tiff {

// The GeoKey directory: four numbers of header, then for each key its id, the tag that holds its value (0 for none), a
// count, and the value or its index in that tag.
class GeoKeys {
 public:
  static constexpr uint16_t kUserDefined = 32767;

  explicit GeoKeys(std::vector<uint16_t> directory = {}, std::vector<double> doubles = {})
      : directory_(std::move(directory)), doubles_(std::move(doubles)) {}
  // The codes are below kUserDefined.
  static GeoKeys for_epsg(uint16_t code, std::optional<uint16_t> vertical = {});
  // For a system that only a citation defines, which is the first `length` characters of the keys' text.
  static GeoKeys for_citation(uint16_t length, bool is_compound);

  const std::vector<uint16_t>& directory() const { return directory_; }
  const std::vector<double>& doubles() const { return doubles_; }
  bool has_system() const;
  // Returns the WKT that GDAL takes as the whole definition, from the keys' text. Empty if other keys define the
  // system.
  std::string_view cited_wkt(std::string_view text) const;
  // The code that the keys name. Further keys may turn it into another system.
  std::optional<uint16_t> stated_code() const;
  // The code of the system that GDAL makes of the keys. Empty if they override a unit, a datum or a projection.
  std::optional<uint16_t> epsg() const;
  bool pixel_is_point() const;
  void set_pixel_is_point(bool is_point);

 private:
  // Where the key stands, or would.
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
