/// A look at one tensor: its corners, statistics, a histogram and a picture, from one pass in constant memory.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorferry/array.h"
#include "tensorferry/convert.h"

namespace ferry {

struct ShowOptions {
  /// Draws a heat map, or for a raster a stretched preview, of at most 1,024 pixels a side.
  bool picture = false;
  /// Draws the picture, and also writes it to this path. An existing file is replaced only if it is a PNG.
  std::string png = {};
  /// The one band of a raster to draw, or the three to take for red, green and blue. They count from 0.
  std::vector<uint32_t> bands = {};

  /// These three are as in ConvertOptions.
  unsigned threads = 0;
  WarningHandler on_warning = {};
  std::function<void(const Progress&)> on_progress = {};
};

struct Summary {
  /// Bin i counts the values x with `edges[i] <= x < edges[i + 1]`. The edges are multiples of a power of two.
  struct Histogram {
    std::vector<double> edges = {};
    std::vector<uint64_t> counts = {};
  };

  std::string name;
  Shape shape;
  Encoding encoding;

  /// The values in the first and last few rows and columns, as f64, c128, i64 or u64. All axes but the last are
  /// flattened into rows.
  Array corners;
  std::vector<uint64_t> corner_rows = {};
  std::vector<uint64_t> corner_columns = {};

  uint64_t nans = 0;
  uint64_t infinities = 0;
  /// The number of a raster's pixels that have its nodata value.
  uint64_t nodata = 0;
  /// The number of all other values. The fields down to `histogram` describe these values, and take complex ones by
  /// their magnitudes. If `count` is 0, then `min`, `max`, `mean` and `std` are NaN.
  uint64_t count = 0;
  uint64_t zeros = 0;
  double min = 0;
  double max = 0;
  double mean = 0;
  /// The population standard deviation, which divides by `count`.
  double std = 0;
  Histogram histogram = {};

  /// The picture as a PNG file, and a line that tells how to read it.
  std::vector<std::byte> png = {};
  std::string legend = {};
};

Summary show(const Tensor& tensor, const ShowOptions& options = {});

/// Unlike the overload above, this uses a raster's nodata value, colours and mask. `name` may also be one of the
/// raster's other images, such as an overview.
Summary show(const Archive& archive, std::string_view name, const ShowOptions& options = {});

}  // namespace ferry
