/// GeoTIFF and Cloud-Optimized GeoTIFF: georeferencing, and windows of pixels.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tensorferry/array.h"
#include "tensorferry/open.h"

namespace ferry {

/// A type that holds any pixel value exactly.
using Number = std::variant<int64_t, uint64_t, double>;

/// An affine geotransform: x = a * column + b * row + c, and y = d * column + e * row + f. Row 0, column 0 is the outer
/// corner of the first pixel, whatever the file's own convention.
struct Transform {
  double a, b, c, d, e, f;
};

/// A ground control point. `row` and `column` are counted as for a Transform.
struct ControlPoint {
  double row, column, x, y, z;
};

struct Size {
  uint64_t height = 0;
  uint64_t width = 0;

  bool operator==(const Size&) const = default;
};

/// A rectangle of pixels, which may overhang the raster on any side.
struct Window {
  int64_t row = 0;
  int64_t column = 0;
  uint64_t height = 0;
  uint64_t width = 0;
};

/// What tells which pixels are valid. If a file has several of these, the first in this order decides, as in GDAL.
enum class MaskSource : uint8_t { kMask, kNodata, kAlpha, kNone };

/// With the defaults, a read gives every band as it is stored.
struct RasterOptions {
  /// The bands to read, counted from 0, in any order.
  std::optional<std::vector<uint32_t>> bands = {};
  /// Casts as `ferry::read` does. By default, `scale` and `nodata_to_nan` give f32, or f64 for types too wide for f32.
  std::optional<DType> dtype = {};
  /// Gives `stored * scale + offset`, with the file's own numbers for each band.
  bool scale = false;
  /// Gives NaN for nodata, and wherever `read_mask` is false.
  bool nodata_to_nan = false;
  /// The value of pixels outside the raster. By default it is NaN with `nodata_to_nan`. Otherwise it is the nodata
  /// value (or 0), scaled and cast like any pixel.
  std::optional<Number> fill_value = {};
  /// Takes every n-th row and column of a window, starting with its first.
  Size step = {1, 1};
  /// Decodes each tile to its end the first time that the raster reads it, to check its checksum and its length. If
  /// this or `OpenOptions::verify` is false, a tile is decoded only as far as needed, and no checksum is checked.
  bool verify = true;

  /// An array to read into. It must have the result's shape, and the alignment of its elements. Its dtype is the
  /// default `dtype`. After an exception its contents are unspecified.
  std::optional<Array> out = {};
  /// The number of threads, or 0 for every processor that the process may use.
  unsigned threads = 0;
  WarningHandler on_warning = {};
  /// Runs often on the calling thread. Throw from it to cancel.
  std::function<void()> poll = {};

  /// These two are as in ReadOptions. With `out`, the device is that array's, and the call waits for the GPU.
  Device device = {};
  std::optional<CudaStream> stream = {};
  /// Lets nvTIFF decode the tiles. nvTIFF checks no checksum and its behaviour on a damaged tile is undefined, so use
  /// this only for trusted files.
  bool gpu_decode = false;
};

/// One image of a TIFF file, of shape (band, height, width).
///
/// A Raster is immutable, cheap to copy, and safe to use from several threads and after a fork. It keeps its file open.
/// Reading a truncated or damaged tile throws FormatError, and an unsupported codec throws UnsupportedError.
class Raster {
 public:
  Shape shape() const;
  DType dtype() const;
  /// Returns "none", "deflate", "lzw", "zstd", "jpeg" and so on.
  std::string compression() const;
  /// The size of a tile or a strip, which is the unit of decoding.
  Size tile_size() const;
  /// The window of each tile, in row-major order, cut at the raster's edges.
  std::vector<Window> tiles() const;
  /// The number of images in the file, not counting overviews and masks. Throws InexactError if damage may hide some.
  uint64_t page_count() const;
  /// A text that changes whenever the file or one of its sidecars does, or "" if changes cannot be detected.
  std::string version() const;

  /// The georeferencing and the tags, under the keys that `ferry::open` gives. The accessors below read them.
  const Metadata& metadata() const;
  std::optional<Transform> transform() const;
  /// The transform of the pixels that `read` gives for that window and step.
  std::optional<Transform> window_transform(const Window& window, Size step = {1, 1}) const;
  /// The x of each column's centre, and the y of each row's centre. Throws UnsupportedError if the raster has no
  /// transform, or a rotated one.
  std::pair<std::vector<double>, std::vector<double>> xy_coords() const;
  std::vector<ControlPoint> gcps() const;
  /// The EPSG code. It is empty if the file has no coordinate system, defines its own, or overrides a part of the
  /// code's definition.
  std::optional<uint32_t> epsg() const;
  /// The first band's nodata value, rounded to the dtype if that is a float. A value outside an integer dtype's range
  /// is returned as it is, and matches no pixel.
  std::optional<Number> nodata() const;
  /// The nodata value of each band. The values differ only if an .aux.xml says so.
  std::vector<std::optional<Number>> band_nodata() const;
  /// These three have an item for each band, which is 1, 0 or "" where the file gives none.
  std::vector<double> scales() const;
  std::vector<double> offsets() const;
  std::vector<std::string> band_names() const;

  /// The overviews' sizes, largest first. This call and `overview` throw InexactError if a damaged TIFF directory may
  /// belong to an overview. For a URL whose TIFF has no overviews inside, the first call of either asks the server for
  /// a .ovr file.
  std::vector<Size> overviews() const;
  /// Returns an overview as a raster, with a transform of its own. Throws std::invalid_argument for a wrong index.
  Raster overview(size_t index) const;

  /// Reads the window, or the whole raster if none is given.
  Array read(const std::optional<Window>& window = {}, const RasterOptions& options = {}) const;
  /// Reads windows of one size, as (n, band, height, width). Each tile is decoded once.
  Array read_windows(std::span<const Window> windows, const RasterOptions& options = {}) const;
  /// Throws InexactError if a damaged TIFF directory may belong to the mask. `read_mask`, and reads with
  /// `nodata_to_nan`, then throw too.
  MaskSource mask_source() const;
  /// Reads bools that are true where GDAL counts a pixel as valid. The options that change values do not apply.
  Array read_mask(const std::optional<Window>& window = {}, const RasterOptions& options = {}) const;

  /// A lazy tensor of the stored values, named "image".
  Tensor tensor() const;

  /// For the library's own use.
  struct State;
  explicit Raster(std::shared_ptr<const State> state) : state_(std::move(state)) {}
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

/// Reads the headers of one page with its overviews and masks, and the sidecars that GDAL reads, such as an .aux.xml or
/// a world file. Sidecars are found for a Source too, if its name is the path of that very file. Damage to the
/// directory of an overview or a mask is a warning, and then only the calls that depend on that directory throw.
Raster open_raster(const std::string& path, uint64_t page = 0, const OpenOptions& options = {});
Raster open_raster(const std::shared_ptr<const Source>& source, uint64_t page = 0, const OpenOptions& options = {});

struct RasterWindow {
  Raster raster;
  /// If no window is given, the whole raster is read.
  std::optional<Window> window = {};
};

/// Reads one batch, (n, band, height, width), from any rasters. The results of all windows must have the same size,
/// number of bands and dtype.
Array read_windows(std::span<const RasterWindow> windows, const RasterOptions& options = {});

/// One cache for the whole process keeps the tiles that a read needed only in part. This call empties the cache and
/// sets its size in bytes, which is 32 MiB at first. A size of 0 turns the cache off.
void set_tile_cache_size(uint64_t bytes);

}  // namespace ferry
