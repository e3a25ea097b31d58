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

/// Any pixel value, exactly.
using Number = std::variant<int64_t, uint64_t, double>;

/// x = a * column + b * row + c, and y = d * column + e * row + f. Row 0, column 0 is the outer corner of the first
/// pixel, whatever the file's own convention.
struct Transform {
  double a, b, c, d, e, f;
};

/// Ties a place in the image, counted as for a Transform, to one on the ground.
struct ControlPoint {
  double row, column, x, y, z;
};

struct Size {
  uint64_t height = 0;
  uint64_t width = 0;

  bool operator==(const Size&) const = default;
};

/// It may overhang the raster on any side.
struct Window {
  int64_t row = 0;
  int64_t column = 0;
  uint64_t height = 0;
  uint64_t width = 0;
};

/// What tells which pixels are valid. A file that has several is judged by the first of them here, as in GDAL.
enum class MaskSource : uint8_t { kMask, kNodata, kAlpha, kNone };

/// With none set, a read gives every band as it is stored.
struct RasterOptions {
  /// From 0, in any order.
  std::optional<std::vector<uint32_t>> bands = {};
  /// Casts as `ferry::read` does. If it is not given, `scale` and `nodata_to_nan` make f32, or f64 of what f32 cannot
  /// hold.
  std::optional<DType> dtype = {};
  /// Gives `stored * scale + offset`, with the file's own numbers for each band.
  bool scale = false;
  /// Gives NaN for nodata, and wherever `read_mask` is false.
  bool nodata_to_nan = false;
  /// For what lies outside the raster. By default, NaN with `nodata_to_nan`, and else what nodata (or 0) becomes.
  std::optional<Number> fill_value = {};
  /// Takes every n-th row and column of a window, starting with its first.
  Size step = {1, 1};
  /// Decodes each tile to its end the first time that the raster reads it, to check its checksum and its length. If
  /// this or `OpenOptions::verify` is false, a tile is decoded only as far as it is needed, and no checksum is checked.
  bool verify = true;

  /// Memory to read into, of the result's shape, and aligned as its elements. Its dtype is the default `dtype`.
  /// After an exception its contents are unspecified.
  std::optional<Array> out = {};
  /// 0 for as many as the process may use.
  unsigned threads = 0;
  WarningHandler on_warning = {};
  /// Runs often on the calling thread. Throw from it to cancel.
  std::function<void()> poll = {};

  /// As in ReadOptions. With `out`, the device is that array's, and the call waits for the GPU.
  Device device = {};
  std::optional<CudaStream> stream = {};
  /// Lets nvTIFF decode the tiles. It checks no checksum and its behaviour on a damaged tile is undefined, so this is
  /// for trusted files.
  bool gpu_decode = false;
};

/// One image of a TIFF file, of shape (band, height, width).
///
/// Immutable, cheap to copy, and safe to use from several threads and after a fork. It keeps its file open. A cut or
/// damaged tile throws FormatError when it is read, and a codec that is not supported UnsupportedError.
class Raster {
 public:
  Shape shape() const;
  DType dtype() const;
  /// "none", "deflate", "lzw", "zstd", "jpeg" and so on.
  std::string compression() const;
  /// The size of a tile or a strip, which is what is decoded as one.
  Size tile_size() const;
  /// The window of each tile, in row-major order, cut at the raster's edges.
  std::vector<Window> tiles() const;
  /// The number of images in the file, not counting overviews and masks. Throws InexactError if damage may hide some.
  uint64_t page_count() const;
  /// A text that differs once the file or one of its sidecars does. Empty if nothing tells.
  std::string version() const;

  /// The georeferencing and the tags, under the keys that `ferry::open` gives. The accessors below read them.
  const Metadata& metadata() const;
  std::optional<Transform> transform() const;
  /// The transform of what `read` gives for that window and step.
  std::optional<Transform> window_transform(const Window& window, Size step = {1, 1}) const;
  /// The x of each column's centre, and the y of each row's. Throws UnsupportedError without a transform, or if it is
  /// rotated.
  std::pair<std::vector<double>, std::vector<double>> xy_coords() const;
  std::vector<ControlPoint> gcps() const;
  /// Empty if there is no coordinate system, or the file defines its own, or overrides a part of the code's.
  std::optional<uint32_t> epsg() const;
  /// That of the first band, rounded to a floating dtype. One that is outside an integer dtype's range is given as it
  /// is, and matches no pixel.
  std::optional<Number> nodata() const;
  /// One for each band. They differ only if an .aux.xml says so.
  std::vector<std::optional<Number>> band_nodata() const;
  /// One for each band; 1, 0 and "" where the file has none.
  std::vector<double> scales() const;
  std::vector<double> offsets() const;
  std::vector<std::string> band_names() const;

  /// Largest first.
  std::vector<Size> overviews() const;
  /// That overview as a raster, with a transform of its own. Throws std::invalid_argument if there is none such.
  Raster overview(size_t index) const;

  /// The window, or else the whole raster.
  Array read(const std::optional<Window>& window = {}, const RasterOptions& options = {}) const;
  /// Windows of one size, as (n, band, height, width). Each tile is decoded once.
  Array read_windows(std::span<const Window> windows, const RasterOptions& options = {}) const;
  /// Throws InexactError if a damaged directory may be the mask's, and so do `read_mask` and `nodata_to_nan`.
  MaskSource mask_source() const;
  /// Bools, true where a pixel is valid, as GDAL tells it. The options that change values do not apply.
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

/// Reads the headers of one page, of its overviews and masks, and the sidecars that GDAL reads, such as an .aux.xml or
/// a world file. A Source has sidecars if it is a file that its name leads to. Damage to the directory of an overview
/// or a mask is a warning, and then only the calls that depend on it throw.
Raster open_raster(const std::string& path, uint64_t page = 0, const OpenOptions& options = {});
Raster open_raster(const std::shared_ptr<const Source>& source, uint64_t page = 0, const OpenOptions& options = {});

struct RasterWindow {
  Raster raster;
  /// Empty for all of it.
  std::optional<Window> window = {};
};

/// One batch, (n, band, height, width), from any rasters. They must agree in the size, the number of bands and the
/// dtype of their results.
Array read_windows(std::span<const RasterWindow> windows, const RasterOptions& options = {});

/// Tiles that a read needs only in part are kept for the next, in one cache for the whole process. This empties it, and
/// sets its size in bytes, which is 32 MiB at first; 0 turns it off.
void set_tile_cache_size(uint64_t bytes);

}  // namespace ferry
