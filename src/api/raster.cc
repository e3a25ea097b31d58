// Opening a raster, and what its headers say.
#include "tensorferry/raster.h"

#include "api/formats.h"
#include "api/raster_state.h"
#include "base/fail.h"
#include "formats/tiff/geo.h"
#include "formats/tiff/tiff.h"
#include "raster/cache.h"
#include "raster/image_tensor.h"

namespace ferry {
namespace {

template <class T>
std::vector<T> per_band(const Raster& raster, std::string_view key, const T& usual) {
  return raster.metadata().get<std::vector<T>>(key).value_or(std::vector<T>(raster.shape()[0], usual));
}

double ratio(uint64_t a, uint64_t b) { return static_cast<double>(a) / static_cast<double>(b); }

// An overview covers the same ground as its image, so its pixels are seldom exactly 2^n times as large.
Metadata metadata_of_overview(const tiff::Page& page, size_t level) {
  const Size full = page.levels[0].image->grid().size;
  const Size size = page.levels[level].image->grid().size;
  const double down = ratio(full.height, size.height);
  const double across = ratio(full.width, size.width);
  Metadata metadata = page.metadata;
  if (const auto transform = tiff::transform_of(metadata))
    tiff::set_transform(metadata, tiff::stretched(*transform, down, across));
  std::vector<ControlPoint> points = tiff::gcps_of(metadata);
  for (ControlPoint& point : points) point = {point.row / down, point.column / across, point.x, point.y, point.z};
  tiff::set_gcps(metadata, points);
  metadata.erase(tiff::key::kRpcs);
  return metadata;
}

}  // namespace

Raster open_raster(const std::string& path, uint64_t page, const OpenOptions& options) {
  return open_raster(open_source(path, options), page, options);
}

Raster open_raster(const std::shared_ptr<const Source>& source, uint64_t page, const OpenOptions& options) {
  if (!source) throw std::invalid_argument("the source is null");
  const PollScope scope(options.poll);
  if (const Format& format = detect_format(*source); &format != &tiff::kFormat)
    fail_in(*source, "this is a {} file, not a TIFF; use open for it", format.name);
  tiff::Pages pages(source, options, tiff::Pages::Damage::kWarn);
  if (page >= pages.count()) {
    fail_in<std::invalid_argument>(*source, "there is no page {}; it has {}, counted from 0", page,
                                   count_of(pages.count(), "page"));
  }
  const auto contents = std::make_shared<const tiff::Page>(pages.read(page));
  return Raster(
      std::make_shared<Raster::State>(Raster::State{contents, 0, std::nullopt, pages.count(), options.limits}));
}

Shape Raster::shape() const { return state_->image().grid().shape(); }
DType Raster::dtype() const { return state_->image().dtype(); }
std::string Raster::compression() const { return state_->image().storage().compression_name(); }
std::string Raster::version() const { return state_->image().storage().source->version(); }
Size Raster::tile_size() const { return state_->image().grid().chunk; }
uint64_t Raster::page_count() const { return state_->page_count; }

std::vector<Window> Raster::tiles() const {
  const raster::Grid& grid = state_->image().grid();
  std::vector<Window> windows(grid.down() * grid.across());
  for (size_t i = 0; i < windows.size(); ++i) windows[i] = grid.place(i);
  return windows;
}

const Metadata& Raster::metadata() const { return state_->metadata ? *state_->metadata : state_->page->metadata; }
std::optional<Transform> Raster::transform() const { return tiff::transform_of(metadata()); }
std::vector<ControlPoint> Raster::gcps() const { return tiff::gcps_of(metadata()); }
std::optional<uint32_t> Raster::epsg() const { return metadata().get<uint32_t>(tiff::key::kEpsg); }
std::optional<Number> Raster::nodata() const { return state_->image().nodata(); }
std::vector<double> Raster::scales() const { return per_band(*this, tiff::key::kScales, 1.0); }
std::vector<double> Raster::offsets() const { return per_band(*this, tiff::key::kOffsets, 0.0); }
std::vector<std::string> Raster::band_names() const { return per_band(*this, tiff::key::kBandNames, std::string()); }

// The pixels that a step takes keep their centres.
std::optional<Transform> Raster::window_transform(const Window& window, Size step) const {
  const std::optional<Transform> whole = transform();
  if (!whole) return std::nullopt;
  const auto down = static_cast<double>(step.height);
  const auto across = static_cast<double>(step.width);
  return tiff::stretched(tiff::moved(*whole, static_cast<double>(window.row) - (down - 1) / 2,
                                     static_cast<double>(window.column) - (across - 1) / 2),
                         down, across);
}

std::pair<std::vector<double>, std::vector<double>> Raster::xy_coords() const {
  const std::optional<Transform> t = transform();
  if (!t || t->b != 0 || t->d != 0) {
    fail_in<UnsupportedError>(*state_->image().storage().source, "{}, so its rows and columns have no coordinates",
                              t ? "the raster is rotated" : "the raster has no transform");
  }
  const auto centres = [](uint64_t count, double corner, double step) {
    std::vector<double> values(count);
    for (size_t i = 0; i < count; ++i) values[i] = corner + (static_cast<double>(i) + 0.5) * step;
    return values;
  };
  const Size size = state_->image().grid().size;
  state_->check_output((size.height + size.width) * sizeof(double));
  return {centres(size.width, t->c, t->a), centres(size.height, t->f, t->e)};
}

MaskSource Raster::mask_source() const {
  const tiff::Level& full = state_->page->levels[0];
  if (full.mask) return MaskSource::kMask;
  if (nodata()) return MaskSource::kNodata;
  return full.image->storage().last_is_alpha ? MaskSource::kAlpha : MaskSource::kNone;
}

std::vector<Size> Raster::overviews() const {
  std::vector<Size> sizes;
  const std::vector<tiff::Level>& levels = state_->page->levels;
  for (size_t i = state_->level + 1; i < levels.size(); ++i) sizes.push_back(levels[i].image->grid().size);
  return sizes;
}

Raster Raster::overview(size_t index) const {
  if (const size_t count = state_->page->levels.size() - state_->level - 1; index >= count) {
    fail_in<std::invalid_argument>(*state_->image().storage().source,
                                   "there is no overview {}; it has {}, counted from 0", index,
                                   count_of(count, "overview"));
  }
  const size_t level = state_->level + 1 + index;
  return Raster(std::make_shared<State>(
      State{state_->page, level, metadata_of_overview(*state_->page, level), state_->page_count, state_->limits}));
}

Tensor Raster::tensor() const {
  Tensor image = raster::image_tensor(tiff::kImageName, state_->page->levels[state_->level].image);
  state_->check_output(image.nbytes());
  return image;
}

void set_tile_cache_size(uint64_t bytes) { raster::ChunkCache::shared().set_capacity(bytes); }

}  // namespace ferry
